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
  alignas(kVectorBytes) int32_t sums[kTilesOfSums * kMaxSums];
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

  void set_shape(int row_step, int column_step) {
    const bool idle = job.rows == 0 || job.columns[core] == 0;
    leading_rows = job.skipped_rows & (row_step - 1);
    leading_columns = job.skipped_columns[core] & (column_step - 1);
    shape.row_blocks = idle ? 0 : steps_in<kSide>(round_up(leading_rows + job.rows, row_step));
    shape.panels =
        idle ? 0 : steps_in<kSide>(round_up(leading_columns + job.columns[core], column_step));
  }

  bool idle() const { return shape.panels == 0; }

  // Combines the operand in the scratch with some blocks of one row.
  void combine(int operand, int row_block, int panel, int panels) {
    post::run(job, 2 * operand + 1, sums + (row_block * shape.panels + panel) * kBlock,
              panels * kBlock, post_scratch);
  }

  output::Share share() const {
    const int pitch = output::pitch_of(job, shape);
    return {leading_rows * pitch + leading_columns * job.out_element_bytes,
            output::Sender::row_bytes(job, core), pitch};
  }
};

}  // namespace gemm
