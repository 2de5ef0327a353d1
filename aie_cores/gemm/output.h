// From a tile of sums to its chain's stream of results.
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
constexpr int kBatchObjects = GEMM_BATCH_BYTES / kObjectBytes;

constexpr int kScratchBytes = kSide * kMaxColumns * 4;

struct alignas(kVectorBytes) Scratch {
  uint8_t blocks[kScratchBytes];
};

// At least two blocks.
GEMM_SHARED void narrow(const Job &job, const int32_t *__restrict sums, int count,
                        uint8_t *__restrict to) {
  constexpr int kAtOnce = 2 * kLanes, kLeast = 2 * kBlock / kAtOnce;
  if constexpr (kInput == Input::i8) {
    aie::set_saturation(aie::saturation_mode::saturate);
    const auto multiplier = aie::broadcast<int32_t, kLanes>(job.multiplier);
    const int shift = job.shift;
    repeat_at_least<kLeast>(steps_in<kAtOnce>(count), [&] {
      aie::accum<acc32, kAtOnce> wide;
      wide.from_vector(
          aie::concat(aie::mul(load_words(sums), multiplier).to_vector<int32_t>(shift),
                      aie::mul(load_words(sums + kLanes), multiplier).to_vector<int32_t>(shift)));
      aie::store_v(reinterpret_cast<int8_t *>(to), wide.to_vector<int8_t>());
      sums += kAtOnce;
      to += kAtOnce;
    });
    floats::set_modes();
  } else {
    // Overlapping f16's long trips would take more program memory than there is.
    repeat_at_least<kInput == Input::f16 ? 1 : if_room(kLeast, 1)>(steps_in<kAtOnce>(count), [&] {
      aie::store_v(reinterpret_cast<int16_t *>(to),
                   narrowed(aie::load_v<kAtOnce>(reinterpret_cast<const float *>(sums))));
      sums += kAtOnce;
      to += 2 * kAtOnce;
    });
  }
}

// Rewrites the sums, in place, as rows of the result's type.
inline void to_rows(const Job &job, int32_t *sums, Shape shape, int pitch, Scratch &scratch) {
  const int count = shape.panels * kBlock;
  const int units = steps_in<kSliceBytes>(pitch), row_block_bytes = count * job.out_element_bytes;
  auto *rows = reinterpret_cast<uint8_t *>(sums);
  int at_once = 1;
  while (count > 0 && 2 * at_once * row_block_bytes <= kScratchBytes) at_once *= 2;
  // Each call of `scatter` goes along the longer side.
  const blocks::UnitSteps across{blocks::kUnitBytes, kSliceBytes};
  const blocks::UnitSteps down{row_block_bytes, kSide * pitch};
  GEMM_KEEP_LOOP
  for (int left = shape.row_blocks; left > 0; left -= at_once) {
    const int row_blocks = lesser(left, at_once);
    const bool is_wide = kInputBytes == 4 || job.out_element_bytes == 4;
    if (is_wide) copy_vectors(scratch.blocks, sums, row_blocks * row_block_bytes);
    else narrow(job, sums, row_blocks * count, scratch.blocks);
    const bool tall = row_blocks > units;
    const blocks::UnitSteps outer = tall ? across : down, inner = tall ? down : across;
    GEMM_KEEP_LOOP
    for (int i = 0; i < lesser(row_blocks, units); ++i) {
      const uint8_t *from = scratch.blocks + i * outer.blocks;
      uint8_t *to = rows + i * outer.rows;
      const int length = greater(row_blocks, units);
      if (is_wide) blocks::scatter<4>(from, 0, length, to, pitch, inner);
      else blocks::scatter<kInputBytes>(from, kBlock * kInputBytes, length, to, pitch, inner);
    }
    sums += row_blocks * count;
    rows += row_blocks * kSide * pitch;
  }
}

// Where a core's share of the result lies among its rows.
struct Share {
  int offset, rows, row_bytes, pitch;
  int bytes_above;  // of the shares that it relays
};

// Bytes that do not fill an object wait in the carry for those that follow.
class Sender {
 public:
  void start_job(Control &control) {
    carried_ = started_ = 0;
    control.own_objects = control.relayed_objects = control.kept_objects = 0;
  }

  void start_tile(const int32_t *rows, Share share, Control &control) {
    own_left_ = share.rows * share.row_bytes;
    relayed_left_ = share.bytes_above;
    const unsigned with_own = carried_ + own_left_;
    control.own_objects = with_own / kObjectBytes;
    control.relayed_objects = (with_own % kObjectBytes + relayed_left_) / kObjectBytes;
    control.kept_objects = steps_in<kObjectBytes>(relayed_left_) - control.relayed_objects;

    share_ = share;
    if (share.row_bytes == share.pitch) share_.row_bytes = own_left_;
    within_row_ = 0;
    carry_last_rows(rows);
  }

  void pack(const int32_t *rows, int32_t *object) {
    const int start = emit(object);
    take_rows(rows, object, start, kObjectBytes - start);
    carry_last_rows(rows);
  }

  void relay(const int32_t *above, int32_t *object) {
    const int start = emit(object), sent = kObjectBytes - start;
    copy(object, start, above, 0, sent);
    keep(above, sent);
  }

  // What is left of an object from above.
  void keep(const int32_t *above, int sent = 0) {
    const int piece = lesser(relayed_left_, kObjectBytes);
    relayed_left_ -= piece;
    if (piece == sent) return;
    copy(carry_, carried_, above, sent, piece - sent);
    carried_ += piece - sent;
  }

  bool carries_any() const { return carried_ > 0; }

  // The objects that send the carry and complete the mem tile's last batch.
  int rest_of_batch() const { return round_up(started_ + carries_any(), kBatchObjects) - started_; }

  // Starts an object with the carry, and says how long that was.
  int emit(int32_t *object) {
    const int carried = carried_;
    if (carried > 0) copy_vectors(object, carry_, kObjectBytes);
    carried_ = 0;
    ++started_;
    return carried;
  }

 private:
  GEMM_SHARED static void copy_unaligned(int32_t *target, int start, const int32_t *source,
                                         int offset, int bytes) {
    unaligned::copy(reinterpret_cast<uint8_t *>(target), start,
                    reinterpret_cast<const uint8_t *>(source), offset, bytes);
  }

  GEMM_INLINE static void copy(int32_t *target, int start, const int32_t *source, int offset,
                               int bytes) {
    if (bytes == kObjectBytes && unaligned::within_block(offset) == 0) {
      copy_vectors(target, source + (offset >> 2), kObjectBytes);
    } else {
      copy_unaligned(target, start, source, offset, bytes);
    }
  }

  void carry_last_rows(const int32_t *rows) {
    const int left = own_left_;
    if (left == 0 || carried_ + left >= kObjectBytes) return;
    take_rows(rows, carry_, carried_, left);
    carried_ += left;
  }

  GEMM_SHARED void take_rows(const int32_t *rows, int32_t *target, int start, int count) {
    own_left_ -= count;
    Share share = share_;
    int within_row = within_row_;
    while (count > 0) {
      const int bytes = lesser(count, share.row_bytes - within_row);
      copy(target, start, rows, share.offset + within_row, bytes);
      start += bytes;
      count -= bytes;
      within_row += bytes;
      if (within_row == share.row_bytes) {
        within_row = 0;
        share.offset += share.pitch;
      }
    }
    share_.offset = share.offset;
    within_row_ = within_row;
  }

  alignas(kVectorBytes) int32_t carry_[kObjectBytes / 4];
  int carried_;
  int started_;                  // objects, in this job
  int own_left_, relayed_left_;  // of this tile's bytes
  Share share_;
  int within_row_;
};

}  // namespace gemm::output
