// From a tile of sums to the column's one stream of results.
//
// Each core sends its own rows, then relays those of the cores above it. The stream has no gaps
// but at the end of a job, so a drain can write exactly the result's words and no others.
#pragma once

#include "common/unaligned.h"
#include "gemm/blocks.h"
#include "gemm/job.h"
#include "gemm/multiply.h"

namespace gemm::output {

constexpr int kObjectBytes = GEMM_RESULT_BYTES;

struct alignas(kVectorBytes) Scratch {
  uint8_t blocks[kSide * kMaxColumns * 4];
};

inline int pitch_of(const Job &job, Shape shape) {
  return round_up(shape.panels * kSide * job.out_element_bytes, kSliceBytes);
}

// At least two blocks.
GEMM_SHARED void narrow(const Job &job, const int32_t *__restrict sums, int count, uint8_t *__restrict to) {
  constexpr int kAtOnce = 2 * kLanes, kLeast = 2 * kBlock / kAtOnce;
  if constexpr (kInput == Input::i8) {
    aie::set_saturation(aie::saturation_mode::saturate);
    const auto multiplier = aie::broadcast<int32_t, kLanes>(job.multiplier);
    const int shift = job.shift;
    repeat_at_least<kLeast>(steps_in<kAtOnce>(count), [&] {
      aie::accum<acc32, kAtOnce> wide;
      wide.from_vector(aie::concat(
          aie::mul(load_words(sums), multiplier).to_vector<int32_t>(shift),
          aie::mul(load_words(sums + kLanes), multiplier).to_vector<int32_t>(shift)));
      aie::store_v(reinterpret_cast<int8_t *>(to), wide.to_vector<int8_t>());
      sums += kAtOnce;
      to += kAtOnce;
    });
    floats::set_modes();
  } else {
    repeat_at_least<kLeast>(steps_in<kAtOnce>(count), [&] {
      aie::store_v(reinterpret_cast<int16_t *>(to),
                   narrowed(aie::load_v<kAtOnce>(reinterpret_cast<const float *>(sums))));
      sums += kAtOnce;
      to += 2 * kAtOnce;
    });
  }
}

// Rewrites the sums, in place, as rows of the result's type.
inline void to_rows(const Job &job, int32_t *sums, Shape shape, Scratch &scratch) {
  const int pitch = pitch_of(job, shape), count = shape.panels * kBlock;
  auto *rows = reinterpret_cast<uint8_t *>(sums);
  for (int left = shape.row_blocks; left > 0; --left, sums += count, rows += kSide * pitch) {
    if (kInputBytes == 4 || job.out_element_bytes == 4) {
      copy_vectors(scratch.blocks, sums, 4 * count);
      blocks::scatter<4>(scratch.blocks, shape.panels, rows, pitch);
    } else {
      narrow(job, sums, count, scratch.blocks);
      blocks::scatter<kInputBytes>(scratch.blocks, steps_in<kSliceBytes>(pitch), rows, pitch);
    }
  }
}

// Where a core's share of the result lies among its rows.
struct Share {
  int offset, row_bytes, pitch;
};

class Sender {
 public:
  void start_job(const Job &job, int core, Control &control) {
    relayed_bytes_ = 0;
    for (int above = core + 1; above < kCoresPerColumn; ++above) {
      relayed_bytes_ += bytes_of(job, above);
    }
    own_bytes_ = bytes_of(job, core);
    control.own_pieces = steps_in<kObjectBytes>(own_bytes_);
    control.relayed_pieces = steps_in<kObjectBytes>(relayed_bytes_);
    sent_ = held_ = 0;
  }

  void start_tile(Share share) {
    own_left_ = own_bytes_;
    relayed_left_ = relayed_bytes_;
    share_ = share;
    if (share.row_bytes == share.pitch) share_.row_bytes = own_bytes_;
    within_row_ = 0;
  }

  // These two take one piece, and say whether an object is full.
  bool pack(const int32_t *rows) {
    int piece = lesser(own_left_, kObjectBytes);
    own_left_ -= piece;
    while (piece > 0) {
      const int bytes = lesser(piece, share_.row_bytes - within_row_);
      append(rows, share_.offset + within_row_, bytes);
      piece -= bytes;
      within_row_ += bytes;
      if (within_row_ == share_.row_bytes) {
        within_row_ = 0;
        share_.offset += share_.pitch;
      }
    }
    return held_ >= kObjectBytes;
  }

  bool relay(const int32_t *object) {
    const int piece = lesser(relayed_left_, kObjectBytes);
    relayed_left_ -= piece;
    append(object, 0, piece);
    return held_ >= kObjectBytes;
  }

  bool holds_any() const { return held_ > 0; }

  void emit(int32_t *object) {
    copy_vectors(object, ring_ + sent_, kObjectBytes);
    sent_ ^= kObjectBytes;
    held_ = greater(held_ - kObjectBytes, 0);
  }

  static int row_bytes(const Job &job, int core) {
    return round_up(job.columns[core] * job.out_element_bytes, 4);
  }

 private:
  static constexpr int kRingBytes = 2 * kObjectBytes;

  static int bytes_of(const Job &job, int core) { return job.ends * job.rows * row_bytes(job, core); }

  GEMM_SHARED void append(const int32_t *source, int offset, int bytes) {
    while (bytes > 0) {
      const int end = (sent_ + held_) & (kRingBytes - 1);
      const int fitting = lesser(bytes, kRingBytes - end);
      unaligned::copy(ring_, end, reinterpret_cast<const uint8_t *>(source), offset, fitting);
      held_ += fitting;
      offset += fitting;
      bytes -= fitting;
    }
  }

  alignas(kVectorBytes) uint8_t ring_[kRingBytes];
  int sent_, held_;
  int own_bytes_, relayed_bytes_;  // in each tile
  int own_left_, relayed_left_;
  Share share_;
  int within_row_;
};

}  // namespace gemm::output
