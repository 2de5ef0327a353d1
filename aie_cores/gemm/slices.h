// One slice of A and one of B, made ready for the multiplier.
#pragma once

#include "gemm/blocks.h"
#include "gemm/parts.h"

namespace gemm {

// The places of a slice that count. The others hold whatever came with them.
struct Span {
  int first, end;
};

template <int kExtent>
struct alignas(kVectorBytes) Prepared {
  uint8_t bytes[kExtent / kSide * parts::kPerSlice * parts::kPlaneBytes];
};

struct Slices {
  Prepared<kMaxRows> a;
  Prepared<kMaxColumns> b;
  alignas(kVectorBytes) uint8_t
      gathered[parts::kAsGathered ? kVectorBytes : greater(kMaxRows, kMaxColumns) * kSliceBytes];

  uint8_t *prepared(bool is_a) { return is_a ? a.bytes : b.bytes; }
  // Blocks are gathered here: for each eight rows of A or columns of B, all of the slice.
  uint8_t *gathering(bool is_a) { return parts::kAsGathered ? prepared(is_a) : gathered; }

  template <bool kAligned, typename Rows>
  void gather_along_rows(bool is_a, Rows rows, int extent_blocks) {
    blocks::gather<kInputBytes, kAligned>(rows, extent_blocks, gathering(is_a),
                                          kBlock * kInputBytes, blocks::kUnitBytes);
  }

  template <bool kAligned>
  void gather(bool is_a, const uint8_t *from, int pitch, int extent_blocks, bool k_along_rows) {
    if (k_along_rows) {
      gather_along_rows<kAligned>(is_a, blocks::EvenRows{from, pitch, kSide * pitch}, extent_blocks);
      return;
    }
    GEMM_KEEP_LOOP
    for (int k = 0; k < kSliceBlocks; ++k) {
      blocks::gather<kInputBytes, kAligned>(
          blocks::EvenRows{from + k * kSide * pitch, pitch, kSliceBytes},
          steps_in<kSliceBlocks>(extent_blocks), gathering(is_a) + k * kBlock * kInputBytes,
          blocks::kUnitBytes, kSliceBlocks * blocks::kUnitBytes);
    }
  }

  GEMM_SHARED void finish(bool is_a, int extent_blocks, bool k_along_rows, Span span) {
    uint8_t *slice = gathering(is_a);
    if (span.first > 0 || span.end < kSliceDepth) {
      GEMM_KEEP_LOOP
      for (int k = 0; k < kSliceDepth; k += kSide) {
        if (span.first <= k && k + kSide <= span.end) continue;
        uint8_t *first = slice + k * kSide * kInputBytes;
        blocks::keep_only(first, first, extent_blocks, span.first - k,
                          span.end - k, k_along_rows);
      }
    }
    const int count = extent_blocks * kSliceBlocks;
    if (k_along_rows != (is_a || kBlockFloat)) blocks::transpose<kInputBytes>(slice, slice, count);
    if constexpr (!parts::kAsGathered) parts::split(slice, count, prepared(is_a));
  }
};

}  // namespace gemm
