// The smooth activations for a bf16 result, in one pass. designs/gemm/gates.py explains the constants.
//
// gelu and silu are relu(x) - u * 2^t, where u is |x| and t is a polynomial of it. Working on the logarithm
// keeps the far tail as accurate as the middle.
#pragma once

#include "gemm/narrowing.h"

namespace gemm::element_wise {

class GateConstants {
 public:
  GEMM_INLINE explicit GateConstants(const uint8_t *vectors) : vectors_(vectors) {}

  // A vector holds a 32-bit constant, or two copies of a 16-bit one, in each lane.
  GEMM_INLINE Halves halves(Gate name, int more = 0) const {
    return load_pair<int16_t>(vectors_ + (int(name) + more) * kVectorBytes);
  }

  GEMM_INLINE aie::vector<int32_t, kPair> words(Gate name) const {
    const Words half = load_words(vectors_ + int(name) * kVectorBytes);
    return aie::concat(half, half);
  }

 private:
  const uint8_t *vectors_;
};

using Sums = aie::accum<acc32, kPair>;
using FloatSums = aie::accum<accfloat, kPair>;
using WordPair = aie::vector<int32_t, kPair>;

GEMM_INLINE FloatSums as_floats(WordPair bits) { return FloatSums(aie::vector_cast<float>(bits)); }

// The sum's low bits then hold the value in fixed point.
GEMM_INLINE Sums counted(FloatSums value, WordPair counter) {
  return aie::add(value, aie::vector_cast<float>(counter)).cast_to<acc32>();
}

// The nine terms of t that 16 bits can hold. Grouping them by v^3 halves the chain of products.
GEMM_INLINE Halves correction(Halves v, const GateConstants &constants) {
  const auto rounded = [](Sums sums) GEMM_INLINE_BODY { return sums.to_vector<int16_t>(15); };
  const auto term = [&](int power) GEMM_INLINE_BODY {
    return constants.halves(Gate::kTerms, power - 1);
  };
  const Halves square = rounded(aie::mul(v, v)), cube = rounded(aie::mul(square, v));
  const auto group = [&](Sums sums, int power, Halves rest) GEMM_INLINE_BODY {
    return aie::mac(aie::mac(aie::mac(sums, term(power + 1), v), term(power + 2), square), rest, cube);
  };
  const Halves top = rounded(group(Sums(term(6), 15), 6, term(9)));
  const Halves middle = rounded(group(Sums(term(3), 15), 3, top));
  return group(aie::zeros<acc32, kPair>(), 0, middle).to_vector<int16_t>(13);
}

// Read as a float, the fixed-point 127 + t is 2^t where t is whole, and a straight line between.
GEMM_INLINE FloatSums power_of_two(Sums biased, const GateConstants &constants) {
  const auto fraction = biased.to_vector<uint16_t>(7);
  const auto rest = aie::vector_cast<uint16_t>(aie::neg(aie::vector_cast<int16_t>(fraction)));
  const auto arch = aie::mul(fraction, rest).to_vector<int16_t>(20);
  const auto slope = aie::mac(Sums(constants.halves(Gate::kGap), 16),
                              constants.halves(Gate::kGapSlope), fraction);
  return aie::msc(biased, arch, slope.to_vector<int16_t>(20)).cast_to<accfloat>();
}

GEMM_INLINE auto split(FloatSums value, aie::vector<bfloat16, kPair> ones) {
  const auto high = value.to_vector<bfloat16>();
  return std::pair(high, aie::msc(value, high, ones).to_vector<bfloat16>());
}

GEMM_OUTLINE void gate(const ElementWise &command, const uint8_t *parameters, uint8_t *__restrict to,
                       const uint8_t *__restrict from, const uint8_t *__restrict row) {
  Periodic bias(row, command.period);
  const auto ones = floats::bf16_ones<kPair>();
  const auto omits_u = aie::mask<kPair>::from_uint32(unsigned(command.c));
  // This is 0. Unable to know that, the compiler loads each constant where it is needed, and does
  // not spill them all.
  const int no_step = command.constants >> 3;
  repeat<greater(GEMM_GATE_TRIPS, 1)>(command.vectors >> 1, [&]() GEMM_INLINE_BODY {
    const GateConstants constants(parameters);
    const FloatSums x = aie::add(FloatSums(load_pair<float>(from)), as_floats(bias.next_pair()));
    const WordPair bits = aie::vector_cast<int32_t>(x);
    const WordPair size = floats::magnitude<floats::F32>(bits);
    const FloatSums u = as_floats(aie::min(size, constants.words(Gate::kEnd)));
    const FloatSums near = as_floats(aie::min(size, constants.words(Gate::kKnee)));
    const Halves v = counted(near, constants.words(Gate::kCentring)).to_vector<int16_t>();

    const WordPair counter = constants.words(Gate::kCounter);
    const auto fixed = aie::sub(counted(u, counter), counter).to_vector<int32_t>();
    const auto inner = aie::mul(fixed, constants.halves(Gate::kCube)).to_vector<int32_t>(8);
    const auto horner = [&](WordPair so_far, Gate term) GEMM_INLINE_BODY {
      return aie::mul(fixed, aie::add(so_far, constants.words(term))).to_vector<int32_t>(22);
    };
    const auto leading = horner(horner(inner, Gate::kSquare), Gate::kSlope);
    const Sums rough = aie::add(Sums(leading), constants.words(Gate::kOffset));
    const Sums biased = aie::mac(rough, correction(v, constants), int16_t(1 << 9));

    const auto [tail, tail_rest] = split(power_of_two(biased, constants), ones);
    const auto raised_u = aie::add(u.cast_to<acc32>(), constants.words(Gate::kRaising));
    const auto [u_high, u_low] = split(raised_u.cast_to<accfloat>(), ones);
    const auto high = aie::select(u_high, ones, omits_u);
    const auto low = aie::select(u_low, aie::zeros<bfloat16, kPair>(), omits_u);
    const auto raised = aie::mac(aie::mac(aie::mul(high, tail), low, tail), high, tail_rest);
    const auto [lost, lost_rest] = split(raised, ones);
    const auto lowering = aie::vector_cast<bfloat16>(constants.halves(Gate::kLowering));
    // Unlike a maximum, this passes any NaN on, and makes one of minus infinity, as PyTorch does.
    const FloatSums relu = aie::sub(x, as_floats(aie::min(bits, int32_t(0))));
    store_pair(to, aie::msc(aie::msc(relu, lost, lowering), lost_rest, lowering).to_vector<float>());
    from += 2 * kVectorBytes, to += 2 * kVectorBytes;
    parameters += no_step;
  });
}

}  // namespace gemm::element_wise
