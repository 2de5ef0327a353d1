// Quotients and squares of f32, worked out on the integer mantissas.
//
// The chips multiply f32 as nine products of bf16 parts, which is slower than this, turns an
// infinity into NaN and loses the low parts of small numbers.
// Results here are within 0.6 ULP. Subnormal ones become zero.
#pragma once

#include "common/floats.h"
#include "pool/vectors.h"

namespace pool::mantissas {

using floats::F32;

constexpr int kFractionBits = 23;
constexpr int32_t kOne = 1 << kFractionBits;  // as a mantissa, and as a step of the exponent
constexpr int32_t kExponentBias = 127 * kOne;

inline Words mantissa_of(Words bits) { return aie::bit_or(kOne, aie::bit_and(kOne - 1, bits)); }
inline Words exponent_of(Words bits) { return aie::bit_and(F32::kInfinity, bits); }

// The float `mantissa * factor * 2^exponent`. The factor is in [1, 2), with `point` fraction bits.
inline Words scaled(Words mantissa, Words factor, int point, Words exponent) {
  const auto exact = aie::mul<acc64>(mantissa, factor);
  // A product below 2 takes the first form and any other the second. Each is then the lesser.
  const Words below_two = aie::sub(exact.to_vector<int32_t>(point), kOne);
  const Words bits = aie::add(exponent, aie::min(below_two, exact.to_vector<int32_t>(point + 1)));
  return aie::select(bits, int32_t(0), aie::lt(bits, kOne));
}

// The divisor's inverse is `reciprocal * 2^-30`, with `exponent` taken off the exponent field.
inline Words quotient(Words bits, Words reciprocal, Words exponent) {
  const Words field = exponent_of(bits);
  const Words size = scaled(mantissa_of(bits), reciprocal, 30, aie::sub(field, exponent));
  const Words result = aie::bit_or(size, aie::bit_and(F32::kSign, bits));
  return aie::select(result, bits, aie::eq(field, F32::kInfinity));
}

inline Words square(Words bits) {
  constexpr int32_t kOverflows = kExponentBias + 64 * kOne;
  const Words size = aie::min(floats::magnitude<F32>(bits), kOverflows);
  const Words mantissa = mantissa_of(size), field = exponent_of(size);
  const Words exponent = aie::add(aie::sub(field, kExponentBias), field);
  const Words result = scaled(mantissa, mantissa, kFractionBits, exponent);
  return aie::select(result, F32::kNan, floats::is_nan<F32>(bits));
}

}  // namespace pool::mantissas
