// Exact work on floats, which the chips' own float instructions do not give: they have no f16, and
// their comparisons mishandle NaN. 16-bit floats travel as the int16 of their bits.
#pragma once

#include <stdint.h>

#include <aie_api/aie.hpp>

namespace floats {

// A core starts by rounding down, and keeps whatever modes its last kernel left. Every kernel calls
// this on entry. Right shifts through an accumulator then round to nearest too.
inline void set_modes() {
  aie::set_rounding(aie::rounding_mode::conv_even);
  aie::set_saturation(aie::saturation_mode::none);
}

template <typename Integer, Integer kInfinityBits, Integer kNanBits>
struct Format {
  using Bits = Integer;
  static constexpr Bits kMagnitude = Bits(~0u >> (33 - 8 * sizeof(Bits)));
  static constexpr Bits kSign = Bits(~kMagnitude);
  static constexpr Bits kInfinity = kInfinityBits;
  static constexpr Bits kNan = kNanBits;
};

using F32 = Format<int32_t, 0x7f800000, 0x7fc00000>;
using F16 = Format<int16_t, 0x7c00, 0x7e00>;
using BF16 = Format<int16_t, 0x7f80, 0x7fc0>;

template <typename F, unsigned N>
inline aie::vector<typename F::Bits, N> magnitude(aie::vector<typename F::Bits, N> bits) {
  return aie::bit_and(F::kMagnitude, bits);
}

template <typename F, unsigned N>
inline aie::mask<N> is_nan(aie::vector<typename F::Bits, N> bits) {
  return aie::gt(magnitude<F>(bits), F::kInfinity);
}

// Integers that compare as the floats do, with -0 below +0. A NaN lies beyond the infinity of its
// sign. The mapping is its own inverse.
template <typename F, unsigned N>
inline aie::vector<typename F::Bits, N> ordered(aie::vector<typename F::Bits, N> bits) {
  // The subtraction wraps, and so flips the magnitude. An xor would take five instructions.
  return aie::select(bits, aie::sub(F::kMagnitude, bits), aie::lt(bits, typename F::Bits(0)));
}

// The conversions take 16 or 32 elements. Narrowing rounds to nearest even, given set_modes().

template <unsigned N>
inline aie::vector<int32_t, N> shifted_up(aie::vector<int16_t, N> narrow, int shift) {
  aie::accum<acc32, N> wide;
  wide.from_vector(narrow, shift);
  return wide.template to_vector<int32_t>();
}

template <unsigned N>
inline aie::vector<float, N> from_bf16(aie::vector<int16_t, N> bits) {
  aie::accum<accfloat, N> wide;
  wide.from_vector(aie::vector_cast<bfloat16>(bits));
  return wide.template to_vector<float>();
}

// The chip's own NaN has its payload in the bits that rounding to bf16 drops.
template <unsigned N>
inline aie::vector<int16_t, N> keeping_nan(aie::vector<bfloat16, N> rounded,
                                           aie::vector<float, N> value) {
  const auto is_no_number = is_nan<F32>(aie::vector_cast<int32_t>(value));
  return aie::select(aie::vector_cast<int16_t>(rounded), BF16::kNan, is_no_number);
}

template <unsigned N>
inline aie::vector<int16_t, N> to_bf16(aie::vector<float, N> value) {
  aie::accum<accfloat, N> wide;
  wide.from_vector(value);
  return keeping_nan(wide.template to_vector<bfloat16>(), value);
}

template <unsigned N>
inline aie::vector<bfloat16, N> bf16_ones() {
  return aie::vector_cast<bfloat16>(aie::broadcast<int16_t, N>(0x3f80));
}

constexpr int kF16DroppedBits = 13;
constexpr int kF16Rebias = 127 - 15;
constexpr int16_t kF16LeastNormal = 0x0400;

// Products do the shifts and the 32-bit sums, which leaves the integer slot only 16-bit work.
template <unsigned N>
inline aie::vector<float, N> from_f16(aie::vector<int16_t, N> bits) {
  constexpr uint16_t kUp15 = 1 << 15, kRebias = kF16Rebias << 8;
  // A subnormal is read as if it had the leading one, 2^-14, which is then subtracted.
  constexpr int16_t kLeadingOne = (kF16Rebias + 1) << 7;
  const auto size = magnitude<F16>(bits);
  const auto subnormal = aie::lt(size, kF16LeastNormal);
  auto rebias = aie::select(kRebias, uint16_t(2 * kLeadingOne), subnormal);
  rebias = aie::select(rebias, uint16_t(2 * kRebias), aie::ge(size, F16::kInfinity));
  const auto normal = aie::mac(aie::mul<acc32>(size, int16_t(1 << kF16DroppedBits)), rebias, kUp15);
  const auto excess = aie::vector_cast<bfloat16>(aie::select(int16_t(0), kLeadingOne, subnormal));
  const auto positive = aie::msc(normal.template cast_to<accfloat>(), excess, bf16_ones<N>());
  const auto sign = aie::vector_cast<uint16_t>(aie::bit_and(F16::kSign, bits));
  const auto with_half_the_sign = aie::mac(positive.template cast_to<acc32>(), sign, kUp15);
  return aie::vector_cast<float>(aie::mac(with_half_the_sign, sign, kUp15));
}

// For the bits of an f32 from 0 to 2^16.
template <unsigned N>
inline aie::vector<int16_t, N> f16_of_size(aie::vector<int32_t, N> size) {
  constexpr int32_t kLeastNormal = (kF16Rebias + 1) << 23;
  const aie::accum<acc32, N> bits(size), rebias(aie::broadcast<int32_t, N>(kF16Rebias << 23));
  const auto normal = aie::sub(bits, rebias).template to_vector<int16_t>(kF16DroppedBits);
  // One unit in the last place of 0.5 is the least subnormal, so the addition does the rounding.
  const aie::accum<accfloat, N> half(aie::broadcast<float, N>(0.5f));
  const auto above_half = aie::add(bits.template cast_to<accfloat>(), half);
  const auto subnormal = above_half.template cast_to<acc32>().template to_vector<int16_t>();
  return aie::select(normal, subnormal, aie::lt(size, kLeastNormal));
}

template <unsigned N>
inline aie::vector<int16_t, N> to_f16(aie::vector<float, N> value) {
  constexpr int32_t kOverflow = (127 + 16) << 23;
  const auto bits = aie::vector_cast<int32_t>(value);
  auto narrow = f16_of_size(aie::min(magnitude<F32>(bits), kOverflow));
  narrow = aie::select(narrow, F16::kNan, is_nan<F32>(bits));
  const auto high_halves = aie::filter_odd(aie::vector_cast<int16_t>(value), 1);
  return aie::bit_or(narrow, aie::bit_and(F16::kSign, high_halves));
}

}  // namespace floats
