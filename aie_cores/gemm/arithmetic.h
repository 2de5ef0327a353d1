// f32 arithmetic on the floats' bits, built from f32 addition and integer multiplication.
//
// The chip's own f32 product turns an infinity into NaN and loses accuracy below 2^-102. These hold
// over the whole range, but for subnormals, which count as zero.
#pragma once

#include "gemm/config.h"

namespace gemm::arithmetic {

using floats::F32;

constexpr int kFractionBits = 23;
constexpr int32_t kBias = 127;
constexpr int32_t kLeadingOne = 1 << kFractionBits;
constexpr int32_t kFloatOne = kBias << kFractionBits;

inline Words all(int32_t value) { return aie::broadcast<int32_t, kWords>(value); }

inline Words shifted_up(Words value, int shift) {
  aie::accum<acc64, kWords> wide;
  wide.from_vector(value, shift);
  return wide.to_vector<int32_t>();
}

// These two round to nearest.
inline Words shifted_down(Words value, int shift) {
  aie::accum<acc64, kWords> wide;
  wide.from_vector(value);
  return wide.to_vector<int32_t>(shift);
}

inline Words times(Words a, Words b, int shift) { return aie::mul(a, b).to_vector<int32_t>(shift); }

inline Words add(Words a, Words b) {
  return aie::vector_cast<int32_t>(
      aie::add(aie::vector_cast<float>(a), aie::vector_cast<float>(b)));
}

inline Words sub(Words a, Words b) {
  return aie::vector_cast<int32_t>(
      aie::sub(aie::vector_cast<float>(a), aie::vector_cast<float>(b)));
}

inline Words magnitude(Words x) { return floats::magnitude<F32>(x); }
inline Words biased_exponent(Words x) {
  return shifted_down(aie::bit_and(F32::kInfinity, x), kFractionBits);
}

// From -0 down to minus infinity, and no NaN.
inline aie::mask<kWords> is_negative(Words x) {
  return aie::le(x, int32_t(F32::kSign | F32::kInfinity));
}

// 1.5 * 2^(23 + unit): a float whose low bits count 2^unit, up and down.
inline Words counter(int unit) {
  return all(((kBias + kFractionBits + unit) << kFractionBits) + kLeadingOne / 2);
}

// value * 2^-point, rounded to nearest even.
inline Words from_fixed(Words value, int point) {
  const Words coarse = counter(16 - point), fine = counter(-point);
  const Words high = shifted_down(value, 16), low = aie::sub(value, shifted_up(high, 16));
  return add(sub(aie::add(coarse, high), coarse), sub(aie::add(fine, low), fine));
}

// x * 2^point, rounded to nearest even. It must fit.
inline Words to_fixed(Words x, int point) {
  const Words coarse = counter(16 - point), fine = counter(-point);
  const Words high = add(x, coarse);
  const Words low = add(sub(x, sub(high, coarse)), fine);
  return aie::add(shifted_up(aie::sub(high, coarse), 16), aie::sub(low, fine));
}

// value * 2^(exponent - point), for a positive integer value.
inline Words assemble(Words value, Words exponent, int point) {
  const Words rounded = from_fixed(value, point);
  const Words biased = aie::add(biased_exponent(rounded), exponent);
  const Words normal = aie::add(rounded, shifted_up(exponent, kFractionBits));
  const Words bounded = aie::select(normal, F32::kInfinity, aie::gt(biased, 2 * kBias));
  return aie::select(bounded, int32_t(0), aie::le(biased, int32_t(0)));
}

// x / 2^n, given n in the exponent's place. What falls below the least normal is some subnormal.
inline Words lowered(Words x, int32_t exponent) {
  const Words size = magnitude(x);
  return aie::select(aie::sub(x, aie::min(size, exponent)), x, aie::ge(size, F32::kInfinity));
}

// A product, before its range is checked.
struct Product {
  Words raised;  // the result's bits, but for one bias and the leading one too many
  Words large, small, sign;
};

inline Product product_of(Words a, Words b) {
  const Words sizes = aie::add(magnitude(a), magnitude(b));
  const Words large = aie::max(magnitude(a), magnitude(b));
  const Words small = aie::min(magnitude(a), magnitude(b));
  // These are the significands less 2, and `product` is that of the significands, less 2 again.
  const Words first = aie::bit_or(-kLeadingOne, a), second = aie::bit_or(-kLeadingOne, b);
  const Words both = aie::add(first, second);
  using Wide = aie::accum<acc64, kWords>;
  const auto product = aie::mac(
      aie::add(Wide(both, kFractionBits + 1), Wide(all(2), 2 * kFractionBits)), first, second);
  // From 2 up it loses a bit and gains an exponent. The lesser reading is the one that applies.
  const Words rounded = aie::min(product.to_vector<int32_t>(kFractionBits),
                                 product.to_vector<int32_t>(kFractionBits + 1));
  // Two signs wrap to none.
  return {aie::add(aie::sub(sizes, both), rounded), large, small, aie::sub(aie::add(a, b), sizes)};
}

// The product times 2^n, given n in the exponent's place.
inline Words bounded(const Product &product, int32_t exponent = 0) {
  const uint32_t excess = kFloatOne + kLeadingOne - exponent;
  const auto raised = aie::min(aie::vector_cast<uint32_t>(product.raised), excess + F32::kInfinity);
  const auto finite = aie::vector_cast<int32_t>(aie::sub(raised, excess));
  const auto has_zero = aie::lt(product.small, kLeadingOne);
  // The greatest magnitude is a NaN.
  const Words size =
      aie::select(aie::select(finite, int32_t(0), has_zero | aie::lt(finite, kLeadingOne)),
                  aie::select(product.large, F32::kMagnitude, has_zero),
                  aie::ge(product.large, F32::kInfinity));
  return aie::bit_or(size, product.sign);
}

// The larger or the smaller, and NaN if either is.
inline Words extreme(Words a, Words b, bool larger) {
  // Floats compare as their bits do, but the other way round if both are negative.
  const uint32_t reversed = aie::lt(aie::bit_and(a, b), int32_t(0)).to_uint32();
  const uint32_t flip = larger ? 0 : (1 << kWords) - 1;
  const auto second = aie::mask<kWords>::from_uint32(aie::lt(a, b).to_uint32() ^ reversed ^ flip);
  const Words large = aie::max(magnitude(a), magnitude(b));
  return aie::select(aie::select(a, b, second), large, aie::gt(large, F32::kInfinity));
}

}  // namespace gemm::arithmetic
