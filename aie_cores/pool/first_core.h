// Input objects collect in a staging buffer. Their rows are padded and converted into a tile, which
// keeps the rows that the next tile shares. Each link object is a tile, or what this core's passes
// made of one.
#pragma once

#include "common/floats.h"
#include "lane.h"
#include "pool/filters.h"
#include "pool/formats.h"
#include "pool/pieces.h"
#include "pool/walk.h"

namespace pool {

template <typename Reduction>
class FirstCore {
 public:
  void start(const uint8_t *header) {
    copy_object(memory_, header);
    table_objects_taken_ = inputs_requested_ = staged_from_ = staged_to_ = wanted_from_ = 0;
    tile_rows_ = kept_bytes_ = 0;
    has_tables_ = false;
    walk_ = Walk::start(job());
    control_.outputs = 1 + job().tiles;
    control_.inputs = job().table_objects;
    tiles_left_ = job().tiles;
  }

  void take(const uint8_t *input, uint8_t *link) {
    if (!has_tables_) {
      copy_object(memory_ + ++table_objects_taken_ * lane::kInBytes, input);
      return;
    }
    // Rows leave the staging buffer first, to make room. What follows the last tile is dropped.
    if (staged_to_ < next_load_end_ || !fill_tile(link)) stage(input);
  }

  void emit(uint8_t *link) {
    if (has_tables_) {
      fill_tile(link);
      apply_passes(link);
      pass_tile(link);
    } else {
      copy(link, 0, memory_, 0, job().second_table_bytes);
      store_identity<Reduction>(memory_ + job().identity[0]);
      tile_ = walk_.tile(job(), runs());
      has_tables_ = true;
    }
    request_inputs();
  }

 private:
  using Vector = typename Reduction::Vector;
  static constexpr int kItemBytes = Reduction::kItemBytes;

  const Job &job() const { return *table_at<Job>(memory_, 0); }
  const Run *runs() const { return table_at<Run>(memory_, job().runs); }

  static void copy_object(uint8_t *__restrict target, const uint8_t *__restrict object) {
    for (int offset = 0; offset < lane::kInBytes; offset += kBlock) {
      aie::store_v(target + offset, load_block(object + offset));
    }
  }

  // The fewest input objects that complete the tile. The last one takes all that are left.
  void request_inputs() {
    int total = inputs_requested_;
    const int end_row = least(tile_.end_row, job().height);
    if (--tiles_left_ <= 0) {
      total = job().input_objects;
    } else if (end_row > 0 && end_row > tile_.first_row) {
      total = unsigned(walk_.position_of(job(), end_row) + lane::kInBytes - 1) / lane::kInBytes;
    }
    control_.inputs = total - inputs_requested_;
    inputs_requested_ = total;
    plan_load();
  }

  // Notes which part of the input the tile wants next. Padding wants none.
  void plan_load() {
    const Job &job = this->job();
    const int row = tile_.first_row + tile_rows_;
    next_load_end_ = 0;
    if (row < 0) {
      load_end_row_ = least(tile_.end_row, 0);
    } else if (row >= least(job.height, tile_.end_row)) {
      load_end_row_ = tile_.end_row;
    } else {
      load_end_row_ = least(least(tile_.end_row, job.height), row + job.rows_per_load);
      wanted_from_ = walk_.position_of(job, row);
      next_load_end_ = walk_.position_of(job, load_end_row_);
    }
  }

  void stage(const uint8_t *input) {
    const Address staging = job().staging;
    const int keep_from = least(block_of(wanted_from_), staged_to_);
    if (keep_from > staged_from_) {
      move_down(memory_ + staging, keep_from - staged_from_, staged_to_ - keep_from);
      staged_from_ = keep_from;
    }
    copy_object(memory_ + staging + staged_to_ - staged_from_, input);
    staged_to_ += lane::kInBytes;
  }

  // Returns whether the input has sufficed to complete the tile.
  [[gnu::noinline]] bool fill_tile(uint8_t *link) {
    const Job &job = this->job();
    uint8_t *tile = Space{memory_, link}.at(job.tile);
    floats::set_modes();
    for (int plane = 0; kept_bytes_ && plane < Vector::kPlanes; ++plane) {
      copy(tile, plane * kPlaneDistance, memory_, job.kept + plane * kPlaneDistance, kept_bytes_);
    }
    kept_bytes_ = 0;
    for (int row; (row = tile_.first_row + tile_rows_) < tile_.end_row; plan_load()) {
      if (next_load_end_ > staged_to_) return false;
      append_rows(tile, row, load_end_row_ - row);
    }
    return true;
  }

  void append_rows(uint8_t *tile, int first_row, int rows) {
    const Job &job = this->job();
    const int start = tile_rows_ * job.row_elements * kItemBytes;
    const int lead = unsigned(within_block(start)) / kItemBytes;
    const int elements = lead + rows * job.row_elements;
    uint8_t *first_block = tile + block_of(start);
    const Vector earlier = Vector::load(first_block);

    if (first_row < 0 || first_row >= job.height) {
      for_each_target(first_block, kBlock, blocks_for(elements * kItemBytes),
                      [](uint8_t *block) { Reduction::identity().store(block); });
    } else {
      Address source = job.staging + wanted_from_ - staged_from_;
      if (job.padding.per_row) {
        pad_rows(job, memory_, source, rows);
        source = job.padded;
      }
      const Load load{source - lead * job.source_item_bytes, first_block, elements, lead,
                      first_row};
      if (job.source_format == kPartial) {
        load_partials<Vector>(memory_, load, kItemBytes);
      } else {
        Reduction::load(job, memory_, load);
      }
    }
    const auto kept = unaligned::first_bytes(within_block(start));
    const Vector written = Vector::load(first_block);
    Vector::each([&](int i) {
      return aie::select(written.plane[i], earlier.plane[i], kept);
    }).store(first_block);
    tile_rows_ += rows;
  }

  void apply_passes(uint8_t *link) {
    const Job &job = this->job();
    const Pass *passes = table_at<Pass>(memory_, job.passes);
    for (int number = 0; number < job.first_core_passes; ++number) {
      Pass pass = passes[number];
      if (walk_.band > 0 && walk_.in_last_band(job)) pass.taps = job.last_band_taps;
      apply_pass<Reduction>(job, {memory_, link}, job.identity[0], pass, tile_.out_rows);
    }
  }

  // Goes on to the next tile, with the rows that it shares.
  void pass_tile(uint8_t *link) {
    const Job &job = this->job();
    const Tile done = tile_;
    const bool same_plane = walk_.pass(job, runs(), done);
    tile_ = walk_.tile(job, runs());
    tile_rows_ = same_plane && tile_.first_row < done.end_row ? done.end_row - tile_.first_row : 0;
    if (tile_rows_ == 0) return;
    const int row_bytes = job.row_elements * kItemBytes;
    const int from = (tile_.first_row - done.first_row) * row_bytes, bytes = tile_rows_ * row_bytes;
    for (int plane = 0; plane < Vector::kPlanes; ++plane) {
      const int offset = plane * kPlaneDistance;
      if (job.tile & kInLink) {
        copy(memory_, job.kept + offset, link, from + offset, kept_bytes_ = bytes);
      } else {
        move_down(memory_ + job.tile + offset, from, bytes);
      }
    }
  }

  lane::Control control_;
  int has_tables_;  // a bool would be a narrow store
  int table_objects_taken_;
  int inputs_requested_;
  int tiles_left_;

  // Positions count bytes from the start of the job's input data.
  int staged_from_;  // the position of the staging buffer's first byte
  int staged_to_;
  int wanted_from_;
  int next_load_end_;
  int load_end_row_;

  Walk walk_;
  Tile tile_;
  int tile_rows_;
  int kept_bytes_;  // that have yet to return to a tile in the link

  alignas(kBlock) uint8_t memory_[lane::kStateBytes - POOL_COUNTER_BYTES];
};

}  // namespace pool
