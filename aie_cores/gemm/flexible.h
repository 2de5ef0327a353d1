// The steps of the tall and skinny variants and of convolution. Tiles have any size, and exactly
// their words are sent.
//
// A step takes one chunk of K. In a convolution it takes one tap of one chunk of the channels, and
// the patch of A stays for all the taps.
#pragma once

#include "gemm/inbox.h"
#include "gemm/taps.h"
#include "gemm/tile.h"

namespace gemm {

class Steps {
 public:
  static constexpr int kRowStep = kSide, kColumnStep = 16;

  void start_job(const Tile &tile) {
    column_ = row_ = {0, 0};
    store_words(column_bytes_ + kZeros, aie::zeros<int32_t, kLanes>());
    store_words(column_bytes_ + kZeros + kVectorBytes, aie::zeros<int32_t, kLanes>());
    const Job &job = tile.job;
    if (job.window.tile_width > 0) taps_.start_job(job.window, round_up(job.rows, kSide));
    columns_below_ = all_columns_ = 0;
    for (int core = 0; core < kCoresPerColumn; ++core) {
      if (core == tile.core) columns_below_ = all_columns_;
      all_columns_ += job.columns[core];
    }
  }

  void start_tile() { done_ = down_ = across_ = 0; }
  void start_operand() { row_block_ = 0; }

  // A whole operand comes eight rows at a time, for all the column's cores together.
  static int operand_steps(const Job &job, Operand operand) {
    return operand.broadcast == Broadcast::none ? steps_in<kSide>(job.rows) : 1;
  }

  void plan_product(const Tile &tile, Control &control) {
    const Job &job = tile.job;
    chunk_ = lesser(job.chunk, job.depth - done_);
    a_ = piece(job.a_extent[tile.core], !job.a_transposed);
    b_ = piece(job.b_extent[tile.core], job.b_transposed);
    const Piece &by_column = job.b_by_column ? b_ : a_, &by_row = job.b_by_column ? a_ : b_;
    // The patch that is already here must not move.
    const bool first_tap = down_ == 0 && across_ == 0;
    control.column_objects =
        first_tap ? column_.missing_objects(column_bytes_, by_column.bytes) : 0;
    control.row_objects = row_.missing_objects(row_bytes_, by_row.bytes);
  }

  void plan_operand(const Tile &tile, Operand operand, Control &control) {
    const int rows = tile.job.rows, pitch = round_up(all_columns_ * operand.element_bytes, 4);
    if (operand.broadcast == Broadcast::one_column) operand_ = {0, 4 * rows};
    else if (operand.broadcast == Broadcast::one_row) operand_ = {0, pitch};
    else operand_ = {pitch, pitch * lesser(kSide, rows - row_block_ * kSide)};
    control.column_objects = column_.missing_objects(column_bytes_, operand_.bytes);
    control.row_objects = 0;
  }

  void take_column(Tile &, const uint8_t *object, int) { column_.append(column_bytes_, object); }
  void take_row(Tile &, const uint8_t *object) { row_.append(row_bytes_, object); }

  void product_step(Tile &tile) {
    const Job &job = tile.job;
    if (!tile.idle()) add_chunk(tile);
    (job.b_by_column ? column_ : row_).head += b_.bytes;
    if (++across_ < job.window.taps_across) return;
    across_ = 0;
    if (++down_ < job.window.taps_down) return;
    down_ = 0;
    (job.b_by_column ? row_ : column_).head += a_.bytes;
    done_ += chunk_;
  }

  void operand_step(Tile &tile, int index) {
    const Operand operand = tile.job.operands[index];
    const bool whole = operand.broadcast == Broadcast::none;
    const bool one_column = operand.broadcast == Broadcast::one_column;
    const int panels = tile.shape.panels;
    const int end = lesser(whole ? row_block_ + 1 : kMaxRows, tile.shape.row_blocks);
    const uint8_t *from = column_bytes_ + column_.head;
    for (int block = row_block_; block < end; ++block) {
      if (one_column) {
        load_column(from + block * kSliceBytes, panels, tile.post_scratch);
      } else if (block == row_block_) {
        post::load_operand(from + columns_below_ * operand.element_bytes, operand_.pitch, panels,
                           operand.element_bytes, tile.post_scratch);
      }
      tile.combine(index, block, 0, panels);
    }
    column_.head += operand_.bytes;
    ++row_block_;
  }

 private:
  // What one step takes of a matrix.
  struct Piece {
    int pitch, bytes;
  };

  static constexpr int kZeros = Inbox::room_for(GEMM_COLUMN_STEP_BYTES);

  Piece piece(int extent, bool k_along_rows) const {
    const int pitch = round_up((k_along_rows ? chunk_ : extent) * kInputBytes, 4);
    return {pitch, pitch * (k_along_rows ? extent : chunk_)};
  }

  // Where a step finds an operand.
  struct Source {
    const uint8_t *first;
    int pitch;
    bool k_along_rows;
  };

  void add_chunk(Tile &tile) {
    const Job &job = tile.job;
    const Shape shape = tile.shape;
    const uint8_t *by_column = column_bytes_ + column_.head, *by_row = row_bytes_ + row_.head;
    const Source a{job.b_by_column ? by_row : by_column, a_.pitch, !job.a_transposed};
    Source b{by_row, b_.pitch, job.b_transposed != 0};
    if (job.b_by_column)
      b.first = by_column + columns_below_ * (b.k_along_rows ? b.pitch : kInputBytes);
    const bool has_taps = job.window.tile_width > 0;
    const int chunk = chunk_;

    Slices &slices = tile.slices;
    uint8_t *a_blocks = parts::kAsGathered ? slices.a.bytes : slices.gathered;
    uint8_t *b_blocks = parts::kAsGathered ? slices.b.bytes : slices.gathered;
    GEMM_KEEP_LOOP
    for (int k = 0; k < chunk; k += kSliceDepth) {
      const Span span{0, lesser(chunk - k, kSliceDepth)};
      if (has_taps) gather_tap(job.window, k, shape.row_blocks, a_blocks);
      else gather(a, k, shape.row_blocks, a_blocks);
      prepare(a_blocks, shape.row_blocks, span, a.k_along_rows, wants_k_along_rows(true, shape),
              slices.a.bytes);
      gather(b, k, shape.panels, b_blocks);
      prepare(b_blocks, shape.panels, span, b.k_along_rows, wants_k_along_rows(false, shape),
              slices.b.bytes);
      multiply(slices.a.bytes, slices.b.bytes, tile.sums, shape);
    }
  }

  GEMM_INLINE static void prepare(uint8_t *slice, int lines, Span span, bool k_along_rows,
                                  bool wanted, uint8_t *planes) {
    if (!span.whole()) clear_outside(span, slice, lines, kLineByLine, k_along_rows);
    if (k_along_rows != wanted) blocks::transpose<kInputBytes>(slice, slice, lines * kSliceBlocks);
    if constexpr (!parts::kAsGathered) parts::split<kSliceBlocks, 1>(slice, lines, planes);
  }

  GEMM_INLINE static void gather(Source source, int k, int lines, uint8_t *to) {
    const int pitch = source.pitch;
    const uint8_t *from = source.first + k * (source.k_along_rows ? kInputBytes : pitch);
    const bool aligned = ((uintptr_t(from) | pitch) & (kSliceBytes - 1)) == 0;
    const auto units = [=](blocks::EvenRows rows, int count, uint8_t *first, int block_step,
                           int unit_step) {
      if (aligned) blocks::gather<kInputBytes, true>(rows, count, first, block_step, unit_step);
      else blocks::gather<kInputBytes, false>(rows, count, first, block_step, unit_step);
    };
    if (source.k_along_rows) {
      units({from, pitch, kSide * pitch}, lines, to, kBlockBytes, blocks::kUnitBytes);
      return;
    }
    GEMM_KEEP_LOOP
    for (int left = kSliceBlocks; left > 0; --left, from += kSide * pitch, to += kBlockBytes) {
      units({from, pitch, kSliceBytes}, steps_in<kSliceBlocks>(lines), to, blocks::kUnitBytes,
            kSliceBlocks * blocks::kUnitBytes);
    }
  }

  GEMM_INLINE void gather_tap(const Window &window, int k, int lines, uint8_t *to) {
    const int patch = column_.head + k * kInputBytes, units = greater(lines, 4);
    const blocks::ListedRows rows{
        column_bytes_,
        taps_.offsets(window, down_, across_, lines * kSide, patch, a_.pitch, kZeros)};
    if (((patch | a_.pitch) & (kSliceBytes - 1)) == 0) {
      blocks::gather<kInputBytes, true>(rows, units, to, kBlockBytes, blocks::kUnitBytes);
    } else {
      blocks::gather<kInputBytes, false>(rows, units, to, kBlockBytes, blocks::kUnitBytes);
    }
  }

  // Eight f32 values, each spread along its row.
  static void load_column(const uint8_t *from, int panels, post::Scratch &scratch) {
    auto *operand = reinterpret_cast<uint8_t *>(scratch.operand);
    blocks::gather<4, false>(blocks::EvenRows{from, 0, 0}, panels, operand, blocks::kUnitBytes,
                             blocks::kUnitBytes);
    blocks::transpose<4>(operand, operand, panels);
  }

  // The column's inbox, then the zeros that stand for a convolution's padding.
  alignas(kVectorBytes) uint8_t column_bytes_[kZeros + 2 * kVectorBytes];
  alignas(kVectorBytes) uint8_t row_bytes_[Inbox::room_for(GEMM_ROW_STEP_BYTES)];
  Taps taps_;
  Inbox column_, row_;
  Piece a_, b_, operand_;
  int columns_below_, all_columns_;
  int done_, chunk_;  // along K
  int down_, across_;
  int row_block_;
};

}  // namespace gemm
