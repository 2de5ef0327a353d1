// The int8 and bf16 multipliers.
#pragma once

#include "gemm/layout.h"
#include "gemm/parts.h"

namespace gemm::products {

constexpr bool kIntegers = kInput == Input::i8;
using Factor = std::conditional_t<kIntegers, int8_t, bfloat16>;
using Sum = std::conditional_t<kIntegers, int32_t, float>;

constexpr int kRows = __AIE_ARCH__ == 21 ? 8 : 4;
constexpr int kColumns = __AIE_ARCH__ == 20 && !kIntegers ? 4 : 8;
using Multiplier = aie::mmul<kRows, kSide, kColumns, Factor, Factor>;
constexpr int kRowGroups = kSide / kRows, kColumnGroups = kSide / kColumns;
constexpr bool kSumsInQuarters = kColumnGroups == 2;
constexpr bool kBAlongLines = false;

// npu2 builds a bf16 product from eight element-wise ones, and shuffles both operands for each.
// Two blocks share enough shuffles to keep the multiplier busy, but are then too long for trips to
// overlap. So a trip takes four: side by side if every tile is that wide, and else in two strips.
constexpr bool kElementWise = __AIE_ARCH__ == 21 && !kIntegers;
constexpr int kStripsAtOnce = kElementWise && !GEMM_SQUARE ? 2 : 1;
constexpr int kTripsToOverlap = kElementWise ? 1 : __AIE_ARCH__ == 21 ? 4 : 3;

// Products of parts are made in several passes: npu2's term by term, npu1's in half blocks.
constexpr int kTermsAtOnce = kElementWise ? 1 : parts::kTerms;
constexpr int kStripPanels = kTermsAtOnce > 1 ? 1 : kElementWise && GEMM_SQUARE ? 4 : 2;
constexpr int kGroupsAtOnce = kTermsAtOnce > 1 ? 1 : kRowGroups;
constexpr int kGroupPasses = kRowGroups / kGroupsAtOnce;
constexpr int kPasses = kGroupPasses * parts::kTerms / kTermsAtOnce;

// The lesser parts' products would be lost in a large sum, so they meet each other first: in the
// accumulator if one pass makes them all, and otherwise in a second tile of sums.
constexpr bool kKeepsLesserSums = kTermsAtOnce < parts::kTerms;

constexpr Pass pass_of(unsigned index, int lesser_sums) {
  const int within = index % kGroupPasses * kRows * kSide;
  const parts::Term term = kKeepsLesserSums ? parts::term(index) : parts::Term{0, 0};
  return {term.a * parts::kPlaneBytes + within * int(sizeof(Factor)), term.b * parts::kPlaneBytes,
          within + (term.a + term.b > 0 ? lesser_sums : 0)};
}

// In bytes, from one line to the next.
constexpr int kALineStep = kALayout.line_step * parts::kPlanes * parts::kPlaneBytes;
constexpr int kBLineStep = kBLayout.line_step * parts::kPlanes * parts::kPlaneBytes;

inline const Factor *block_of(const uint8_t *line, Layout layout, int depth, int plane) {
  return reinterpret_cast<const Factor *>(line) +
         (depth * layout.depth_step * parts::kPlanes + plane) * kBlock;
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
using Strip = aie::vector<Sum, kSize>[kStripPanels * kGroups];

GEMM_INLINE void add_strip(const uint8_t *a, const uint8_t *b, const Sum *from, Strip &strip) {
  constexpr bool kStartsFromZero = kTermsAtOnce > 1;
  Multiplier sums[kStripPanels * kGroups];
  GEMM_UNROLL
  for (int i = 0; i < kStripPanels * kGroups; ++i) {
    sums[i] = kStartsFromZero ? Multiplier() : Multiplier(aie::load_v<kSize>(from + i * kSize));
  }
  GEMM_UNROLL
  for (int product = 0; product < kTermsAtOnce * kSliceBlocks; ++product) {
    const parts::Term term = parts::term(parts::kTerms - kTermsAtOnce + product / kSliceBlocks);
    const int depth = product % kSliceBlocks;
    GEMM_UNROLL
    for (int i = 0; i < kStripPanels * kGroups; ++i) {
      const Factor *rows = block_of(a, kALayout, depth, term.a);
      const Factor *columns = block_of(b + i / kGroups * kBLineStep, kBLayout, depth, term.b);
      const int row_group = i % kGroups / kColumnGroups;
      sums[i].mac(aie::load_v<Multiplier::size_A>(rows + row_group * Multiplier::size_A),
                  column_group(columns, i % kColumnGroups));
    }
  }
  GEMM_UNROLL
  for (int i = 0; i < kStripPanels * kGroups; ++i) {
    strip[i] = sums[i].to_vector<Sum>();
    if constexpr (kStartsFromZero) {
      strip[i] = aie::add(aie::load_v<kSize>(from + i * kSize), strip[i]);
    }
  }
}

}  // namespace gemm::products
