// Square roots of f32, within 0.7 ULP. The chips have only approximations.
//
// A number is x in [1, 4) times a power of four. One loop finds 1 / sqrt(x) to 14 bits, and a
// second corrects the root that this gives by its remainder. All products are of 16 bits, which
// the multiplier takes 32 at a time. A name such as q13 counts the fraction bits.
#pragma once

#include "common/floats.h"
#include "pool/mantissas.h"
#include "pool/vectors.h"

namespace pool::roots {

using Bits = aie::vector<int32_t, 32>;
using Fixed = aie::vector<uint16_t, 32>;
using Sums = aie::accum<acc32, 32>;

constexpr uint16_t kOneQ13 = 1 << 13, kUp15 = 1 << 15;
constexpr int kDroppedBits = mantissas::kFractionBits - 13;

inline Sums sums_of(int32_t value) { return Sums(aie::broadcast<int32_t, 32>(value)); }

inline Fixed product(Fixed a, Fixed b, int shift) {
  return aie::mul<acc32>(a, b).to_vector<uint16_t>(shift);
}

// The first 13 bits of the fraction, below a bit that is set where the exponent is odd.
inline Fixed leading_bits(Bits bits) {
  // Taking a half off first makes the shift round down, but for ties.
  const Sums moved = aie::add(Sums(bits), sums_of(mantissas::kOne - (1 << kDroppedBits) / 2));
  return aie::bit_and(uint16_t(2 * kOneQ13 - 1), moved.to_vector<uint16_t>(kDroppedBits));
}

// An odd exponent lends a factor of two.
inline Fixed x_q13(Fixed leading) { return aie::add(leading, aie::max(leading, kOneQ13)); }

inline Fixed inverse_root_q15(Bits bits) {
  const Fixed x = x_q13(leading_bits(bits));
  const auto line = [&](int32_t intercept_q28, uint16_t slope_q15) {
    return aie::msc(sums_of(intercept_q28), x, slope_q15).to_vector<uint16_t>(13);
  };
  // Two straight lines are within 2.3 %, and each of Newton's steps squares the error.
  constexpr int32_t kSteepIntercept = 1.2641 * 0x1p28, kFlatIntercept = 0.8939 * 0x1p28;
  constexpr uint16_t kSteepSlope = 0.2864 * 0x1p15, kFlatSlope = 0.10125 * 0x1p15;
  const auto improved = [&](Fixed inverse) {
    const Sums factor_q30 = aie::msc(sums_of(3 << 29), product(x, inverse, 14), inverse);
    return product(inverse, factor_q30.to_vector<uint16_t>(15), 15);
  };
  return improved(
      improved(aie::max(line(kSteepIntercept, kSteepSlope), line(kFlatIntercept, kFlatSlope))));
}

// What the rough root lacks, in units of the result's last place.
inline Halves correction(Bits bits, Fixed rough_q14, Fixed inverse_q15) {
  const Fixed leading = leading_bits(bits);
  const Fixed dropped =
      aie::msc(Sums(bits), leading, uint16_t(1 << kDroppedBits)).to_vector<uint16_t>();
  const Fixed weight = aie::select(uint16_t(32), uint16_t(64), aie::ge(leading, kOneQ13));
  const Sums x_q28 = aie::mac(aie::mul<acc32>(x_q13(leading), kUp15), dropped, weight);
  const Halves remainder_q25 = aie::msc(x_q28, rough_q14, rough_q14).to_vector<int16_t>(3);
  return aie::mul<acc32>(remainder_q25, inverse_q15).to_vector<int16_t>(18);
}

// Of a number that is not negative. The rough root is ample for a 16-bit result.
template <bool kRough>
inline Bits root(Bits bits, Fixed inverse_q15) {
  constexpr uint16_t kExponentStep = 0x80, kExponentMask = 0x7f80;
  const Fixed rough_q14 = product(x_q13(leading_bits(bits)), inverse_q15, 14);
  // The root's leading one adds the last step to half the bias.
  const Fixed field = aie::bit_and(kExponentMask, aie::filter_odd(as<uint16_t>(bits)));
  const Fixed even_field = aie::bit_and(uint16_t(0xff00), aie::add(field, kExponentStep));
  Sums result = aie::mac(sums_of(62 * mantissas::kOne), even_field, kUp15);
  result = aie::mac(result, rough_q14, uint16_t(1 << 9));
  if constexpr (!kRough) result = aie::add(result, correction(bits, rough_q14, inverse_q15));
  const Bits finite = aie::select(result.to_vector<int32_t>(), 0, aie::lt(field, kExponentStep));
  return aie::select(finite, bits, aie::ge(field, kExponentMask));
}

// In place. The scratch takes two bytes for each element.
[[gnu::noinline]] inline void take_roots(uint8_t *numbers, uint8_t *scratch, int elements,
                                         bool rough) {
  const auto bits_at = [](const uint8_t *blocks) {
    return as<int32_t>(aie::load_v<2 * kBlock>(blocks));
  };
  map<2 * kBlock>(scratch, numbers, 4 * elements,
                  [&](const uint8_t *blocks) { return inverse_root_q15(bits_at(blocks)); });
  const auto map_roots = [&](auto root_of) {
    map<2 * kBlock>(numbers, numbers, 4 * elements, [&](const uint8_t *blocks) {
      scratch += kBlock;
      return root_of(bits_at(blocks), load_as<uint16_t>(scratch - kBlock));
    });
  };
  if (rough) {
    map_roots([](Bits bits, Fixed inverse) { return root<true>(bits, inverse); });
  } else {
    map_roots([](Bits bits, Fixed inverse) { return root<false>(bits, inverse); });
  }
}

}  // namespace pool::roots
