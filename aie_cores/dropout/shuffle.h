// Mirrors a tile, and turns its pixels into planes and back for any number of channels.
//
// Zipping the halves of N elements sends element i to 2i mod (N - 1). With P pixels of C channels,
// P a power of two, log2(P) rounds send pC + c to P(pC + c) = cP + p: its place in the planes.
#pragma once

#include "dropout/bytes.h"

namespace dropout {

constexpr int kTileBytes = DROPOUT_TILE_BYTES;
// A round works on whole pairs of vectors, and so runs past the end of its tile.
constexpr int kTileRoom = kTileBytes + 2 * kBlock;

// The benches have room for a small tile's loops to run on, so that they too are pipelined.
inline uint32_t trips_for(uint32_t bytes) { return greater(blocks_for(bytes), kPipelinedTrips); }

// Two buffers that take turns to hold a tile.
struct Bench {
  uint8_t *tile, *spare;

  void swap() { *this = {spare, tile}; }
};

template <int kElementBytes>
void zip_round(uint8_t *__restrict target, const uint8_t *__restrict source, uint32_t half) {
  const uint8_t *second = source + unaligned::block_of(half);
  const int shift = unaligned::within_block(half);
  LOOP_AT_LEAST(kPipelinedTrips)
  for (uint32_t left = trips_for(half); left > 0; --left) {
    const Bytes partner =
        aie::shuffle_down_fill(load_block(second), load_block(second + kBlock), shift);
    const auto [low, high] = aie::interleave_zip(load_block(source), partner, kElementBytes);
    aie::store_v(target, low);
    aie::store_v(target + kBlock, high);
    source += kBlock, second += kBlock, target += 2 * kBlock;
  }
}

template <int kElementBytes>
void unzip_round(uint8_t *__restrict evens, uint8_t *__restrict odds,
                 const uint8_t *__restrict source, uint32_t half) {
  LOOP_AT_LEAST(kPipelinedTrips)
  for (uint32_t left = trips_for(half); left > 0; --left) {
    const auto [even, odd] =
        aie::interleave_unzip(load_block(source), load_block(source + kBlock), kElementBytes);
    aie::store_v(evens, even);
    aie::store_v(odds, odd);
    source += 2 * kBlock, evens += kBlock, odds += kBlock;
  }
}

template <typename Element>
void reverse_blocks(uint8_t *__restrict target, const uint8_t *__restrict source, uint32_t blocks) {
  source += blocks * kBlock;
  LOOP_AT_LEAST(kPipelinedTrips)
  for (; blocks > 0; --blocks, target += kBlock) {
    source -= kBlock;
    const auto reversed = aie::reverse(load_block(source).template cast_to<Element>());
    aie::store_v(target, reversed.template cast_to<uint8_t>());
  }
}

// Reverses the elements of each row where it lies: all of them at once, then the order of the rows.
inline void mirror_rows(const Bench &bench, uint8_t *rows, uint32_t start, uint32_t bytes,
                        uint32_t row_bytes, uint32_t element_bytes) {
  const uint32_t lead = unaligned::within_block(start), blocks = trips_for(lead + bytes);
  if (element_bytes == 1) reverse_blocks<uint8_t>(bench.spare, rows + start - lead, blocks);
  if (element_bytes == 2) reverse_blocks<uint16_t>(bench.spare, rows + start - lead, blocks);
  if (element_bytes == 4) reverse_blocks<uint32_t>(bench.spare, rows + start - lead, blocks);
  for (uint32_t done = 0; done < bytes; done += row_bytes) {
    copy(rows, start + done, bench.spare, blocks * kBlock - lead - done - row_bytes, row_bytes);
  }
}

inline void pixels_to_planes(Bench &bench, uint32_t element_bytes, uint32_t plane_bytes,
                             uint32_t planes) {
  const uint32_t half = planes * plane_bytes / 2;
  for (uint32_t run = element_bytes; run < plane_bytes; run *= 2) {
    if (element_bytes == 1) zip_round<1>(bench.spare, bench.tile, half);
    if (element_bytes == 2) zip_round<2>(bench.spare, bench.tile, half);
    if (element_bytes == 4) zip_round<4>(bench.spare, bench.tile, half);
    bench.swap();
  }
}

inline void planes_to_pixels(Bench &bench, uint32_t element_bytes, uint32_t plane_bytes,
                             uint32_t planes) {
  const uint32_t half = planes * plane_bytes / 2;
  const uint32_t odds_offset = trips_for(half) * kBlock;
  for (uint32_t run = element_bytes; run < plane_bytes; run *= 2) {
    uint8_t *odds = bench.spare + odds_offset;
    if (element_bytes == 1) unzip_round<1>(bench.spare, odds, bench.tile, half);
    if (element_bytes == 2) unzip_round<2>(bench.spare, odds, bench.tile, half);
    if (element_bytes == 4) unzip_round<4>(bench.spare, odds, bench.tile, half);
    if (odds_offset == half) {
      bench.swap();
    } else {
      copy(bench.tile, 0, bench.spare, 0, half);
      copy(bench.tile, half, odds, 0, half);
    }
  }
}

}  // namespace dropout
