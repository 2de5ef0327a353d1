// Loads, stores and copies at any byte offset from a 64-byte-aligned base.
//
// aie::load_unaligned_v reads past its vector, and aie::store_unaligned_v rewrites its neighbours,
// which races with a DMA that is filling the next buffer. These touch only the aligned blocks that
// hold a byte that was asked for, so they stay inside any buffer made of whole blocks.
#pragma once

#include <stdint.h>

#include <aie_api/aie.hpp>

#include "common/loops.h"

namespace unaligned {

constexpr int kBlock = 64;
using Bytes = aie::vector<uint8_t, kBlock>;

inline int block_of(int offset) { return offset & -kBlock; }
inline int within_block(int offset) { return offset & (kBlock - 1); }

inline Bytes load_block(const uint8_t *block) { return aie::load_v<kBlock>(block); }

alignas(kBlock) inline constexpr uint8_t kByteNumbers[kBlock] = {
    0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
    22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43,
    44, 45, 46, 47, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 60, 61, 62, 63};

// The first `count` bytes of a vector, for a count from 0 to 255.
inline aie::mask<kBlock> first_bytes(int count) {
  return aie::lt(load_block(kByteNumbers), uint8_t(count));
}

// From 1 to 64 bytes. The rest of the vector is unspecified.
inline Bytes load(const uint8_t *base, int offset, int count = kBlock) {
  const Bytes low = load_block(base + block_of(offset));
  const Bytes high = load_block(base + block_of(offset + count - 1));
  return aie::shuffle_down_fill(low, high, within_block(offset));
}

inline void store_masked(uint8_t *block, Bytes bytes, aie::mask<kBlock> chosen) {
  aie::store_v(block, aie::select(load_block(block), bytes, chosen));
}

// The first `count` bytes of the vector, from 1 to 64. No other byte changes.
inline void store(uint8_t *base, int offset, Bytes bytes, int count = kBlock) {
  const int first = within_block(offset), end = first + count;
  const Bytes placed = aie::shuffle_down_fill(bytes, bytes, within_block(-first));
  store_masked(base + block_of(offset), placed, first_bytes(end) & ~first_bytes(first));
  if (end > kBlock) {
    store_masked(base + block_of(offset) + kBlock, placed, first_bytes(end - kBlock));
  }
}

// Any count from 0. The two ranges must not overlap.
inline void copy(uint8_t *__restrict target, int target_offset, const uint8_t *__restrict source,
                 int source_offset, int count) {
  const int to_boundary = within_block(-target_offset);
  const int head = count < to_boundary ? count : to_boundary;
  if (head > 0) store(target, target_offset, load(source, source_offset, head), head);
  source_offset += head;
  count -= head;

  uint8_t *to = target + target_offset + head;
  const uint8_t *low = source + block_of(source_offset);
  const uint8_t *high = source + block_of(source_offset + kBlock - 1);
  const int shift = within_block(source_offset);
  const auto copy_block = [&] {
    aie::store_v(to, aie::shuffle_down_fill(load_block(low), load_block(high), shift));
    to += kBlock, low += kBlock, high += kBlock;
  };
  const int blocks = count >> 6;
  if (blocks >= 8) {
    LOOP_AT_LEAST(8)
    for (int block = 0; block < blocks; ++block) copy_block();
  } else {
    for (int block = 0; block < blocks; ++block) copy_block();
  }
  const int tail = within_block(count);
  if (tail > 0) store_masked(to, load(low, shift, tail), first_bytes(tail));
}

}  // namespace unaligned
