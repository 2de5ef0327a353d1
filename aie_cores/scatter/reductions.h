// The reductions, each on 64 bytes of old values and 64 bytes of updates.
#pragma once

#include <stdint.h>

#include <aie_api/aie.hpp>

#include "common/floats.h"
#include "common/unaligned.h"
#include "scatter/arithmetic.h"

namespace scatter {

using unaligned::Bytes;

template <typename T>
using Vector = aie::vector<T, unaligned::kBlock / sizeof(T)>;

template <typename T>
inline Vector<T> as(Bytes bytes) {
  return aie::vector_cast<T>(bytes);
}

template <typename Elements>
inline Bytes bytes_of(Elements elements) {
  return aie::vector_cast<uint8_t>(elements);
}

// The structs of a job's header, which designs/scatter/headers.py declares and explains.
SCATTER_HEADERS

template <typename T>
inline Vector<T> all(T value) {
  return aie::broadcast<T, Vector<T>::size()>(value);
}

template <typename T>
inline auto all_if(int32_t flag) {
  return aie::gt(all(T(flag)), T(0));
}

// Adding this flips the top bit, in one instruction where a xor takes five.
template <typename T>
inline Vector<T> top_bit_if(int32_t flag) {
  return all(T(uint32_t(flag) << (8 * sizeof(T) - 1)));
}

template <typename T>
struct IntegerAdd {
  aie::mask<Vector<T>::size()> subtracts;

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
  Vector<T> to_signed;
  aie::mask<Vector<T>::size()> wants_least;

  explicit IntegerMax(const Options &options)
      : to_signed(top_bit_if<T>(options.is_unsigned)), wants_least(all_if<T>(options.opposite)) {}

  Bytes operator()(Bytes old, Bytes update) const {
    const auto a = aie::add(as<T>(old), to_signed), b = aie::add(as<T>(update), to_signed);
    return bytes_of(aie::sub(aie::select(aie::max(a, b), aie::min(a, b), wants_least), to_signed));
  }
};

template <typename F>
struct FloatAdd {
  using Bits = typename F::Bits;
  Vector<Bits> negation;

  explicit FloatAdd(const Options &options) : negation(top_bit_if<Bits>(options.opposite)) {}

  Bytes operator()(Bytes old, Bytes update) const {
    return bytes_of(sum(F{}, as<Bits>(old), aie::add(as<Bits>(update), negation)));
  }
};

template <typename F>
struct FloatMul {
  using Bits = typename F::Bits;
  explicit FloatMul(const Options &) {}

  Bytes operator()(Bytes old, Bytes update) const {
    const auto a = as<Bits>(old), b = as<Bits>(update);
    const auto a_size = floats::magnitude<F>(a), b_size = floats::magnitude<F>(b);
    const auto larger = aie::max(a_size, b_size), smaller = aie::min(a_size, b_size);
    // An infinity or a NaN stays as it is, but for infinity times zero.
    const auto not_finite = aie::select(larger, F::kNan, aie::lt(smaller, Bits(1)));
    const auto size = aie::select(finite_product(F{}, larger, smaller), not_finite,
                                  aie::ge(larger, F::kInfinity));
    // Top bits add as a xor would combine them.
    return bytes_of(aie::add(size, aie::add(aie::sub(a, a_size), aie::sub(b, b_size))));
  }
};

template <typename F>
struct FloatMax {
  using Bits = typename F::Bits;
  Vector<Bits> negation, nan_rank;

  explicit FloatMax(const Options &options)
      : negation(top_bit_if<Bits>(options.opposite)),
        nan_rank(all(options.ignores_nan ? F::kSign : F::kMagnitude)) {}

  // The higher rank wins. The two zeros tie, so the old one stays.
  Vector<Bits> rank(Vector<Bits> bits) const {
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
