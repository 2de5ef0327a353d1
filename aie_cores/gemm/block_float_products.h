// npu2's bfp16 multiplier, which takes both operands with K along their lines.
#pragma once

#include "gemm/layout.h"
#include "gemm/parts.h"

namespace gemm::products {

using Sum = float;

constexpr bool kSumsInQuarters = false;
constexpr bool kBAlongLines = true;
constexpr bool kKeepsLesserSums = false;
constexpr int kPasses = 1;
// Each product of a block waits for the last, so many parts need more blocks side by side.
constexpr int kStripPanels = GEMM_SQUARE && kParts > 1 ? 4 : 2;
constexpr int kStripsAtOnce = 1;
constexpr int kTripsToOverlap = kParts > 1 ? 3 : 6;

constexpr Pass pass_of(int, int) { return {0, 0, 0}; }

// In bytes, from one line to the next.
constexpr int kALineStep = parts::kPerSlice * parts::kPlaneBytes, kBLineStep = kALineStep;

using Planes = aie::block_vector_input_buffer_stream<bfp16ebs8, kBlock>;

struct Line {
  aie::block_vector<bfp16ebs8, kBlock> of[parts::kPerSlice];

  GEMM_INLINE explicit Line(Planes &planes) {
    GEMM_UNROLL
    for (auto &plane : of) plane = planes.pop();
  }
};

constexpr int kSize = kBlock;
using Strip = aie::vector<Sum, kSize>[kStripPanels];

GEMM_INLINE void add_strip(const uint8_t *a, const uint8_t *b, const Sum *from, Strip &strip) {
  Planes a_planes(reinterpret_cast<const bfp16ebs8 *>(a));
  Planes b_planes(reinterpret_cast<const bfp16ebs8 *>(b));
  const Line rows(a_planes);
  GEMM_UNROLL
  for (int panel = 0; panel < kStripPanels; ++panel) {
    const Line columns(b_planes);
    parts::BlockMultiplier sum(aie::load_v<kBlock>(from + panel * kBlock));
    GEMM_UNROLL
    for (int i = 0; i < parts::kTerms * kSliceBlocks; ++i) {
      const parts::Term term = parts::term(i / kSliceBlocks);
      const int planes = i % kSliceBlocks * parts::kPlanes;
      sum.mac(rows.of[planes + term.a], aie::op_transpose(columns.of[planes + term.b]));
    }
    strip[panel] = sum.to_vector<float>();
  }
}

}  // namespace gemm::products
