// Mirrors a tile, and turns its pixels into planes and back for any number of channels.
//
// Zipping the halves of N elements sends element i to 2i mod (N - 1). With R rows of C elements,
// R a power of two, log2(R) rounds send rC + c to R(rC + c) = cR + r: its place in the transpose.
// Unzipping undoes that, and so transposes when C is the power of two.
#pragma once

#include <type_traits>
#include <utility>

#include "dropout/rgb.h"

namespace dropout {

constexpr int kTileBytes = DROPOUT_TILE_BYTES;
constexpr int kTileRoom = kTileBytes + kSlackBytes;

// Each step of a shuffle reads `tile` and writes `spare`, and `swap` then makes that the tile.
struct PingPong {
  const uint8_t *tile;
  uint8_t *spare, *other;

  void swap() { *this = {spare, other, spare}; }
};

// Runs of bytes in a tile that start `step` bytes apart: its planes, or its rows.
struct Runs {
  int first, step, bytes, count;
};

[[gnu::noinline]] inline void copy_runs(PingPong &data, Runs runs, int pitch) {
  const PingPong from = data;
  for (int end = 0; runs.count > 0; --runs.count, end += pitch, runs.first += runs.step) {
    append(from.spare, end, from.tile, runs.first, runs.bytes);
  }
  data.swap();
}

// Makes the runs start the tile, `pitch` bytes apart.
inline void repack(PingPong &data, const Runs &runs, int pitch) {
  if (runs.first || runs.step != pitch) copy_runs(data, runs, pitch);
}

// Calls `body` with the size of an element as a constant, for loops that unroll by it.
template <typename Body>
void by_size(int element_bytes, Body body) {
  if (element_bytes == 1) return body(std::integral_constant<int, 1>());
  if (element_bytes == 2) return body(std::integral_constant<int, 2>());
  body(std::integral_constant<int, 4>());
}

inline void zip_round(uint8_t *__restrict target, const uint8_t *__restrict source, uint32_t half,
                      int element_bytes) {
  const uint8_t *second = source + block_of(half);
  LOOP_AT_LEAST(kPipelinedTrips)
  for (uint32_t left = trips_for(half); left > 0; --left) {
    const Bytes partner =
        aie::shuffle_down_fill(load_block(second), load_block(second + kBlock), within_block(half));
    const auto [low, high] = aie::interleave_zip(load_block(source), partner, element_bytes);
    aie::store_v(target, low);
    aie::store_v(target + kBlock, high);
    source += kBlock, second += kBlock, target += kPairBytes;
  }
}

inline void unzip_round(uint8_t *__restrict evens, uint8_t *__restrict odds,
                        const uint8_t *__restrict source, uint32_t half, int element_bytes) {
  LOOP_AT_LEAST(kPipelinedTrips)
  for (uint32_t left = trips_for(half); left > 0; --left) {
    const auto [even, odd] =
        aie::interleave_unzip(load_block(source), load_block(source + kBlock), element_bytes);
    aie::store_v(evens, even);
    aie::store_v(odds, odd);
    source += kPairBytes, evens += kBlock, odds += kBlock;
  }
}

// Clang turns the usual `n & (n - 1)` into a count of bits, which Peano cannot compile for npu1.
inline bool is_power_of_two(uint32_t n) { return n << __builtin_clz(n) == 1u << 31; }

// The number of rows or of columns is a power of two. If both are, the lesser sets the rounds.
[[gnu::noinline]] inline void transpose(PingPong &data, uint32_t rows, uint32_t columns,
                                        int element_bytes) {
  const int half = rows * columns * element_bytes / 2, odds = trips_for(half) * kBlock;
  const bool zips = !is_power_of_two(columns) || (is_power_of_two(rows) && rows <= columns);
  for (uint32_t left = zips ? rows : columns; left > 1; left /= 2) {
    if (zips) {
      zip_round(data.spare, data.tile, half, element_bytes);
      data.swap();
    } else {
      unzip_round(data.spare, data.spare + odds, data.tile, half, element_bytes);
      data.swap();
      repack(data, {0, odds, half, 2}, half);
    }
  }
}

// An element is 1, 2 or 4 bytes, so a shift divides by it.
inline uint32_t elements_in(uint32_t bytes, uint32_t size) { return bytes >> size / 2; }

inline uint32_t power_of_two_for(int bytes) { return 1 << (31 - __builtin_clz(2 * bytes - 1)); }

// Turns pixels of `count` elements into planes, and returns how far apart the planes are.
inline int to_planes(PingPong &data, int count, int plane_bytes, int element_bytes) {
  if (count != 3) {
    const uint32_t pitch = power_of_two_for(plane_bytes);
    transpose(data, elements_in(pitch, element_bytes), count, element_bytes);
    return pitch;
  }
  const int pitch = (plane_bytes + kPairBytes - 1) & -kPairBytes;
  by_size(element_bytes, [&](auto size) {
    transpose_rgb<size, true>(data.spare, data.tile, plane_bytes, pitch);
  });
  data.swap();
  return pitch;
}

inline void to_pixels(PingPong &data, Runs planes, int element_bytes) {
  const uint32_t pitch = power_of_two_for(planes.bytes);
  if (planes.count != 3 || pitch < kBlock) {
    repack(data, planes, pitch);
    return transpose(data, planes.count, elements_in(pitch, element_bytes), element_bytes);
  }
  if (within_block(planes.first | planes.step)) {
    copy_runs(data, planes, pitch);
    planes.first = 0, planes.step = pitch;
  }
  by_size(element_bytes, [&](auto size) {
    const uint8_t *first = data.tile + planes.first;
    transpose_rgb<size, false>(data.spare, first, planes.bytes, planes.step);
  });
  data.swap();
}

// Zipping a pair the wrong way round, once for each bit of an index, inverts every bit. That takes
// fewer shuffles than aie::reverse.
template <int kElementBytes>
void reverse_pairs(uint8_t *__restrict target, const uint8_t *__restrict source, uint32_t pairs) {
  source += pairs * kPairBytes;
  LOOP_AT_LEAST(kPipelinedTrips)
  for (; pairs > 0; --pairs, target += kPairBytes) {
    source -= kPairBytes;
    std::pair pair{load_block(source), load_block(source + kBlock)};
#pragma GCC unroll 8
    for (int run = kElementBytes; run < kPairBytes; run *= 2) {
      pair = aie::interleave_zip(pair.second, pair.first, kElementBytes);
    }
    aie::store_v(target, pair.first);
    aie::store_v(target + kBlock, pair.second);
  }
}

// Reverses the elements of each row: all of them at once, then the order of the rows.
inline void mirror_rows(PingPong &data, int lead, int bytes, int row_bytes, int element_bytes) {
  const int pairs = trips_for(uint32_t(lead + bytes + 1) / 2);
  const int rows = divide(bytes, row_bytes).quotient;
  by_size(element_bytes, [&](auto size) { reverse_pairs<size>(data.spare, data.tile, pairs); });
  data.swap();
  const int last_row = pairs * kPairBytes - lead - row_bytes;
  copy_runs(data, {last_row, -row_bytes, row_bytes, rows}, row_bytes);
}

}  // namespace dropout
