// npu2's bfp16 multiplier, which takes both operands with K along the rows of their blocks.
#pragma once

#include "gemm/convert.h"

namespace gemm::products {

using Sum = float;

constexpr bool kSumsInQuarters = false;
constexpr int kPasses = 1;
constexpr int kStripsAtOnce = 1;
constexpr int kTripsToOverlap = 12 / kStripBlocks;

constexpr Pass pass_of(int, int) { return {0, 0, 0}; }

using Planes = aie::block_vector_input_buffer_stream<bfp16ebs8, kBlock>;

struct Panel {
  aie::block_vector<bfp16ebs8, kBlock> of[kPanelBlocks * convert::kPlanes];

  GEMM_INLINE explicit Panel(Planes &planes) {
    GEMM_UNROLL
    for (auto &plane : of) plane = planes.pop();
  }
};

constexpr int kSize = kBlock;
using Strip = aie::vector<Sum, kSize>[kStripBlocks];

GEMM_INLINE void add_strip(const uint8_t *a, const uint8_t *b, const Sum *from, Strip &strip) {
  Planes a_planes(reinterpret_cast<const bfp16ebs8 *>(a));
  Planes b_planes(reinterpret_cast<const bfp16ebs8 *>(b));
  const Panel rows(a_planes);
  GEMM_UNROLL
  for (int block = 0; block < kStripBlocks; ++block) {
    const Panel columns(b_planes);
    convert::BlockMultiplier sum(aie::load_v<kBlock>(from + block * kBlock));
    GEMM_UNROLL
    for (int i = 0; i < convert::kTerms * kPanelBlocks; ++i) {
      const convert::Term term = convert::term(i / kPanelBlocks);
      const int planes = i % kPanelBlocks * convert::kPlanes;
      sum.mac(rows.of[planes + term.a], aie::op_transpose(columns.of[planes + term.b]));
    }
    strip[block] = sum.to_vector<float>();
  }
}

}  // namespace gemm::products
