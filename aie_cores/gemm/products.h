// The int8 and bf16 multipliers.
#pragma once

#include "gemm/convert.h"

namespace gemm::products {

constexpr bool kIntegers = kInput == Input::i8;
using Factor = std::conditional_t<kIntegers, int8_t, bfloat16>;
using Sum = std::conditional_t<kIntegers, int32_t, float>;

constexpr int kRows = __AIE_ARCH__ == 21 ? 8 : 4;
constexpr int kColumns = __AIE_ARCH__ == 20 && !kIntegers ? 4 : 8;
using Multiplier = aie::mmul<kRows, kSide, kColumns, Factor, Factor>;
constexpr int kRowGroups = kSide / kRows, kColumnGroups = kSide / kColumns;
constexpr bool kSumsInQuarters = kColumnGroups == 2;

// npu2 builds a bf16 product from eight element-wise ones, and shuffles both operands for each.
// Two blocks share enough shuffles to keep the multiplier busy, but are then too long for trips to
// overlap. So a trip takes four.
constexpr bool kElementWise = __AIE_ARCH__ == 21 && !kIntegers;
constexpr int kStripsAtOnce = kElementWise ? 4 / kStripBlocks : 1;
constexpr int kTripsToOverlap = kElementWise ? 1 : __AIE_ARCH__ == 21 ? 4 : 3;

// Products of parts are made in several passes: npu2's term by term, npu1's in half blocks.
constexpr int kTermsAtOnce = kElementWise ? 1 : convert::kTerms;
constexpr int kGroupsAtOnce = kTermsAtOnce > 1 ? 1 : kRowGroups;
constexpr int kGroupPasses = kRowGroups / kGroupsAtOnce;
constexpr int kPasses = kGroupPasses * convert::kTerms / kTermsAtOnce;

// The lesser parts' products would be lost in a large sum, so they meet each other first: in a
// register if one pass makes them all, and otherwise in a second tile of accumulators.
constexpr Pass pass_of(unsigned index, int second_tile) {
  const int within = index % kGroupPasses * kRows * kSide;
  const auto term = kTermsAtOnce < convert::kTerms ? convert::term(index) : convert::Term{0, 0};
  return {term.a * convert::kPlaneBytes + within * int(sizeof(Factor)),
          term.b * convert::kPlaneBytes,
          within * int(sizeof(Sum)) + (term.a + term.b > 0 ? second_tile : 0)};
}

inline const Factor *block_of(const uint8_t *panel, int depth, int plane) {
  return reinterpret_cast<const Factor *>(panel) + (depth * convert::kPlanes + plane) * kBlock;
}

GEMM_INLINE auto column_group(const Factor *block, int group) {
  constexpr int kCount = Multiplier::size_B;
  if constexpr (kColumnGroups == 1) {
    return aie::load_v<kCount>(block);
  } else {
    const auto sides = aie::interleave_unzip(aie::load_v<kCount>(block),
                                             aie::load_v<kCount>(block + kCount), kColumns);
    return group == 0 ? sides.first : sides.second;
  }
}

constexpr int kGroups = kGroupsAtOnce * kColumnGroups, kSize = Multiplier::size_C;
using Strip = aie::vector<Sum, kSize>[kStripBlocks * kGroups];

GEMM_INLINE void add_strip(const uint8_t *a, const uint8_t *b, const Sum *from, Strip &strip) {
  constexpr bool kStartsFromZero = kTermsAtOnce > 1;
  Multiplier sums[kStripBlocks * kGroups];
  GEMM_UNROLL
  for (int i = 0; i < kStripBlocks * kGroups; ++i) {
    sums[i] = kStartsFromZero ? Multiplier() : Multiplier(aie::load_v<kSize>(from + i * kSize));
  }
  GEMM_UNROLL
  for (int product = 0; product < kTermsAtOnce * kPanelBlocks; ++product) {
    const auto term = convert::term(convert::kTerms - kTermsAtOnce + product / kPanelBlocks);
    const int depth = product % kPanelBlocks;
    GEMM_UNROLL
    for (int i = 0; i < kStripBlocks * kGroups; ++i) {
      const Factor *rows = block_of(a, depth, term.a);
      const Factor *columns = block_of(b + i / kGroups * kPanelBytes, depth, term.b);
      const int row_group = i % kGroups / kColumnGroups;
      sums[i].mac(aie::load_v<Multiplier::size_A>(rows + row_group * Multiplier::size_A),
                  column_group(columns, i % kColumnGroups));
    }
  }
  GEMM_UNROLL
  for (int i = 0; i < kStripBlocks * kGroups; ++i) {
    strip[i] = sums[i].to_vector<Sum>();
    if constexpr (kStartsFromZero) {
      strip[i] = aie::add(aie::load_v<kSize>(from + i * kSize), strip[i]);
    }
  }
}

}  // namespace gemm::products
