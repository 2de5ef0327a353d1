// The smooth activations for a bf16 result, in one pass. designs/gemm/epilogue/gates.py makes the constants.
//
// gelu and silu are relu(x) - u * 2^t, where u is |x| and t is a polynomial of it. Working on the
// logarithm keeps the far tail as accurate as the middle.
#pragma once

#include "gemm/narrowing.h"

namespace gemm::gate {

using element_wise::Halves;
using element_wise::kPair;
using Sums = aie::accum<acc32, kPair>;
using Floats = aie::accum<accfloat, kPair>;
using Parts = aie::vector<bfloat16, kPair>;
using Integers = aie::vector<int32_t, kPair>;

// A vector holds a 32-bit constant, or two copies of a 16-bit one, in each element.
struct Constants {
  const uint8_t *vectors;

  GEMM_INLINE Halves halves(Gate name, int more = 0) const {
    return element_wise::load_pair<int16_t>(vectors + (int(name) + more) * kVectorBytes);
  }

  GEMM_INLINE Integers words(Gate name) const {
    const Words half = load_words(vectors + int(name) * kVectorBytes);
    return aie::concat(half, half);
  }
};

struct Split {
  Parts high, low;
};

GEMM_INLINE Split split(Floats value) {
  const Parts high = value.to_vector<bfloat16>();
  return {high, aie::msc(value, high, floats::bf16_ones<kPair>()).to_vector<bfloat16>()};
}

GEMM_INLINE Floats as_floats(Integers bits) { return Floats(aie::vector_cast<float>(bits)); }
GEMM_INLINE Halves rounded(Sums sums) { return sums.to_vector<int16_t>(15); }

// The sum's low bits then hold the value in fixed point.
GEMM_INLINE Sums counted(Floats value, Integers counter) {
  return aie::add(value, aie::vector_cast<float>(counter)).cast_to<acc32>();
}

// What the first third of the work leaves for the second.
struct Arguments {
  Floats x, u;
  Integers fixed, highest_term;
  Halves v, square, cube;
};

GEMM_INLINE Arguments arguments_of(Floats x, Constants constants) {
  const Integers size = floats::magnitude<floats::F32>(aie::vector_cast<int32_t>(x));
  const Floats u = as_floats(aie::min(size, constants.words(Gate::kEnd)));
  const Floats near = as_floats(aie::min(size, constants.words(Gate::kKnee)));
  const Halves v = counted(near, constants.words(Gate::kCentring)).to_vector<int16_t>();
  const Halves square = rounded(aie::mul(v, v));
  const Integers counter = constants.words(Gate::kCounter);
  const Integers fixed = aie::sub(counted(u, counter), counter).to_vector<int32_t>();
  const Integers highest = aie::mul(fixed, constants.halves(Gate::kCube)).to_vector<int32_t>(8);
  return {x, u, fixed, highest, v, square, rounded(aie::mul(square, v))};
}

// And the second for the last.
struct Terms {
  Floats relu;
  Split factor;
  Sums logarithm;  // 127 + t, with 23 bits after the point
};

GEMM_INLINE Terms terms_of(const Arguments &given, aie::mask<kPair> omits_u, Constants constants) {
  const auto horner = [&](Integers so_far, Gate term) GEMM_INLINE_BODY {
    return aie::mul(given.fixed, aie::add(so_far, constants.words(term))).to_vector<int32_t>(22);
  };
  const Sums cubic(horner(horner(given.highest_term, Gate::kSquare), Gate::kSlope));

  // Grouping the correction's nine terms by v^3 shortens the chain of products.
  const auto term = [&](int power) GEMM_INLINE_BODY {
    return constants.halves(Gate::kTerms, power - 1);
  };
  const auto group = [&](Sums sums, int power, Halves rest) GEMM_INLINE_BODY {
    sums = aie::mac(aie::mac(sums, term(power + 1), given.v), term(power + 2), given.square);
    return aie::mac(sums, rest, given.cube);
  };
  const Halves top = rounded(group(Sums(term(6), 15), 6, term(9)));
  const Halves middle = rounded(group(Sums(term(3), 15), 3, top));
  const Halves correction = group(aie::zeros<acc32, kPair>(), 0, middle).to_vector<int16_t>(13);
  const Sums offset(constants.words(Gate::kOffset));

  const Sums raised = aie::add(given.u.cast_to<acc32>(), constants.words(Gate::kRaising));
  const Split u = split(raised.cast_to<accfloat>());
  // Unlike a maximum, this passes any NaN on, and makes one of minus infinity, as PyTorch does.
  const Integers below = aie::min(aie::vector_cast<int32_t>(given.x), int32_t(0));
  return {aie::sub(given.x, as_floats(below)),
          {aie::select(u.high, floats::bf16_ones<kPair>(), omits_u),
           aie::select(u.low, aie::zeros<bfloat16, kPair>(), omits_u)},
          aie::add(aie::add(offset, Sums(correction, 9)), cubic)};
}

GEMM_INLINE Floats result_of(const Terms &given, Constants constants) {
  // Read as a float, the logarithm is 2^t where t is whole, and a straight line between.
  const auto fraction = given.logarithm.to_vector<uint16_t>(7);
  const auto rest = aie::vector_cast<uint16_t>(aie::neg(aie::vector_cast<int16_t>(fraction)));
  const Halves arch = aie::mul(fraction, rest).to_vector<int16_t>(20);
  const Sums gap = aie::mac(Sums(constants.halves(Gate::kGap), 16),
                            constants.halves(Gate::kGapSlope), fraction);
  const Sums power = aie::msc(given.logarithm, arch, gap.to_vector<int16_t>(20));

  const Split tail = split(power.cast_to<accfloat>()), &u = given.factor;
  const Floats nearly = aie::mac(aie::mul(u.high, tail.high), u.low, tail.high);
  const Split lost = split(aie::mac(nearly, u.high, tail.low));
  const Parts lowering = aie::vector_cast<bfloat16>(constants.halves(Gate::kLowering));
  return aie::msc(aie::msc(given.relu, lost.high, lowering), lost.low, lowering);
}

// Each trip does a third of the work on each of three pairs of vectors. Overlapping trips would do
// the same with three copies of the code. The last two trips read past the end of `from`.
GEMM_OUTLINE void run(const ElementWise &command, Constants constants, uint8_t *to,
                      const uint8_t *from, const uint8_t *row) {
  element_wise::Periodic bias(row, command.period);
  const auto omits_u = aie::mask<kPair>::from_uint32(unsigned(command.c));
  Arguments arguments;
  Terms terms;
  // The first two trips have no result yet, and store where the third will.
  uint8_t *place = to, *next_place = to;
  repeat<1>((command.vectors >> 1) + 2, [&]() GEMM_INLINE_BODY {
    const Floats result = result_of(terms, constants), x(element_wise::load_pair<float>(from));
    terms = terms_of(arguments, omits_u, constants);
    arguments = arguments_of(aie::add(x, as_floats(bias.next_pair())), constants);
    element_wise::store_pair(place, result.to_vector<float>());
    place = next_place, next_place = to;
    from += 2 * kVectorBytes, to += 2 * kVectorBytes;
  });
}

}  // namespace gemm::gate
