// IEEE sums and products of floats, given as their bits, but that a subnormal f32 or bf16 result is
// zero. f32 has more than twice the digits of either 16-bit format, so rounding to f32 and then to
// 16 bits gives what rounding once would.
#pragma once

#include <stdint.h>

#include <aie_api/aie.hpp>

#include "common/floats.h"

namespace scatter {

using floats::BF16, floats::F16, floats::F32;
using Singles = aie::vector<int32_t, 16>;
using Halves = aie::vector<int16_t, 32>;
using Wide = aie::accum<accfloat, 32>;

inline Singles sum(F32, Singles a, Singles b) {
  return aie::vector_cast<int32_t>(
      aie::add(aie::vector_cast<float>(a), aie::vector_cast<float>(b)));
}

constexpr int kFractionBits = 23;
constexpr int32_t kLeadingOne = 1 << kFractionBits;
constexpr int32_t kExponentBias = 127;

// A product takes two magnitudes, the larger first. This one is done in integers, as the chips
// emulate it with bf16 parts, which is no quicker and can be 2 ULP off.
inline Singles finite_product(F32, Singles larger, Singles smaller) {
  // A subnormal is a count of 2^-149. Placed under 2^23, less 2^23, that count is a normal float.
  // If the larger factor is subnormal too, the product underflows however that is read.
  constexpr int32_t kTwoTo23 = (kExponentBias + kFractionBits) * kLeadingOne;
  const auto count = sum(F32{}, aie::bit_or(kTwoTo23, smaller),
                         aie::broadcast<int32_t, 16>(F32::kSign | kTwoTo23));
  const auto normal =
      aie::select(smaller, aie::sub(count, 149 * kLeadingOne), aie::lt(smaller, kLeadingOne));

  const auto a_fraction = aie::bit_and(kLeadingOne - 1, larger);
  const auto b_fraction = aie::bit_and(kLeadingOne - 1, normal);
  const auto exact = aie::mul(aie::add(a_fraction, kLeadingOne), aie::add(b_fraction, kLeadingOne));
  const auto below_two = exact.to_vector<int32_t>(kFractionBits);
  const auto carries = aie::ge(below_two, 2 * kLeadingOne);
  const auto mantissa =
      aie::select(below_two, exact.to_vector<int32_t>(kFractionBits + 1), carries);

  // Exponents stay in their field, so they are clamped to keep within 32 bits. The result's is one
  // short, which the mantissa's leading one makes up.
  const auto a_exponent = aie::sub(larger, a_fraction);
  const auto b_exponent = aie::max(aie::sub(normal, b_fraction), -kExponentBias * kLeadingOne);
  const auto bias =
      aie::select((kExponentBias + 1) * kLeadingOne, kExponentBias * kLeadingOne, carries);
  const auto exponent = aie::add(
      a_exponent, aie::min(aie::sub(b_exponent, bias), aie::sub(F32::kInfinity, a_exponent)));
  const auto size = aie::min(aie::vector_cast<uint32_t>(aie::add(exponent, mantissa)),
                             uint32_t(F32::kInfinity));
  return aie::select(aie::vector_cast<int32_t>(size), int32_t(0), aie::lt(exponent, int32_t(0)));
}

using Bfloats = aie::vector<bfloat16, 32>;

inline Bfloats bfloats(Halves bits) { return aie::vector_cast<bfloat16>(bits); }
inline Halves halves(int16_t value) { return aie::broadcast<int16_t, 32>(value); }
constexpr int16_t bf16_power(int exponent) { return int16_t((kExponentBias + exponent) << 7); }

inline Halves sum(BF16, Halves a, Halves b) {
  return floats::to_bf16(aie::add(floats::from_bf16(a), floats::from_bf16(b)));
}

inline Halves finite_product(BF16, Halves larger, Halves smaller) {
  // The multiplier reads a subnormal as zero. It is a count of 2^-133, so it is placed under 2^-13,
  // where that counts 2^-20, and the other factor takes the remaining 2^-113.
  constexpr int16_t kLeastNormal = bf16_power(-126), kLeadingBit = bf16_power(-13);
  const auto subnormal = aie::lt(smaller, kLeastNormal);
  const auto excess = aie::select(int16_t(0), kLeadingBit, subnormal);
  const auto scaled = aie::max(aie::sub(larger, int16_t(113 << 7)), int16_t(0));
  const Bfloats normal = aie::sub(Wide(bfloats(aie::add(smaller, excess))), Wide(bfloats(excess)))
                             .to_vector<bfloat16>();
  const Wide product = aie::mul(bfloats(aie::select(larger, scaled, subnormal)), normal);
  return aie::vector_cast<int16_t>(product.to_vector<bfloat16>());
}

// The conversions of common/floats.h spend most of their time on signs, infinities and NaN. These
// leave that to their callers, who do it once and on 16-bit elements.

// A finite magnitude is `count` times 2^(exponent - 25), and `field` is 1024 times that exponent.
struct Parts {
  Halves count, field;
};

inline Parts parts(Halves size) {
  const auto field = aie::max(aie::bit_and(F16::kInfinity, size), floats::kF16LeastNormal);
  return {aie::add(aie::sub(size, field), floats::kF16LeastNormal), field};
}

// Exactly a * b * 2^(field / 1024 + kShift), for a product of at most 22 bits. It is added to the
// bits of a float whose last place has that value, and the float is then subtracted.
template <int kShift>
inline Wide scaled_product(Halves a, Halves b, Halves field) {
  constexpr int16_t kOneAndAHalf = bf16_power(kShift + kFractionBits) + (1 << 6);
  const auto base =
      aie::mac(aie::accum<acc32, 32>(halves(kOneAndAHalf), 16), aie::vector_cast<uint16_t>(field),
               halves(1 << floats::kF16DroppedBits));
  return aie::sub(aie::mac(base, a, b).cast_to<accfloat>(), base.cast_to<accfloat>());
}

// The f16 nearest to a value from 0 to 2^48.
inline Halves narrowed(Wide value) {
  const auto bits = value.cast_to<acc32>();
  const auto wrapped = aie::sub(bits.to_vector<int16_t>(floats::kF16DroppedBits),
                                int16_t(floats::kF16Rebias << 10));
  const auto normal = aie::min(aie::vector_cast<uint16_t>(wrapped), uint16_t(F16::kInfinity));
  // One unit in the last place of 0.5 is the least subnormal, so the addition does the rounding.
  const Wide above_half = aie::add(value, Wide(bfloats(halves(bf16_power(-1)))));
  const auto subnormal = above_half.cast_to<acc32>().to_vector<int16_t>(0);
  // That is right up to 2^-13, so a rounded high half can decide whether to take it.
  return aie::select(aie::vector_cast<int16_t>(normal), subnormal,
                     aie::le(bits.to_vector<int16_t>(16), bf16_power(-14)));
}

inline Halves sum(F16, Halves left, Halves right) {
  // If the signs differ, `a` is the positive one, and so a sum that cancels is +0.
  const auto a = aie::max(left, right), b = aie::min(left, right);
  const auto a_size = floats::magnitude<F16>(a), b_size = floats::magnitude<F16>(b);
  const auto larger = aie::max(a_size, b_size), smaller = aie::min(a_size, b_size);
  const auto a_sign = aie::sub(a, a_size), b_sign = aie::sub(b, b_size);
  const auto opposed = aie::add(a_sign, b_sign);
  const auto direction = aie::select(int16_t(1), int16_t(-1), aie::lt(opposed, int16_t(0)));
  const Parts high = parts(larger), low = parts(smaller);
  const auto finite = narrowed(aie::add(scaled_product<-25>(high.count, halves(1), high.field),
                                        scaled_product<-25>(low.count, direction, low.field)));
  const auto cancels_infinity = aie::ge(aie::vector_cast<uint16_t>(aie::add(smaller, opposed)),
                                        uint16_t(F16::kSign | F16::kInfinity));
  const auto size = aie::select(finite, aie::select(larger, F16::kNan, cancels_infinity),
                                aie::ge(larger, F16::kInfinity));
  return aie::add(size, aie::select(a_sign, b_sign, aie::lt(a_size, b_size)));
}

inline Halves finite_product(F16, Halves larger, Halves smaller) {
  const Parts a = parts(larger), b = parts(smaller);
  return narrowed(scaled_product<-50>(a.count, b.count, aie::add(a.field, b.field)));
}

}  // namespace scatter
