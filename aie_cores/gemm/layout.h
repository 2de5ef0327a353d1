// Where the blocks of one slice lie. A line is eight rows of A or eight columns of B.
#pragma once

#include "gemm/config.h"

namespace gemm {

struct Layout {
  int line_step, depth_step;  // in blocks
};

// Where one pass over a slice starts.
struct Pass {
  int a_bytes, b_bytes, sums;
};

constexpr Layout kLineByLine{kSliceBlocks, 1};

#if GEMM_SQUARE
// As the mem tiles cut them, with the four dimensions that they have.
constexpr Layout kALayout{1, kMaxRows / kSide};
constexpr Layout kBLayout = GEMM_B_TRANSPOSED ? Layout{1, kMaxColumns / kSide} : kLineByLine;
#else
constexpr Layout kALayout = kLineByLine, kBLayout = kLineByLine;
#endif

}  // namespace gemm
