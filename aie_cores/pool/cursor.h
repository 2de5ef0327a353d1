// The order in which a job's tiles come: down each plane, and from one plane to the next.
#pragma once

#include "pool/job.h"
#include "pool/vectors.h"

namespace pool {

// Input rows count from the top of the image. Those below 0 and from `data_end_row` on are padding.
struct Tile {
  int first_row;
  int data_end_row;
  int end_row;
  int out_rows;
};

struct Cursor {
  int row;  // of the output
  int rows_left;
  int divisor_index = 0;
  int tile_in_row = 0;

  const RowDivisor &divisor(const Job &job) const {
    return table_at<RowDivisor>(job, sizeof(Job))[divisor_index];
  }

  Tile tile(const Job &job) const {
    const int rows = least(least(job.rows_per_tile, rows_left), divisor(job).end_row - row);
    const int first_window = row * job.stride - job.top;
    const int last_window = first_window + (rows - 1) * job.stride;
    const int done = tile_in_row * job.span, end = last_window + done + job.span;
    const int data_end = least(least(end, last_window + job.window_rows), job.height);
    return {first_window + done, data_end, end, rows};
  }

  // Both return whether the plane goes on.
  bool next_tile(const Job &job, const Tile &done) {
    if (++tile_in_row < job.tiles_per_row) return true;
    tile_in_row = 0;
    return skip_rows(job, done.out_rows);
  }

  bool skip_rows(const Job &job, int rows) {
    row += rows;
    rows_left -= rows;
    if (row == divisor(job).end_row && ++divisor_index == job.row_divisors) divisor_index = 0;
    if (row == job.plane_rows) row = 0;
    return row > 0 && rows_left > 0;
  }
};

}  // namespace pool
