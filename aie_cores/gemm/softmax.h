// Attention's softmax on blocks of scores, as the bfp16 multiplier leaves and takes them.
//
// A block is eight queries by eight keys, and a query's statistics fill its row of a block. Scores
// become a quarter of their weights' base-2 logarithms, so that no finite mask overflows.
#pragma once

#include "gemm/arithmetic.h"
#include "gemm/core.h"
#include "gemm/halves.h"

#if GEMM_BLOCK_FLOAT
namespace gemm::softmax {

using Block = halves::Floats<kBlock>;
using Narrow = halves::Narrow<kBlock>;
using Split = halves::Split<kBlock>;

constexpr int kBlockBytes = kBlock * sizeof(float), kVectors = kBlock / kWords;
// The workspace holds two split blocks of factors, one of zeros, and each panel's partial totals.
constexpr int kScale = 0, kFactors = kBlockBytes, kZeros = 2 * kBlockBytes;
constexpr int kTotals = 3 * kBlockBytes;

GEMM_INLINE Block load(const uint8_t *from) { return halves::load<kBlock>(from); }

// Where a panel's blocks lie among slivers, each of which holds two. A pitch of 0 repeats one.
class Slivers {
 public:
  GEMM_INLINE explicit Slivers(int pitch) : step_(lesser(pitch, kSliverBytes / 2)), pitch_(pitch) {}

  GEMM_INLINE int next() {
    const int place = place_;
    place_ += step_;
    step_ = pitch_ - step_;
    return place;
  }

 private:
  int place_ = 0, step_, pitch_;
};

// Makes one number of each row of a block. The eight results fill both halves of a vector.
template <typename Combine>
GEMM_INLINE Words fold_rows(const Words (&block)[kVectors], Combine combine) {
  const auto halve = [&](Words upper, Words lower) GEMM_INLINE_BODY {
    const auto pair = aie::interleave_unzip(upper, lower, 1);
    return combine(pair.first, pair.second);
  };
  const Words pairs = halve(halve(block[0], block[1]), halve(block[2], block[3]));
  return halve(pairs, pairs);
}

// Fills each row of a block with one of a vector's first eight numbers.
GEMM_INLINE Block spread(Words numbers) {
  const Words twice = aie::interleave_zip(numbers, numbers, 1).first;
  const auto fourfold = aie::interleave_zip(twice, twice, 1);
  const auto upper = aie::interleave_zip(fourfold.first, fourfold.first, 1);
  const auto lower = aie::interleave_zip(fourfold.second, fourfold.second, 1);
  return Block(
      aie::vector_cast<float>(aie::concat(upper.first, upper.second, lower.first, lower.second)));
}

// Multiplies blocks by one block of factors, and adds a mask in the scores' new unit.
GEMM_OUTLINE void scale(uint8_t *__restrict to, const uint8_t *__restrict from, int blocks,
                        const uint8_t *__restrict factors, const uint8_t *__restrict mask,
                        int mask_pitch) {
  // A quarter of log2(e), in two parts of one sign, which keep an infinity.
  const Narrow unit_high = halves::all<kBlock>(0x3eb8), unit_low = halves::all<kBlock>(0x3aaa);
  const Split factor(factors);
  Slivers slivers(mask_pitch);
  repeat<kForManyRows<3>>(blocks, [&]() GEMM_INLINE_BODY {
    const Narrow added = halves::load_narrow<kBlock>(mask + slivers.next());
    const Block masked = aie::mac(aie::mul(added, unit_high), added, unit_low);
    halves::store(to, Split(load(from)).times(factor, masked));
    from += kBlockBytes, to += kBlockBytes;
  });
}

// Each query's greatest score so far. It is rounded to a whole power of two of the weights, so
// that rescaling what has been summed is exact.
GEMM_INLINE Words raised(Words peaks, const uint8_t *scores, int blocks) {
  using namespace arithmetic;
  // Floats compare as their bits do, but the other way round if all are negative.
  Words most[kVectors], least[kVectors];
  GEMM_UNROLL
  for (int i = 0; i < kVectors; ++i) most[i] = least[i] = load_words(scores + i * kVectorBytes);
  repeat<kForManyRows<2>>(blocks - 1, [&]() GEMM_INLINE_BODY {
    scores += kBlockBytes;
    GEMM_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      most[i] = aie::max(most[i], load_words(scores + i * kVectorBytes));
      least[i] = aie::min(least[i], load_words(scores + i * kVectorBytes));
    }
  });
  const auto larger = [](Words a, Words b) { return aie::max(a, b); };
  const auto smaller = [](Words a, Words b) { return aie::min(a, b); };
  const Words high = larger(peaks, fold_rows(most, larger));
  const Words low = smaller(peaks, fold_rows(least, smaller));
  const Words peak = aie::select(high, low, aie::lt(high, int32_t(0)));
  constexpr int32_t kTooLargeToRound = (kBias + 20) << kFractionBits;
  const Words rounded = sub(add(peak, counter(-2)), counter(-2));
  return aie::select(peak, rounded, aie::lt(magnitude(peak), kTooLargeToRound));
}

// 2^(4x) as bf16, for x up to 1/8. Unless it mends the result, 4x must be whole.
//
// Adding 63.75 leaves the fixed-point 127 + 4x in the low bits. Read as a float, that is the power
// where 4x is whole, and a straight line between. A cubic in its fraction mends it to 2^-13.
template <bool kMends, unsigned N>
GEMM_INLINE halves::Narrow<N> power(halves::Floats<N> x) {
  const auto top = [](auto sum) { return sum.template to_vector<uint16_t>(16); };
  const halves::Floats<N> bias(aie::broadcast<float, N>(63.75f));
  auto line = aie::add(x, bias).template cast_to<acc32>();
  if constexpr (kMends) {
    const auto fraction = line.template to_vector<uint16_t>(0);
    const aie::accum<acc32, N> base(aie::broadcast<int32_t, N>(19960 << 16));
    const auto arch = top(aie::mul<acc32>(fraction, aie::sub(uint16_t(0), fraction)));
    const auto gap = top(aie::mul<acc32>(arch, top(aie::mac(base, fraction, uint16_t(5132)))));
    line = aie::msc(line, gap, uint16_t(1));
  }
  // As unsigned bits, the floats from -31.5 down are the greatest.
  const auto coarse = aie::vector_cast<uint16_t>(x.template to_vector<bfloat16>());
  return aie::vector_cast<bfloat16>(aie::select(uint16_t(0), line.template to_vector<uint16_t>(9),
                                                aie::lt(coarse, uint16_t(0xc1fc))));
}

// It leaves in `decays` what the results so far must be multiplied by.
GEMM_OUTLINE void weigh(uint8_t *__restrict weights, int pitch, const uint8_t *__restrict scores,
                        int blocks, uint8_t *kept_peaks, uint8_t *kept_totals, uint8_t *decays) {
  const Words before = load_words(kept_peaks), after = raised(before, scores, blocks);
  store_words(kept_peaks, after);
  const halves::Floats<kWords> fall(aie::vector_cast<float>(arithmetic::sub(before, after)));
  const auto repeated = power<false>(fall).grow_replicate<kBlock>();
  const Narrow decay = aie::transpose(repeated, kSide, kSide);
  Split(decay, aie::zeros<bfloat16, kBlock>()).store(decays);
  Block totals = Split(load(kept_totals)).times(decay, aie::zeros<accfloat, kBlock>());
  const Block peaks = spread(after);
  Slivers slivers(pitch);
  repeat<kForManyRows<3>>(blocks, [&]() GEMM_INLINE_BODY {
    const Block x = aie::sub(load(scores), peaks);
    const Narrow weight =
        aie::concat(power<true>(x.extract<kBlock / 2>(0)), power<true>(x.extract<kBlock / 2>(1)));
    aie::store_v(reinterpret_cast<bfloat16 *>(weights + slivers.next()), weight);
    totals = aie::mac(totals, weight, floats::bf16_ones<kBlock>());
    scores += kBlockBytes;
  });
  halves::store(kept_totals, totals);
}

// A peak that is infinite or NaN makes the row NaN.
GEMM_INLINE Block inverse_totals(const uint8_t *kept_peaks, const uint8_t *kept_totals) {
  using namespace arithmetic;
  auto totals = load(kept_totals).to_vector<float>();
  LOOP_ROLLED
  for (int elements = kSide; elements > 1; elements >>= 1) {
    const auto pairs = aie::add(aie::filter_even(totals, 1), aie::filter_odd(totals, 1));
    totals = aie::concat(pairs, pairs);
  }
  const Words peaks = load_words(kept_peaks);
  const Words folded = aie::vector_cast<int32_t>(totals.extract<kWords>(0));
  const auto sums = aie::vector_cast<float>(add(folded, sub(peaks, peaks)));
  auto inverses = sums;
  LOOP_ROLLED
  for (int row = 0; row < kSide; ++row) inverses.set(aie::inv(sums.get(row)), row);
  return spread(aie::vector_cast<int32_t>(inverses));
}

GEMM_OUTLINE void run(const Softmax &command, uint8_t *memory) {
  uint8_t *scores = memory + command.scores, *results = memory + command.results;
  uint8_t *weights = memory + command.weights, *workspace = memory + command.workspace;
  uint8_t *peaks = memory + command.peaks, *totals = workspace + kTotals;
  const int blocks = command.key_blocks, pitch = command.pitch;
  repeat<1>(command.panels, [&]() GEMM_INLINE_BODY {
    if (blocks > 0) {
      const uint8_t *mask = command.is_masked ? weights : workspace + kZeros;
      scale(scores, scores, blocks, workspace + kScale, mask, command.is_masked ? pitch : 0);
      weigh(weights, pitch, scores, blocks, peaks, totals, workspace + kFactors);
    } else {
      Split(inverse_totals(peaks, totals)).store(workspace + kFactors);
    }
    if (command.result_blocks > 0) {
      scale(results, results, command.result_blocks, workspace + kFactors, workspace + kZeros, 0);
    }
    scores += blocks * kBlockBytes, results += command.result_blocks * kBlockBytes;
    weights += kSliverBytes, peaks += kVectorBytes, totals += kBlockBytes;
  });
}

}  // namespace gemm::softmax

namespace gemm {

GEMM_INLINE void run(const Softmax &command, Core &core) { softmax::run(command, core.memory()); }

}  // namespace gemm
#endif
