// What every variant keeps: the job, and the tile of sums that it is working on.
#pragma once

#include "gemm/job.h"
#include "gemm/multiply.h"
#include "gemm/output.h"
#include "gemm/post.h"
#include "gemm/slices.h"

namespace gemm {

struct Tile {
  Job job;
  // The flexible kernel's column arrives in what the sums leave of this.
  alignas(kVectorBytes) int32_t sums[GEMM_TILE_BYTES / 4];
  // One after the other, in each tile.
  union {
#if GEMM_BLOCK_FLOAT || !GEMM_SQUARE
    Slices slices;
#endif
    post::Scratch post_scratch;
    output::Scratch output_scratch;
  };
  int core;     // from the bottom of the column
  Shape shape;  // empty in an idle core
  // The rows and columns of the sums that come before this core's share of the result.
  int leading_rows, leading_columns;
  int first_row, rows;  // this core's, among the column's
  int room, tiles;      // the words of a tile of sums, and how many such tiles there are
  int slices_left;      // until the sums are next moved into the totals

  bool shares_rows() const { return !GEMM_SQUARE && job.rows_per_core > 0; }

  void set_shape(int row_step, int column_step) {
    first_row = shares_rows() ? lesser(core * job.rows_per_core, job.rows) : 0;
    rows = shares_rows() ? lesser(job.rows_per_core, job.rows - first_row) : job.rows;
    const bool idle = rows == 0 || job.columns[core] == 0;
    leading_rows = GEMM_SQUARE ? job.skipped_rows & (row_step - 1) : 0;
    leading_columns = GEMM_SQUARE ? job.skipped_columns[core] & (column_step - 1) : 0;
    shape.row_blocks = idle ? 0 : steps_in<kSide>(round_up(leading_rows + rows, row_step));
    shape.panels =
        idle ? 0 : steps_in<kSide>(round_up(leading_columns + job.columns[core], column_step));
    room = shape.room();
    tiles = kTilesOfSums + (kHasTotals && job.partial_slices > 0);
  }

  void start_sums() {
    clear(sums, tiles * room);
    slices_left = job.partial_slices;
  }

  GEMM_INLINE void end_slice() {
    if (!kHasTotals || --slices_left != 0) return;
    slices_left = job.partial_slices;
    move_tiles(sums, kTilesOfSums, sums + kTilesOfSums * room, room);
  }

  // Leaves one tile of sums, with each block in row order, once the last slice is in.
  void finish_sums() {
    if (products::kKeepsLesserSums || tiles > 1) move_tiles(sums + room, tiles - 1, sums, room);
    if constexpr (products::kSumsInQuarters) blocks::join_quarters(sums, sums, shape.sums());
  }

  bool idle() const { return shape.panels == 0; }

  // Combines the operand in the scratch with some blocks that follow each other.
  void combine(int operand, int row_block, int panel, int panels) {
    post::run(job, 2 * operand + 1, sums + (row_block * shape.panels + panel) * kBlock,
              panels * kBlock, post_scratch);
  }

  // Of the sums, once they are rows of the result.
  int pitch() const {
    return round_up((leading_columns + job.columns[core]) * job.out_element_bytes, kSliceBytes);
  }

  output::Share share() const {
    int bytes_above = 0;
    if (shares_rows()) {
      bytes_above = (job.rows - first_row - rows) * row_bytes(core);
    } else {
      GEMM_KEEP_LOOP
      for (int above = core + 1; above & (kChainCores - 1); ++above) {
        bytes_above += rows * row_bytes(above);
      }
    }
    return {leading_rows * pitch() + leading_columns * job.out_element_bytes, rows, row_bytes(core),
            pitch(), bytes_above};
  }

 private:
  int row_bytes(int of_core) const {
    return round_up(job.columns[of_core] * job.out_element_bytes, 4);
  }
};

}  // namespace gemm
