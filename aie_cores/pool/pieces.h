// Scattered copies that follow the host's tables: padding rows, and picking the wanted windows.
// Each is one flat loop, so a short row costs a few cycles and not a loop of its own.
#pragma once

#include "pool/job.h"
#include "pool/vectors.h"

namespace pool {

template <typename Fetch>
inline void join_pieces(uint8_t *__restrict target, const Piece *piece, int count, Fetch fetch) {
  // The last 64 bytes written stay in a register, so that no store has to read memory first.
  Bytes tail = filled_with(uint8_t(0));
  if (count < kLeastBlocks) count = kLeastBlocks;  // no table is shorter
  LOOP_AT_LEAST(kLeastBlocks)
  for (; count > 0; --count, ++piece) {
    const Bytes next = fetch(*piece);
    aie::store_v(target + piece->target_block, aie::shuffle_down_fill(tail, next, piece->room));
    tail = aie::shuffle_down_fill(tail, next, piece->bytes);
  }
  const Piece &last = piece[-1];
  const int spilled = last.bytes - last.room;
  if (spilled > 0) {
    aie::store_v(target + last.target_block + kBlock,
                 aie::shuffle_down_fill(tail, tail, kBlock - spilled));
  }
}

// Every buffer is followed by spare blocks, so reading one block further is safe.
inline Bytes load_from(const uint8_t *memory, Address address) {
  const uint8_t *block = memory + block_of(address);
  return aie::shuffle_down_fill(load_block(block), load_block(block + kBlock),
                                within_block(address));
}

inline void pad_rows(const Job &job, uint8_t *memory, Address source, int rows) {
  const Bytes padding = filled_with(job.padding_word);
  source -= kBlock;
  const int count = job.padding.leading + rows * job.padding.per_row;
  join_pieces(memory + job.padded, table_at<Piece>(memory, job.padding.table), count,
              [&](const Piece &piece) {
                const Bytes ending_in_data = load_from(memory, source + piece.source);
                return aie::shuffle_down_fill(ending_in_data, padding, piece.padding_bytes);
              });
}

// Closes the gaps between the pixels of a vector. Stage k moves those whose number has bit k set.
class Compressor {
 public:
  explicit Compressor(const Job &job) {
    for (int k = 0; k < kCompressStages; ++k) {
      shift_[k] = job.compress_shifts[k];
      const auto [low, high] = job.compress_masks[k];
      moved_[k] = aie::mask<kBlock>::from_uint32(low, high);
    }
  }

  template <int kStage = 0>
  Bytes compress(Bytes bytes) const {
    if constexpr (kStage == kCompressStages) {
      return bytes;
    } else {
      const Bytes lower = aie::shuffle_down_fill(bytes, bytes, shift_[kStage]);
      return compress<kStage + 1>(aie::select(bytes, lower, moved_[kStage]));
    }
  }

 private:
  int shift_[kCompressStages];
  aie::mask<kBlock> moved_[kCompressStages];
};

[[gnu::noinline]] inline void pick_windows(const Job &job, Space space, int plane, int rows) {
  uint8_t *memory = space.memory;
  const uint8_t *source = space.at(job.filtered) + plane * kPlaneDistance;
  uint8_t *target = memory + job.picked + plane * kPlaneDistance;
  const Piece *pieces = table_at<Piece>(memory, job.picks.table);
  const int count = rows * job.picks.per_row;
  if (job.picking == kAsIs) {
    join_pieces(target, pieces, count,
                [&](const Piece &piece) { return load_from(source, piece.source); });
  } else if (job.picking == kEveryOther) {
    const int pixel_bytes = job.pixel_bytes;
    join_pieces(target, pieces, count, [&](const Piece &piece) {
      const Bytes low = load_from(source, piece.source);
      const Bytes high = load_from(source + kBlock, piece.source);
      return aie::interleave_unzip(low, high, pixel_bytes).first;
    });
  } else {
    const Compressor compressor(job);
    join_pieces(target, pieces, count, [&](const Piece &piece) {
      return compressor.compress(load_from(source, piece.source));
    });
  }
}

}  // namespace pool
