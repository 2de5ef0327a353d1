// The int8 and bf16 multipliers.
#pragma once

#include "gemm/layout.h"
#include "gemm/parts.h"

namespace gemm::products {

constexpr bool kIntegers = kInput == Input::i8;
using Factor = std::conditional_t<kIntegers, int8_t, bfloat16>;
using Sum = std::conditional_t<kIntegers, int32_t, float>;

constexpr int kRows = __AIE_ARCH__ == 21 && kIntegers ? 8 : 4;
constexpr int kColumns = __AIE_ARCH__ == 20 && !kIntegers ? 4 : 8;
using Multiplier = aie::mmul<kRows, kSide, kColumns, Factor, Factor>;
constexpr int kRowGroups = kSide / kRows, kColumnGroups = kSide / kColumns;
constexpr bool kSumsInQuarters = kColumnGroups == 2;

// npu2 builds a bf16 product from eight element-wise ones. Spreading A out for them takes twice the
// shuffles that B does and eight registers, so one group of A is all that is held.
constexpr bool kElementWise = __AIE_ARCH__ == 21 && !kIntegers;
constexpr bool kHoldsA = GEMM_SQUARE || kElementWise;
constexpr bool kMaySwap = kElementWise && !GEMM_SQUARE;
constexpr bool kBAlongLines = false;

// A loop is pipelined only if it is short, so slow products are made in several passes.
constexpr bool kSlow = kElementWise || kParts > 1;
// Two lines of npu1's int8 A are sixteen vectors.
constexpr bool kShortVectors = kHoldsA && kIntegers && kRows == 4;
constexpr int kHeldAtOnce = kSlow || kShortVectors ? 1 : 2;
constexpr int kGroupsAtOnce = kSlow ? 1 : kRowGroups;
constexpr int kDepthAtOnce = kElementWise ? 1 : kSliceBlocks;
constexpr int kPlanesAtOnce = kElementWise ? 1 : parts::kPlanes;
constexpr int kTermsAtOnce = kElementWise ? 1 : parts::kTerms;
constexpr int kGroupPasses = kRowGroups / kGroupsAtOnce, kDepthPasses = kSliceBlocks / kDepthAtOnce;
constexpr int kPasses = kGroupPasses * kDepthPasses * parts::kTerms / kTermsAtOnce;
constexpr int kTripsToOverlap = kElementWise || kShortVectors ? 7 : 3;
// A second copy of a long loop, for fewer trips than that, would take too much program memory.
constexpr bool kPadsTrips = kTermsAtOnce > 1;

// The lesser parts' products would be lost in a large sum, so they meet each other first: in the
// accumulator if one pass makes them all, and otherwise in a second tile of sums.
constexpr bool kKeepsLesserSums = kTermsAtOnce < parts::kTerms;

struct Pass {
  int a_bytes, b_bytes, sums;
};

constexpr Pass pass_of(unsigned index) {
  const int within = index % kGroupPasses * kRows * kSide;
  const int planes = index / kGroupPasses % kDepthPasses * parts::kPlanes;
  const int term_index = index / kGroupPasses / kDepthPasses;
  const parts::Term term = kKeepsLesserSums ? parts::term(term_index) : parts::Term{0, 0};
  return {
      (planes * kALayout.depth_step + term.a) * parts::kPlaneBytes + within * int(sizeof(Factor)),
      (planes * kBLayout.depth_step + term.b) * parts::kPlaneBytes,
      within + (term.a + term.b > 0 ? kMaxSums : 0)};
}

template <bool kIsA, int kGroups, int kSize>
struct Reader {
  struct Line {
    aie::vector<Factor, kSize> of[kDepthAtOnce][kPlanesAtOnce][kGroups];
  };

  const Factor *next;

  explicit Reader(const uint8_t *first) : next(reinterpret_cast<const Factor *>(first)) {}

  GEMM_INLINE void read(Line &line) {
    constexpr Layout kLayout = kIsA ? kALayout : kBLayout;
    GEMM_UNROLL
    for (int i = 0; i < kDepthAtOnce * kPlanesAtOnce; ++i) {
      const int depth = i / kPlanesAtOnce, plane = i % kPlanesAtOnce;
      const Factor *block = next + (depth * kLayout.depth_step * parts::kPlanes + plane) * kBlock;
      auto &groups = line.of[depth][plane];
      GEMM_UNROLL
      for (int g = 0; g < kGroups; ++g) groups[g] = aie::load_v<kSize>(block + g * kSize);
      if constexpr (!kIsA && kGroups == 2) {
        const auto sides = aie::interleave_unzip(groups[0], groups[1], kColumns);
        groups[0] = sides.first;
        groups[1] = sides.second;
      }
    }
    next += kLayout.line_step * parts::kPlanes * kBlock;
  }
};

using AReader = Reader<true, kGroupsAtOnce, Multiplier::size_A>;
using BReader = Reader<false, kColumnGroups, Multiplier::size_B>;

GEMM_INLINE void accumulate(const AReader::Line &a, const BReader::Line &b, const Sum *from,
                            Sum *to) {
  GEMM_UNROLL
  for (int group = 0; group < kGroupsAtOnce * kColumnGroups; ++group) {
    const auto before = aie::load_v<Multiplier::size_C>(from + group * Multiplier::size_C);
    Multiplier sum = kTermsAtOnce > 1 ? Multiplier() : Multiplier(before);
    GEMM_UNROLL
    for (int i = 0; i < kTermsAtOnce * kDepthAtOnce; ++i) {
      const parts::Term term = parts::term(parts::kTerms - kTermsAtOnce + i / kDepthAtOnce);
      sum.mac(a.of[i % kDepthAtOnce][term.a][group / kColumnGroups],
              b.of[i % kDepthAtOnce][term.b][group % kColumnGroups]);
    }
    auto after = sum.to_vector<Sum>();
    if constexpr (kTermsAtOnce > 1) after = aie::add(before, after);
    aie::store_v(to + group * Multiplier::size_C, after);
  }
}

GEMM_INLINE void accumulate(const BReader::Line &b, const AReader::Line &a, const Sum *from,
                            Sum *to) {
  accumulate(a, b, from, to);
}

}  // namespace gemm::products
