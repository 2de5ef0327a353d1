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
constexpr bool kElementWise = __AIE_ARCH__ == 21 && !kIntegers && kParts == 1;
constexpr bool kHoldsA = GEMM_SQUARE || kElementWise;
constexpr bool kMaySwap = kElementWise && !GEMM_SQUARE;
constexpr bool kBAlongLines = false;

// A loop is pipelined only if it is short, so slow products are made in several passes.
constexpr bool kSlow = kElementWise || kParts > 1;
constexpr int kHeldAtOnce = kSlow ? 1 : 2;
constexpr int kGroupsAtOnce = kSlow ? 1 : kRowGroups;
constexpr int kDepthAtOnce = kElementWise ? 1 : kSliceBlocks;
constexpr int kPasses = kRowGroups / kGroupsAtOnce * (kSliceBlocks / kDepthAtOnce);
constexpr int kTripsToOverlap = kElementWise ? 7 : 4;

struct Pass {
  int a_bytes, b_bytes, sums;
};

constexpr Pass pass_of(int index) {
  constexpr int kGroupPasses = kRowGroups / kGroupsAtOnce;
  const int within = index % kGroupPasses * kRows * kSide;
  const int depth_bytes = index / kGroupPasses * parts::kPlaneBytes;
  return {depth_bytes * kALayout.depth_step + within * int(sizeof(Factor)),
          depth_bytes * kBLayout.depth_step, within};
}

template <bool kIsA, int kGroups, int kSize>
struct Reader {
  struct Line {
    aie::vector<Factor, kSize> of[kDepthAtOnce][parts::kPlanes][kGroups];
  };

  const Factor *next;

  explicit Reader(const uint8_t *first) : next(reinterpret_cast<const Factor *>(first)) {}

  GEMM_INLINE void read(Line &line) {
    constexpr Layout kLayout = kIsA ? kALayout : kBLayout;
    GEMM_UNROLL
    for (int i = 0; i < kDepthAtOnce * parts::kPlanes; ++i) {
      const int depth = i / parts::kPlanes, plane = i % parts::kPlanes;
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

GEMM_INLINE void accumulate(const AReader::Line &a, const BReader::Line &b, const Sum *from, Sum *to) {
  GEMM_UNROLL
  for (int group = 0; group < kGroupsAtOnce * kColumnGroups; ++group) {
    const auto before = aie::load_v<Multiplier::size_C>(from + group * Multiplier::size_C);
    // The lesser parts' products would be lost in a large sum, so they meet each other first.
    Multiplier sum = kParts > 1 ? Multiplier() : Multiplier(before);
    GEMM_UNROLL
    for (int i = 0; i < parts::kTerms * kDepthAtOnce; ++i) {
      const parts::Term term = parts::term(i / kDepthAtOnce);
      sum.mac(a.of[i % kDepthAtOnce][term.a][group / kColumnGroups],
              b.of[i % kDepthAtOnce][term.b][group % kColumnGroups]);
    }
    auto after = sum.to_vector<Sum>();
    if constexpr (kParts > 1) after = aie::add(before, after);
    aie::store_v(to + group * Multiplier::size_C, after);
  }
}

GEMM_INLINE void accumulate(const BReader::Line &b, const AReader::Line &a, const Sum *from, Sum *to) {
  accumulate(a, b, from, to);
}

}  // namespace gemm::products
