// One slice of A and one of B, made ready for the multiplier.
#pragma once

#include "common/unaligned.h"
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

// For a span that is not whole, and at least two lines.
GEMM_SHARED void clear_outside(Span span, const uint8_t *__restrict from, uint8_t *__restrict to,
                               int lines, Layout layout, bool k_along_rows) {
  constexpr int kVectors = kSliceBlocks * kInputBytes, kRowBytes = kSide * kInputBytes;
  // Bytes are numbered along K, from the start of the span.
  const int place_bytes = k_along_rows ? kInputBytes : kRowBytes;
  const auto numbers = aie::bit_and(uint8_t(k_along_rows ? kRowBytes - 1 : kVectorBytes - 1),
                                    unaligned::load_block(unaligned::kByteNumbers));
  const auto count = uint8_t(greater(span.end - span.first, 0) * place_bytes);
  aie::mask<kVectorBytes> kept[kVectors];
  GEMM_UNROLL
  for (int i = 0; i < kVectors; ++i) {
    const int first = k_along_rows ? i / kInputBytes * kRowBytes : i * kVectorBytes;
    kept[i] = aie::lt(aie::add(numbers, uint8_t(first - span.first * place_bytes)), count);
  }
  repeat_at_least<2>(lines, [&] {
    GEMM_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const int at =
          i / kInputBytes * layout.depth_step * kBlockBytes + i % kInputBytes * kVectorBytes;
      aie::store_v(to + at, aie::select(uint8_t(0), aie::load_v<kVectorBytes>(from + at), kept[i]));
    }
    from += layout.line_step * kBlockBytes;
    to += layout.line_step * kBlockBytes;
  });
}

GEMM_INLINE void clear_outside(Span span, uint8_t *slice, int lines, Layout layout,
                               bool k_along_rows) {
  clear_outside(span, slice, slice, greater(lines, 2), layout, k_along_rows);
}

// Whether the multiplier wants K along the rows of an operand's blocks.
constexpr bool wants_k_along_rows(bool is_a) { return is_a || products::kBAlongLines; }

}  // namespace gemm
