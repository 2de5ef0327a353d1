// The six activations that need more than a product. NaN is the caller's to pass on.
//
// The chips' own tanh and exp2 are percents off, so these work in 32-bit fixed point and round to
// f32 once. Polynomials list their highest coefficient first, and are within 2^-27 of their
// function.
#pragma once

#include "gemm/arithmetic.h"

namespace gemm::activations {

using namespace arithmetic;

constexpr int32_t kOne = 1 << kPoint;

inline Words times(Words a, Words b) { return arithmetic::times(a, b, kPoint); }
inline Words one_minus(Words x) { return aie::sub(all(kOne), x); }
// From 0..1 to -1..1, where the fits were made.
inline Words centred(Words x) { return aie::sub(x, one_minus(x)); }

template <int kCount>
inline Words polynomial(const int32_t (&coefficients)[kCount], Words x) {
  Words sum = all(coefficients[0]);
  GEMM_KEEP_LOOP
  for (int i = 1; i < kCount; ++i) sum = aie::add(times(sum, x), coefficients[i]);
  return sum;
}

// 1 / d for d from 1 to 5, given with 28 bits after the point. Newton's steps square an error of
// 2/7.
inline Words reciprocal(Words d) {
  constexpr int kDivisorPoint = 28;
  Words w = arithmetic::times(aie::sub(all(6 << kDivisorPoint), d), all(kOne / 7), kDivisorPoint);
  GEMM_KEEP_LOOP
  for (int step = 0; step < 4; ++step) {
    w = aie::add(w, times(w, one_minus(arithmetic::times(d, w, kDivisorPoint))));
  }
  return w;
}

constexpr int kArgumentPoint = 24;

// exp(-a), for a from 0 to 128, with 24 bits after the point.
struct Decay {
  Words exponent, mantissa;  // it is mantissa * 2^exponent
  Words fixed;
  Words slope;  // (1 - exp(-a)) / a, where the exponent is 0

  explicit Decay(Words a) {
    constexpr int32_t kLog2E = 1549082005, kLn2 = 744261118;
    constexpr int32_t kSlopeSeries[] = {-26631,    213044,    -1491308,   8947849,
                                        -44739243, 178956971, -536870912, kOne};
    exponent = arithmetic::times(a, all(-kLog2E), kArgumentPoint + kPoint);
    const Words rest =
        aie::mac(aie::mul(a, all(1 << (kPoint - kArgumentPoint))), exponent, all(kLn2))
            .to_vector<int32_t>();
    slope = polynomial(kSlopeSeries, rest);
    mantissa = one_minus(times(rest, slope));
    const Words power = shifted_up(aie::max(aie::add(exponent, kBias), int32_t(0)), kFractionBits);
    fixed = times(mantissa, to_fixed(power, kPoint));
  }

  // Of |x| * 2^doublings.
  static Decay of(Words x, int doublings = 0) {
    const int32_t bound = 0x42f00000 - (doublings << kFractionBits);  // exp(-120) is 0 in f32
    return Decay(to_fixed(aie::min(magnitude(x), bound), kArgumentPoint + doublings));
  }

  Words over_one_plus() const { return reciprocal(aie::add(shifted_down(fixed, 2), kOne / 4)); }

  // (1 - exp(-a)) * factor as a float, with no cancellation near 0.
  Words rise(Words x, int doublings, Words factor) const {
    const auto near_zero = aie::eq(exponent, int32_t(0));
    return scaled(aie::select(all(kFloatOne), x, near_zero),
                  times(aie::select(one_minus(fixed), slope, near_zero), factor),
                  aie::select(all(0), all(doublings), near_zero));
  }
};

inline Words logistic(Words x) {
  const Decay decay = Decay::of(x);
  const auto negative = is_negative(x);
  const Words numerator = aie::select(all(kOne), decay.mantissa, negative);
  return assemble(times(numerator, decay.over_one_plus()),
                  aie::sub(aie::select(all(0), decay.exponent, negative), kPoint));
}

inline Words tanh(Words x) {
  const Decay decay = Decay::of(x, 1);
  return aie::bit_or(decay.rise(x, 1, decay.over_one_plus()), sign(x));
}

inline Words elu(Words x) {
  const Words below = aie::bit_or(F32::kSign, Decay::of(x).rise(x, 0, all(kOne)));
  return aie::select(x, below, is_negative(x));
}

inline Words soft_relu(Words x) {
  // log(1 + t) / t
  constexpr int32_t kLogOver[] = {2076,    -6824,    16845,    -56575,     198756,   -690260,
                                  2456943, -9084879, 35597161, -154901814, 870729690};
  const Decay decay = Decay::of(x);
  const Words excess = assemble(times(decay.mantissa, polynomial(kLogOver, centred(decay.fixed))),
                                aie::sub(decay.exponent, kPoint));
  return add(aie::max(x, int32_t(0)), excess);
}

inline Words gelu(Words x) {
  // erfc(u / sqrt(2)) * exp(u^2 / 2) / w, where w = 1 / (1 + u / 4)
  constexpr int32_t kTailOver[] = {-24773,   118729,    92385,     -878890,   -1874755, 4049663,
                                   32426081, 100137977, 207842761, 326362030, 405490617};
  constexpr int32_t kBound = 0x41700000;  // gelu(-15) is 0 in f32
  constexpr int kSizePoint = 26;
  const Words size = aie::min(magnitude(x), kBound);
  const Words u = to_fixed(size, kSizePoint);
  const Decay decay(arithmetic::times(u, u, 2 * kSizePoint + 1 - kArgumentPoint));
  const Words w = reciprocal(aie::add(u, kOne / 4));
  const Words twice_tail = times(w, polynomial(kTailOver, centred(w)));

  const auto negative = is_negative(x);
  const Words below = times(decay.mantissa, twice_tail);
  const Words above = one_minus(arithmetic::times(decay.fixed, twice_tail, kPoint + 1));
  const Words result = scaled(aie::select(x, size, negative), aie::select(above, below, negative),
                              aie::select(all(0), aie::sub(decay.exponent, int32_t(1)), negative));
  return aie::bit_or(result, sign(x));
}

inline Words sqrt(Words x) {
  // sqrt(1 + f)
  constexpr int32_t kRoot[] = {945,     -3222,   9434,      -36446,    148109,
                               -634392, 3044092, -18264694, 219176634, 1315059792};
  constexpr int32_t kRootOfTwo = 1518500250;
  const Words root = polynomial(kRoot, centred(shifted_up(fraction(x), kPoint - kFractionBits)));
  const Words exponent = aie::sub(biased_exponent(x), kBias);
  const Words odd = aie::bit_and(int32_t(1), exponent);
  const Words factor = aie::select(all(kRootOfTwo), all(kOne), aie::eq(odd, int32_t(0)));
  const Words finite =
      assemble(times(root, factor), aie::sub(shifted_down(aie::sub(exponent, odd), 1), kPoint));
  const Words positive = aie::select(finite, x, aie::eq(x, F32::kInfinity));
  return aie::select(aie::select(positive, F32::kNan, is_negative(x)), sign(x),
                     aie::lt(magnitude(x), kLeadingOne));
}

}  // namespace gemm::activations
