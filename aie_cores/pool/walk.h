// The order in which a job's tiles come.
#pragma once

#include "pool/job.h"
#include "pool/vectors.h"

namespace pool {

// Input rows count from the top of the image, so padding has rows below 0 and from `height` on.
struct Tile {
  int first_row;
  int end_row;
  int out_rows;
};

struct Walk {
  uint32_t plane_start;  // in the input stream
  int row;
  int rows_left;
  int run;
  int band;

  static Walk start(const Job &job) {
    return {job.first_plane_start, job.first_row, job.total_rows, job.first_run, 0};
  }

  bool in_last_band(const Job &job) const { return band == job.bands - 1; }
  int position_of(const Job &job, int input_row) const {
    return int(plane_start + input_row * job.row_bytes);
  }

  Tile tile(const Job &job, const Run *runs) const {
    const int rows = least(least(job.rows_per_tile, rows_left), runs[run].end_row - row);
    const int first = row * job.stride - job.top + band * job.span;
    return {first, first + (rows - 1) * job.stride + job.span, rows};
  }

  // Returns whether the next tile is in the same plane.
  bool pass(const Job &job, const Run *runs, const Tile &done) {
    if (++band < job.bands) return true;
    band = 0;
    return pass_rows(job, runs, done.out_rows);
  }

  bool pass_rows(const Job &job, const Run *runs, int rows) {
    row += rows;
    rows_left -= rows;
    if (row == runs[run].end_row) ++run;
    if (row < job.plane_rows) return rows_left > 0;
    row = run = 0;
    plane_start += job.plane_bytes;
    return false;
  }
};

}  // namespace pool
