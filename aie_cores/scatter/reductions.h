// The reductions, each on 64 bytes of old values and 64 bytes of updates.
#pragma once

#include <stdint.h>

#include <aie_api/aie.hpp>

#include "common/floats.h"
#include "common/unaligned.h"

namespace scatter {

using unaligned::Bytes;

template <typename T>
using Lanes = aie::vector<T, unaligned::kBlock / sizeof(T)>;

template <typename T>
inline Lanes<T> as(Bytes bytes) {
  return aie::vector_cast<T>(bytes);
}

template <typename Vector>
inline Bytes bytes_of(Vector lanes) {
  return aie::vector_cast<uint8_t>(lanes);
}

// These let one piece of code serve several reductions. Each is 0 or 1.
struct Options {
  int32_t opposite;  // sub for add, and min for max
  int32_t is_unsigned;
  int32_t ignores_nan;
};

template <typename T>
inline Lanes<T> all(T value) {
  return aie::broadcast<T, Lanes<T>::size()>(value);
}

template <typename T>
inline auto all_if(int32_t flag) {
  return aie::gt(all(T(flag)), T(0));
}

// Adding this flips the top bit, in one instruction where a xor takes five.
template <typename T>
inline Lanes<T> top_bit_if(int32_t flag) {
  return all(T(uint32_t(flag) << (8 * sizeof(T) - 1)));
}

template <typename T>
struct IntegerAdd {
  aie::mask<Lanes<T>::size()> subtracts;

  explicit IntegerAdd(const Options &options) : subtracts(all_if<T>(options.opposite)) {}

  Bytes operator()(Bytes old, Bytes update) const {
    const auto a = as<T>(old), b = as<T>(update);
    return bytes_of(aie::select(aie::add(a, b), aie::sub(a, b), subtracts));
  }
};

template <typename T>
struct IntegerMul {
  explicit IntegerMul(const Options &) {}
  Bytes operator()(Bytes old, Bytes update) const {
    return bytes_of(aie::mul(as<T>(old), as<T>(update)).template to_vector<T>(0));
  }
};

template <typename T>
struct IntegerMax {
  Lanes<T> to_signed;
  aie::mask<Lanes<T>::size()> wants_least;

  explicit IntegerMax(const Options &options)
      : to_signed(top_bit_if<T>(options.is_unsigned)), wants_least(all_if<T>(options.opposite)) {}

  Bytes operator()(Bytes old, Bytes update) const {
    const auto a = aie::add(as<T>(old), to_signed), b = aie::add(as<T>(update), to_signed);
    return bytes_of(aie::sub(aie::select(aie::max(a, b), aie::min(a, b), wants_least), to_signed));
  }
};

// f32 has more than twice the digits of either 16-bit format, so rounding a sum or a product to
// f32 and then to 16 bits gives what rounding it once would.
template <typename F>
inline auto widened(Bytes bytes) {
  if constexpr (F::kInfinity == floats::F16::kInfinity) {
    return floats::from_f16(as<int16_t>(bytes));
  } else if constexpr (F::kInfinity == floats::BF16::kInfinity) {
    return floats::from_bf16(as<int16_t>(bytes));
  } else {
    return as<float>(bytes);
  }
}

template <typename F, unsigned N>
inline Bytes narrowed(aie::vector<float, N> value) {
  if constexpr (F::kInfinity == floats::F16::kInfinity) {
    return bytes_of(floats::to_f16(value));
  } else if constexpr (F::kInfinity == floats::BF16::kInfinity) {
    return bytes_of(floats::to_bf16(value));
  } else {
    return bytes_of(value);
  }
}

template <typename F>
struct FloatAdd {
  using Bits = typename F::Bits;
  Lanes<Bits> negation;

  explicit FloatAdd(const Options &options) : negation(top_bit_if<Bits>(options.opposite)) {}

  Bytes operator()(Bytes old, Bytes update) const {
    const Bytes addend = bytes_of(aie::add(as<Bits>(update), negation));
    return narrowed<F>(aie::add(widened<F>(old), widened<F>(addend)));
  }
};

constexpr int kFractionBits = 23;
constexpr int32_t kLeadingOne = 1 << kFractionBits;
constexpr int32_t kExponentBias = 127;

template <unsigned N>
struct Parts {
  aie::vector<int32_t, N> mantissa;  // 24 bits, the first of them set
  aie::vector<int32_t, N> exponent;  // biased; for zero, so low that any product underflows
};

template <unsigned N>
inline Parts<N> parts(aie::vector<int32_t, N> size) {
  // A subnormal is a count of 2^-149. Placed under 2^23, less 2^23, that count is a normal float.
  constexpr int32_t kTwoTo23 = (kExponentBias + kFractionBits) << kFractionBits;
  const auto count = aie::sub(aie::vector_cast<float>(aie::bit_or(kTwoTo23, size)),
                              aie::broadcast<float, N>(float(kLeadingOne)));
  const auto scaled = aie::sub(aie::vector_cast<int32_t>(count), int32_t(149 << kFractionBits));
  const auto normal = aie::select(size, scaled, aie::lt(size, kLeadingOne));
  const auto fraction = aie::bit_and(kLeadingOne - 1, normal);
  return {aie::bit_or(kLeadingOne, fraction),
          aie::downshift(aie::sub(normal, fraction), kFractionBits)};
}

// The IEEE product, in integers, but zero where it is subnormal. The chips emulate an f32 product
// with bf16 parts, which can be 2 ULP off and turns an infinity into NaN.
template <unsigned N>
inline aie::vector<float, N> product(aie::vector<float, N> left, aie::vector<float, N> right) {
  using floats::F32;
  constexpr int32_t kTopExponent = F32::kInfinity >> kFractionBits;
  const auto left_bits = aie::vector_cast<int32_t>(left);
  const auto right_bits = aie::vector_cast<int32_t>(right);
  const auto left_size = floats::magnitude<F32>(left_bits);
  const auto right_size = floats::magnitude<F32>(right_bits);
  const auto larger = aie::max(left_size, right_size), smaller = aie::min(left_size, right_size);
  const Parts<N> a = parts(larger), b = parts(smaller);

  const auto exact = aie::mul(a.mantissa, b.mantissa);
  const auto below_two = exact.template to_vector<int32_t>(kFractionBits);
  const auto halved = exact.template to_vector<int32_t>(kFractionBits + 1);
  const auto carries = aie::ge(below_two, 2 * kLeadingOne);
  const auto fraction = aie::sub(aie::select(below_two, halved, carries), kLeadingOne);
  const auto exponent = aie::add(aie::add(a.exponent, b.exponent),
                                 aie::select(-kExponentBias, 1 - kExponentBias, carries));

  auto size = aie::add(aie::upshift(exponent, kFractionBits), fraction);
  size = aie::select(size, int32_t(0), aie::lt(exponent, int32_t(1)));
  const auto not_finite = aie::ge(larger, F32::kInfinity);
  size = aie::select(size, F32::kInfinity, not_finite | aie::ge(exponent, kTopExponent));
  const auto infinity_times_zero = not_finite & aie::lt(smaller, int32_t(1));
  size = aie::select(size, F32::kNan, aie::gt(larger, F32::kInfinity) | infinity_times_zero);
  const auto sign =
      aie::add(aie::bit_and(F32::kSign, left_bits), aie::bit_and(F32::kSign, right_bits));
  return aie::vector_cast<float>(aie::bit_or(size, sign));
}

template <typename F>
struct FloatMul {
  explicit FloatMul(const Options &) {}
  Bytes operator()(Bytes old, Bytes update) const {
    return narrowed<F>(product(widened<F>(old), widened<F>(update)));
  }
};

template <typename F>
struct FloatMax {
  using Bits = typename F::Bits;
  Lanes<Bits> negation, nan_rank;

  explicit FloatMax(const Options &options)
      : negation(top_bit_if<Bits>(options.opposite)),
        nan_rank(all(options.ignores_nan ? F::kSign : F::kMagnitude)) {}

  // The higher rank wins. The two zeros tie, so the old one stays.
  Lanes<Bits> rank(Lanes<Bits> bits) const {
    const auto size = floats::magnitude<F>(bits);
    const auto is_negative = aie::lt(aie::add(bits, negation), Bits(0));
    const auto of_number = aie::select(size, aie::neg(size), is_negative);
    return aie::select(of_number, nan_rank, aie::gt(size, F::kInfinity));
  }

  Bytes operator()(Bytes old, Bytes update) const {
    const auto kept = as<Bits>(old), offered = as<Bits>(update);
    return bytes_of(aie::select(kept, offered, aie::lt(rank(kept), rank(offered))));
  }
};

}  // namespace scatter
