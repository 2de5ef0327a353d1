// Input objects collect in a staging buffer. Their rows are padded and converted into a tile, which
// keeps the rows that the next tile shares. The first link object is the job's header. Each later
// one is a tile, or what this core's passes made of one.
#pragma once

#include "lane.h"
#include "pool/cursor.h"
#include "pool/formats.h"
#include "pool/passes.h"

namespace pool {

// What is inlined is chosen so that the deepest chain of calls stays within half of the stack.
template <typename Reduction>
class FirstCore {
 public:
  void start(const uint8_t *header) {
    copy_object(memory_, header);
    const Job &job = this->job();
    header_bytes_ = lane::kInBytes;
    inputs_requested_ = staged_from_ = staged_to_ = wanted_from_ = 0;
    has_tables_ = tile_rows_ = kept_bytes_ = planes_in_strip_ = 0;
    cursor_ = {job.first_row, job.total_rows};
    plane_start_ = job.first_plane_start;
    first_index_ = job.first_index;
    tiles_left_ = job.tiles;
    control_ = {.outputs = 1 + job.tiles, .inputs = objects_for(job.at.staging) - 1};
  }

  [[gnu::always_inline]] void take(const uint8_t *input, uint8_t *link) {
    if (!has_tables_) {
      copy_object(memory_ + header_bytes_, input);
      header_bytes_ += lane::kInBytes;
    } else if (staged_to_ < wanted_to_ || !fill_tile(link)) {
      // Rows leave the staging buffer first, to make room. What follows the last tile is dropped.
      stage(input);
    }
  }

  [[gnu::always_inline]] void emit(uint8_t *link) {
    const Job &job = this->job();
    if (has_tables_) {
      fill_tile(link);
      apply_passes<Reduction>(job, {memory_, link}, 0, job.first_core_passes, tile_.out_rows);
      next_tile(link);
    } else {
      copy(link, 0, memory_, 0, job.at.padding_value);
      tile_ = cursor_.tile(job);
      has_tables_ = true;
    }
    request_inputs();
  }

 private:
  using Vector = typename Reduction::Vector;
  static constexpr int kItemBytes = Reduction::kItemBytes;

  const Job &job() const { return *reinterpret_cast<const Job *>(memory_); }
  int position_of(int row) const { return int(plane_start_ + row * job().row_bytes); }
  static int objects_for(unsigned bytes) { return (bytes + lane::kInBytes - 1) / lane::kInBytes; }

  static void copy_object(uint8_t *__restrict target, const uint8_t *__restrict object) {
    LOOP_ROLLED
    for (int offset = 0; offset < lane::kInBytes; offset += kBlock) {
      aie::store_v(target + offset, load_block(object + offset));
    }
  }

  // Asks for the fewest input objects that complete the tile. The last takes all that are left.
  void request_inputs() {
    int total = inputs_requested_;
    if (--tiles_left_ <= 0) {
      total = job().input_objects;
    } else if (tile_.data_end_row > 0 && tile_.data_end_row > tile_.first_row) {
      total = objects_for(position_of(tile_.data_end_row));
    }
    control_.inputs = total - inputs_requested_;
    inputs_requested_ = total;
    plan_load();
  }

  // Notes which rows the tile takes next, and which part of the input they are. Padding is none.
  void plan_load() {
    const int row = tile_.first_row + tile_rows_;
    wanted_to_ = 0;
    if (row < 0) {
      load_end_row_ = least(tile_.end_row, 0);
    } else if (row >= tile_.data_end_row) {
      load_end_row_ = tile_.end_row;
    } else {
      load_end_row_ = least(tile_.data_end_row, row + job().rows_per_load);
      wanted_from_ = position_of(row);
      wanted_to_ = position_of(load_end_row_);
    }
  }

  void stage(const uint8_t *input) {
    uint8_t *staging = memory_ + job().at.staging;
    const int keep_from = least(block_of(wanted_from_), staged_to_);
    if (keep_from > staged_from_) {
      move_down(staging, keep_from - staged_from_, staged_to_ - keep_from);
      staged_from_ = keep_from;
    }
    copy_object(staging + staged_to_ - staged_from_, input);
    staged_to_ += lane::kInBytes;
  }

  // Returns whether the input has sufficed to complete the tile.
  [[gnu::noinline]] bool fill_tile(uint8_t *link) {
    uint8_t *tile = Space{memory_, link}.at(job().at.tile);
    floats::set_modes();
    if (kept_bytes_) Vector::copy(tile, memory_ + job().at.kept, 0, kept_bytes_);
    kept_bytes_ = 0;
    for (int row; (row = tile_.first_row + tile_rows_) < tile_.end_row; plan_load()) {
      if (wanted_to_ > staged_to_) return false;
      append_rows(tile, row, load_end_row_ - row);
    }
    return true;
  }

  // Loops store whole blocks, so they start early, and the bytes before the rows are put back.
  [[gnu::noinline]] void append_rows(uint8_t *tile, int first_row, int rows) {
    const Job &job = this->job();
    const int start = tile_rows_ * job.row_elements * kItemBytes;
    const int lead = unsigned(within_block(start)) / kItemBytes;
    const int elements = lead + rows * job.row_elements;
    uint8_t *first_block = tile + block_of(start);
    const Vector earlier = Vector::load(first_block);

    if (first_row < 0 || first_row >= tile_.data_end_row) {
      for_each_target(first_block, kBlock, blocks_for(elements * kItemBytes),
                      [](uint8_t *block) { Reduction::identity().store(block); });
    } else {
      Address source = job.at.staging + wanted_from_ - staged_from_;
      if (job.padding_segments) source = pad_rows(job, memory_, source, rows);
      const Load load{source - lead * job.source_item_bytes, first_block, elements, lead,
                      first_index_ + first_row * job.indices_per_row};
      if (job.source_format == kPartial) {
        load_partials<Vector>(memory_, load, kItemBytes);
      } else {
        Reduction::load(job, memory_, load);
      }
    }
    const auto before_rows = unaligned::first_bytes(within_block(start));
    const Vector written = Vector::load(first_block);
    Vector::each([&](int i) {
      return aie::select(written.field[i], earlier.field[i], before_rows);
    }).store(first_block);
    tile_rows_ += rows;
  }

  // The rows that two tiles share move to the top, or wait in `kept` for the next link object.
  void next_tile(uint8_t *link) {
    const Job &job = this->job();
    const Tile done = tile_;
    const bool same_plane = cursor_.next_tile(job, done);
    tile_ = cursor_.tile(job);
    tile_rows_ = 0;
    if (!same_plane) return next_plane();
    if (tile_.first_row >= done.data_end_row) return;
    tile_rows_ = done.data_end_row - tile_.first_row;
    const int row_bytes = job.row_elements * kItemBytes;
    const int from = (tile_.first_row - done.first_row) * row_bytes, bytes = tile_rows_ * row_bytes;
    if (job.at.tile & kInLink) {
      return Vector::copy(memory_ + job.at.kept, link, from, kept_bytes_ = bytes);
    }
    for (int field = 0; field < Vector::kFields; ++field) {
      move_down(memory_ + job.at.tile + field * kFieldDistance, from, bytes);
    }
  }

  void next_plane() {
    plane_start_ += job().height * job().row_bytes;
    if (++planes_in_strip_ < job().planes_per_strip) return;
    planes_in_strip_ = 0;
    first_index_ += job().indices_per_strip;
  }

  lane::Control control_;
  int header_bytes_;  // that have arrived
  int has_tables_;    // A bool would be a narrow store.
  int inputs_requested_;
  int tiles_left_;

  // Positions count bytes from the start of the job's input data.
  uint32_t plane_start_;
  int staged_from_, staged_to_;  // what the staging buffer holds
  int wanted_from_, wanted_to_;  // what the next load takes of it
  int load_end_row_;

  Cursor cursor_;
  Tile tile_;
  int tile_rows_;   // that it has so far
  int kept_bytes_;  // that have yet to return to a tile in the link
  int planes_in_strip_;
  uint32_t first_index_;

  alignas(kBlock) uint8_t memory_[lane::kStateBytes - POOL_COUNTER_BYTES];
};

}  // namespace pool
