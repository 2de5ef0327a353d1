// npu2's bfp16 multiplier, which takes both operands with K along their lines.
#pragma once

#include "gemm/parts.h"

namespace gemm::products {

using Sum = float;

constexpr bool kSumsInQuarters = false;
constexpr bool kHoldsA = GEMM_SQUARE;
constexpr bool kMaySwap = false;
constexpr bool kBAlongLines = true;
constexpr bool kKeepsLesserSums = false;
constexpr int kHeldAtOnce = 2;
constexpr int kPasses = 1;
constexpr int kTripsToOverlap = 4;
constexpr bool kPadsTrips = false;

struct Pass {
  int a_bytes, b_bytes, sums;
};

constexpr Pass pass_of(int) { return {0, 0, 0}; }

struct Reader {
  struct Line {
    aie::block_vector<bfp16ebs8, kBlock> of[parts::kPerSlice];
  };

  aie::block_vector_input_buffer_stream<bfp16ebs8, kBlock> planes;

  explicit Reader(const uint8_t *first) : planes(reinterpret_cast<const bfp16ebs8 *>(first)) {}

  GEMM_INLINE void read(Line &line) {
    GEMM_UNROLL
    for (auto &plane : line.of) plane = planes.pop();
  }
};

using AReader = Reader;
using BReader = Reader;

GEMM_INLINE void accumulate(const Reader::Line &held, const Reader::Line &passing, const Sum *from,
                            Sum *to) {
  const Reader::Line &a = kHoldsA ? held : passing, &b = kHoldsA ? passing : held;
  parts::BlockMultiplier sum(aie::load_v<kBlock>(from));
  GEMM_UNROLL
  for (int i = 0; i < parts::kTerms * kSliceBlocks; ++i) {
    const parts::Term term = parts::term(i / kSliceBlocks);
    const int planes = i % kSliceBlocks * parts::kPlanes;
    sum.mac(a.of[planes + term.a], aie::op_transpose(b.of[planes + term.b]));
  }
  aie::store_v(to, sum.to_vector<float>());
}

}  // namespace gemm::products
