// Each link object gets the rest of the window's passes, which leave a value at every position of
// the tile. The wanted positions are gathered and finished, and the result fills output objects.
#pragma once

#include "lane.h"
#include "pool/cursor.h"
#include "pool/formats.h"
#include "pool/passes.h"

namespace pool {

template <typename Reduction>
class SecondCore {
 public:
  void start(const uint8_t *header) {
    copy(memory_, 0, header, 0, reinterpret_cast<const Job *>(header)->at.padding_value);
    pending_bytes_ = output_bytes_ = requested_bytes_ = 0;
    cursor_ = requested_ = {job().first_row, job().total_rows};
    control_.outputs = job().output_objects;
    request_tiles();
  }

  [[gnu::always_inline]] void take(uint8_t *link, uint8_t *output) {
    const Job &job = this->job();
    flush(output);
    floats::set_modes();
    const Tile tile = cursor_.tile(job);
    if (job.total_bytes) add_to_total(link);
    if (cursor_.tile_in_row == job.tiles_per_row - 1) finish_tile({memory_, link}, tile.out_rows);
    cursor_.next_tile(job, tile);
  }

  void emit(uint8_t *output) {
    flush(output);
    output_bytes_ = 0;
    requested_bytes_ -= lane::kOutBytes;
    request_tiles();
  }

 private:
  using Vector = typename Reduction::Vector;

  const Job &job() const { return *reinterpret_cast<const Job *>(memory_); }

  // Asks for the fewest that complete the next output object. With no more than those, whatever is
  // pending when a tile arrives fits the object.
  [[gnu::noinline]] void request_tiles() {
    const Job &job = this->job();
    int tiles = 0;
    while (requested_bytes_ < lane::kOutBytes && requested_.rows_left > 0) {
      const int rows = requested_.tile(job).out_rows;
      requested_bytes_ += rows * job.out_row_elements * job.target_item_bytes;
      requested_.skip_rows(job, rows);
      tiles += job.tiles_per_row;
    }
    control_.inputs = tiles;
  }

  void flush(uint8_t *output) {
    if (const int bytes = least(pending_bytes_, lane::kOutBytes - output_bytes_)) {
      copy(output, output_bytes_, memory_, pending_, bytes);
      output_bytes_ += bytes;
      pending_ += bytes;
      pending_bytes_ -= bytes;
    }
  }

  // For a window that is taller than a tile.
  void add_to_total(const uint8_t *more) {
    const Job &job = this->job();
    uint8_t *total = memory_ + job.at.total;
    if (cursor_.tile_in_row == 0) return Vector::copy(total, more, 0, job.total_bytes);
    const uint8_t *so_far = total;
    const int to_lost = job.at.lost - job.at.total;
    const bool none_lost = cursor_.tile_in_row == 1;
    for_each_target(total, kBlock, blocks_for(job.total_bytes), [&](uint8_t *to) {
      if constexpr (requires { &Reduction::add_compensated; }) {
        Reduction::add_compensated(to, so_far, to_lost, more, none_lost);
      } else {
        Reduction::combine(Vector::load(so_far), Vector::load(more)).store(to);
      }
      so_far += kBlock;
      more += kBlock;
    });
  }

  [[gnu::always_inline]] void finish_tile(Space space, int rows) {
    const Job &job = this->job();
    apply_passes<Reduction>(job, space, job.first_core_passes, job.passes, rows);
    const int elements = rows * job.out_row_elements;
    if (job.gather_segments) {
      for (int field = 0; field < Vector::kFields; ++field) gather_results(job, space, field, rows);
    } else if (job.at.windows == kInLink) {
      Vector::copy(memory_ + job.at.results, space.link, 0, elements * Reduction::kItemBytes);
    }
    pending_ = job.target_format == kPartial
                   ? store_partials<Vector>(job, memory_, elements)
                   : Reduction::finish(job, memory_, cursor_.divisor(job), elements);
    pending_bytes_ = elements * job.target_item_bytes;
  }

  lane::Control control_;
  Cursor cursor_;
  Address pending_;  // finished bytes that have yet to reach an output object
  int pending_bytes_;
  int output_bytes_;

  // This cursor runs ahead, past the tiles that have been asked for.
  Cursor requested_;
  int requested_bytes_;

  alignas(kBlock) uint8_t memory_[lane::kSecondStateBytes - POOL_COUNTER_BYTES];
};

}  // namespace pool
