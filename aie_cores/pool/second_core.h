// Each link object gets the rest of the window's passes, which leave a value at every position of
// the tile. The wanted positions are picked out and finished, and the result fills output objects.
#pragma once

#include "common/floats.h"
#include "lane.h"
#include "pool/filters.h"
#include "pool/formats.h"
#include "pool/pieces.h"
#include "pool/walk.h"

namespace pool {

template <typename Reduction>
class SecondCore {
 public:
  void start(const uint8_t *header) {
    copy(memory_, 0, header, 0, table_at<Job>(header, 0)->second_table_bytes);
    store_identity<Reduction>(memory_ + job().identity[1]);
    pending_bytes_ = output_bytes_ = scouted_bytes_ = 0;
    walk_ = scout_ = Walk::start(job());
    control_.outputs = job().output_objects;
    request_tiles();
  }

  void take(uint8_t *link, uint8_t *output) {
    flush(output);
    floats::set_modes();
    const Tile tile = walk_.tile(job(), runs());
    if (job().band_bytes) add_band(link);
    if (walk_.in_last_band(job())) finish_tile({memory_, link}, tile.out_rows);
    walk_.pass(job(), runs(), tile);
  }

  void emit(uint8_t *output) {
    flush(output);
    output_bytes_ = 0;
    scouted_bytes_ -= lane::kOutBytes;
    request_tiles();
  }

 private:
  using Vector = typename Reduction::Vector;

  const Job &job() const { return *table_at<Job>(memory_, 0); }
  const Run *runs() const { return table_at<Run>(memory_, job().runs); }

  // The fewest that complete the next output object. With no more than those, whatever is pending
  // when a tile arrives fits the object.
  [[gnu::noinline]] void request_tiles() {
    const Job &job = this->job();
    int tiles = 0;
    for (; scouted_bytes_ < lane::kOutBytes && scout_.rows_left > 0; tiles += job.bands) {
      const int rows = scout_.tile(job, runs()).out_rows;
      scouted_bytes_ += rows * job.out_row_elements * job.target_item_bytes;
      scout_.pass_rows(job, runs(), rows);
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

  void add_band(const uint8_t *band) {
    const Job &job = this->job();
    uint8_t *total = memory_ + job.total;
    if (walk_.band == 0) {
      for (int plane = 0; plane < Vector::kPlanes; ++plane) {
        copy(total, plane * kPlaneDistance, band, plane * kPlaneDistance, job.band_bytes);
      }
      return;
    }
    const uint8_t *so_far = total;
    const int to_lost = job.lost - job.total;
    const bool is_second = walk_.band == 1;
    for_each_target(total, kBlock, blocks_for(job.band_bytes), [&](uint8_t *to) {
      if constexpr (requires { Reduction::kCompensates; }) {
        Reduction::add_compensated(to, so_far, to_lost, band, is_second);
      } else {
        Reduction::combine(Vector::load(so_far), Vector::load(band)).store(to);
      }
      so_far += kBlock;
      band += kBlock;
    });
  }

  void finish_tile(Space space, int rows) {
    const Job &job = this->job();
    const Pass *passes = table_at<Pass>(memory_, job.passes);
    for (int number = job.first_core_passes; number < job.pass_count; ++number) {
      apply_pass<Reduction>(job, space, job.identity[1], passes[number], rows);
    }
    const int elements = rows * job.out_row_elements;
    for (int plane = 0; plane < Vector::kPlanes; ++plane) {
      const int offset = plane * kPlaneDistance;
      if (job.picks.per_row) {
        pick_windows(job, space, plane, rows);
      } else if (job.filtered == kInLink) {
        copy(memory_, job.picked + offset, space.link, offset, elements * Reduction::kItemBytes);
      }
    }
    pending_ = job.target_format == kPartial
                   ? store_partials<Vector>(job, memory_, elements)
                   : Reduction::finish(job, memory_, runs()[walk_.run], elements);
    pending_bytes_ = elements * job.target_item_bytes;
  }

  lane::Control control_;
  Walk walk_;
  Address pending_;  // finished bytes that have yet to reach an output object
  int pending_bytes_;
  int output_bytes_;

  // A second walk runs ahead, to tell how many tiles each output object needs.
  Walk scout_;
  int scouted_bytes_;

  alignas(kBlock) uint8_t memory_[lane::kSecondStateBytes - POOL_COUNTER_BYTES];
};

}  // namespace pool
