// One slice of A and one of B, made ready for the multiplier.
#pragma once

#include "gemm/blocks.h"
#include "gemm/layout.h"
#include "gemm/multiply.h"
#include "gemm/parts.h"

namespace gemm {

// The places of a slice that count. The others hold whatever came with them.
struct Span {
  int first, end;

  bool whole() const { return first == 0 && end == kSliceDepth; }
};

// B follows A, so a tile may be tall or wide. Each takes whole groups of four lines.
struct alignas(kVectorBytes) Slices {
  static constexpr int kLineBytes = parts::kPerSlice * parts::kPlaneBytes;

  uint8_t a[GEMM_MAX_LINES * kLineBytes];
#if !GEMM_SQUARE
  static constexpr int kGatheredBytes = parts::kAsGathered ? kVectorBytes : kMaxRows * kSliceBytes;
  alignas(kVectorBytes) uint8_t gathered[kGatheredBytes];
#endif

  uint8_t *b(Shape shape) { return a + round_up(shape.row_blocks, 4) * kLineBytes; }
};

constexpr int kBlockBytes = kBlock * kInputBytes;

GEMM_SHARED void clear_outside(Span span, uint8_t *slice, int lines, Layout layout,
                               bool k_along_rows) {
  GEMM_KEEP_LOOP
  for (int k = 0; k < kSliceDepth; k += kSide, slice += layout.depth_step * kBlockBytes) {
    if (span.first <= k && k + kSide <= span.end) continue;
    blocks::keep_only(slice, slice, lines, layout.line_step, span.first - k, span.end - k,
                      k_along_rows);
  }
}

// Whether the multiplier wants K along the rows of an operand's blocks.
constexpr bool wants_k_along_rows(bool is_a) { return is_a || products::kBAlongLines; }

}  // namespace gemm
