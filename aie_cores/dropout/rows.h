// Picks rows out of the words that the DMA brings, which may start at any byte and have gaps.
#pragma once

#include "dropout/basics.h"

namespace dropout {

// A position counts bytes of the input. An offset counts bytes of the padded rows, laid end to end.
struct RowCursor {
  uint32_t inner, middle;
  uint32_t row_position, column;
};

inline RowCursor seek(const RowLayout &rows, uint32_t offset) {
  const auto [row, column] = divide(offset, rows.row_bytes + rows.pad_bytes);
  const auto [plane, inner] = divide(row, rows.inner_count);
  const auto [outer, middle] = divide(plane, rows.middle_count);
  const uint32_t position = rows.lead_bytes + inner * rows.inner_stride +
                            middle * rows.middle_stride + outer * rows.outer_stride;
  return {inner, middle, position, column};
}

// The position of the byte at an offset. Padding comes with the last byte of its row.
inline uint32_t position_of(const RowLayout &rows, uint32_t offset) {
  const RowCursor at = seek(rows, offset);
  return at.row_position + lesser(at.column, rows.row_bytes - 1);
}

inline void next_row(const RowLayout &rows, RowCursor &at) {
  at.column = 0;
  at.row_position += rows.inner_stride;
  if (++at.inner < rows.inner_count) return;
  at.inner = 0;
  at.row_position += rows.middle_stride - rows.inner_count * rows.inner_stride;
  if (++at.middle < rows.middle_count) return;
  at.middle = 0;
  at.row_position += rows.outer_stride - rows.middle_count * rows.middle_stride;
}

// Moves a cursor that is in a row's padding on to the next row, and returns how far that is.
inline uint32_t skip_padding(const RowLayout &rows, RowCursor &at) {
  if (at.column < rows.row_bytes) return 0;
  const uint32_t skipped = rows.row_bytes + rows.pad_bytes - at.column;
  next_row(rows, at);
  return skipped;
}

// Copies the rows in an input object to `target`, from `end` on, and returns the new end.
inline uint32_t append_rows(const RowLayout rows, RowCursor &cursor, const uint8_t *input,
                            uint32_t input_position, uint8_t *target, uint32_t end) {
  RowCursor at = cursor;
  for (uint32_t first; (first = at.row_position + at.column - input_position) < lane::kInBytes;) {
    const uint32_t count = lesser(rows.row_bytes - at.column, lane::kInBytes - first);
    append<lane::kInBytes>(target, end, input, first, count);
    end += count;
    at.column += count;
    if (at.column < rows.row_bytes) break;
    end += rows.pad_bytes;
    next_row(rows, at);
  }
  cursor = at;
  return end;
}

}  // namespace dropout
