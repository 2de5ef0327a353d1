// From f32 sums to 16-bit means. A few products of bf16 parts are ample for these, and keep the
// multiplier busy instead of the slot that shuffles and integers share.
#pragma once

#include <utility>

#include "common/floats.h"
#include "pool/formats.h"
#include "pool/mantissas.h"

namespace pool::means16 {

using floats::BF16;
using floats::F16;
using Part = aie::vector<bfloat16, 32>;
using FloatSums = aie::accum<accfloat, 32>;

inline FloatSums less(FloatSums value, Part part) {
  return aie::msc(value, part, floats::bf16_ones<32>());
}

inline std::pair<Part, Part> inverse_of(const RowDivisor &row) {
  const int32_t bits =
      mantissas::kExponentBias - row.exponent + (row.reciprocal >> 7) - mantissas::kOne;
  const FloatSums inverse(as<float>(aie::broadcast<int32_t, 32>(bits)));
  const Part high = inverse.to_vector<bfloat16>();
  return {high, less(inverse, high).to_vector<bfloat16>()};
}

inline Halves high_half(Floats sum) { return aie::filter_odd(as<int16_t>(sum)); }

// `infinity` or the format's NaN. The chip's own NaN differs from infinity only in its low half.
template <typename F>
inline Halves not_finite(Floats sum, Halves infinity) {
  return aie::select(infinity, F::kNan, aie::gt(aie::filter_even(as<uint16_t>(sum)), uint16_t(0)));
}

inline void to_bf16(uint8_t *target, const uint8_t *sums, const RowDivisor &row, int elements) {
  const auto inverse = inverse_of(row);
  convert_words(target, sums, elements, [&](auto bits) {
    const Floats sum = as<float>(bits);
    const Halves high_bits = high_half(sum);
    const Part high = as<bfloat16>(high_bits);
    const Part low = less(FloatSums(sum), high).to_vector<bfloat16>();
    const auto small = aie::mac(aie::mul(low, inverse.first), high, inverse.second);
    const Halves mean = as<int16_t>(aie::mac(small, high, inverse.first).to_vector<bfloat16>());
    const auto is_finite = aie::lt(floats::magnitude<BF16>(high_bits), BF16::kInfinity);
    return aie::select(not_finite<BF16>(sum, high_bits), mean, is_finite);
  });
}

// Leaves the means in place of the sums. The target gets each sign, or the result if not finite.
inline void divide_f16_sums(uint8_t *__restrict target, uint8_t *sums, const RowDivisor &row,
                            int elements) {
  const auto inverse = inverse_of(row);
  convert_words(sums, sums, elements, [&](auto bits) {
    const Floats sum = as<float>(bits);
    const Halves high_bits = high_half(sum), size = floats::magnitude<BF16>(high_bits);
    const Halves infinity = aie::sub(high_bits, int16_t(BF16::kInfinity - F16::kInfinity));
    const Halves sign = aie::sub(high_bits, size);
    const auto is_finite = aie::lt(size, BF16::kInfinity);
    store_bytes(target, aie::select(not_finite<F16>(sum, infinity), sign, is_finite));
    target += kBlock;

    // With all three parts of the sum, division by a power of two is exact.
    const Part high = as<bfloat16>(high_bits);
    const FloatSums rest = less(FloatSums(sum), high);
    const Part middle = rest.to_vector<bfloat16>(), low = less(rest, middle).to_vector<bfloat16>();
    auto mean = aie::mac(aie::mul(high, inverse.second), middle, inverse.second);
    mean = aie::mac(aie::mac(mean, middle, inverse.first), low, inverse.first);
    return aie::mac(mean, high, inverse.first).to_vector<float>();
  });
}

// A mean of finite f16 numbers cannot overflow, which spares most of a full conversion.
inline void to_f16(uint8_t *target, uint8_t *sums, const RowDivisor &row, int elements) {
  divide_f16_sums(target, sums, row, elements);
  const uint8_t *signs = target;
  convert_words(target, sums, elements, [&](auto bits) {
    const Halves sign = load_as<int16_t>(signs);
    signs += kBlock;
    const auto size = floats::magnitude<floats::F32>(bits);
    const auto is_special = aie::gt(floats::magnitude<F16>(sign), int16_t(0));
    return aie::select(aie::bit_or(sign, floats::f16_of_size(size)), sign, is_special);
  });
}

}  // namespace pool::means16
