// The square variant's steps. Each object is one slice of a tile of fixed size, cut out of long rows
// by a mem tile, and is used where it lands. A's come down the column and B's along the row.
//
// The last chunk of K, like a tile at an edge, is moved back until it lies inside the matrix.
#pragma once

#include "gemm/tile.h"

namespace gemm {

class Steps {
 public:
  static constexpr int kColumnStep = 32;

  void start_job(const Tile &) {}
  void start_tile() { step_ = 0; }
  void start_operand() { step_ = 0; }

  // An operand comes as a tile for each core in turn, or as one tile with a row for each.
  static int operand_steps(const Job &job, Operand operand) {
    int tiles = 1;
    if (operand.broadcast == Broadcast::none) {
      while (tiles < kCoresPerColumn && job.columns[tiles] > 0) ++tiles;
    }
    return tiles << slices_log2(operand);
  }

  void plan_product(const Tile &tile, Control &control) {
    control.column_objects = tile.job.a_extent[tile.core] > 0;
    control.row_objects = tile.job.b_extent[tile.core] > 0;
    const int depth = tile.job.depth;
    int place = step_ * kSliceDepth;
    const int chunk_start = place & -kChunk;
    if (chunk_start + kChunk > depth) place += round_up(depth, 4 / kInputBytes) - kChunk - chunk_start;
    span_ = {greater(chunk_start - place, 0), lesser(depth - place, kSliceDepth)};
    if (tile.idle()) span_ = {0, 0};
    ++step_;
  }

  void plan_operand(const Tile &, Operand, Control &control) {
    control.column_objects = 1;
    control.row_objects = 0;
  }

  void take_column(Tile &tile, const uint8_t *object, int operand) {
    const uint8_t *rows = object + (tile.job.skipped_rows - tile.leading_rows) * kSliceBytes;
    if (operand >= 0) {
      if constexpr (kFused) combine(tile, object, rows, operand);
    } else if (span_.first < span_.end) {
      tile.slices.gather<true>(true, rows, kSliceBytes, tile.shape.row_blocks, true);
      tile.slices.finish(true, tile.shape.row_blocks, true, span_);
    }
  }

  void take_row(Tile &tile, const uint8_t *object) {
    if (span_.first >= span_.end) return;
    constexpr bool kTransposed = GEMM_B_TRANSPOSED;
    constexpr int kPitch = kTransposed ? kSliceBytes : kMaxColumns * kInputBytes;
    const uint8_t *first = object + first_column(tile) * (kTransposed ? kPitch : kInputBytes);
    tile.slices.gather<true>(false, first, kPitch, tile.shape.panels, kTransposed);
    tile.slices.finish(false, tile.shape.panels, kTransposed, span_);
  }

  void product_step(Tile &tile) {
    if (span_.first < span_.end) tile.add_slice();
  }

  void operand_step(Tile &, int) { ++step_; }

 private:
  static constexpr int kChunk = GEMM_CHUNK_BYTES / kInputBytes;
  static_assert(kMaxColumns * 2 == 8 * kSliceBytes);

  static int slices_log2(Operand operand) { return operand.element_bytes == 4 ? 4 : 3; }

  static int first_column(const Tile &tile) {
    return tile.job.skipped_columns[tile.core] - tile.leading_columns;
  }

  void combine(Tile &tile, const uint8_t *object, const uint8_t *rows, int index) const {
    const Operand operand = tile.job.operands[index];
    const bool one_row = operand.broadcast == Broadcast::one_row;
    const int panels = operand.element_bytes == 4 ? 1 : 2;
    const int slice = step_ & ((1 << slices_log2(operand)) - 1);
    const int panel = slice * panels - steps_in<kSide>(first_column(tile));
    if (panel < 0 || panel >= tile.shape.panels) return;
    if (!one_row && step_ >> slices_log2(operand) != tile.core) return;

    if (one_row) rows = object + tile.core * kSliceBytes;
    for (int block = 0; block < tile.shape.row_blocks; ++block, rows += blocks::kUnitBytes) {
      if (!one_row || block == 0) {
        post::load_operand<true>(rows, one_row ? 0 : kSliceBytes, panels, operand.element_bytes,
                                 tile.post_scratch);
      }
      tile.combine(index, block, panel, panels);
    }
  }

  int step_;
  Span span_;
};

}  // namespace gemm
