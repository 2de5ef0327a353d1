// Mirrors a tile, and turns its pixels into planes and back for any number of channels.
//
// Zipping the halves of N elements sends element i to 2i mod (N - 1). With R rows of C elements,
// R a power of two, log2(R) rounds send rC + c to R(rC + c) = cR + r: its place in the transpose.
// Unzipping undoes that, and so transposes when C is the power of two.
#pragma once

#include "dropout/bytes.h"

namespace dropout {

constexpr int kTileBytes = DROPOUT_TILE_BYTES;
constexpr int kTileRoom = kTileBytes + kSlackBytes;
constexpr int kPairBytes = 2 * kBlock;

// Each step reads the tile and writes a spare buffer, which then is the tile.
struct Bench {
  const uint8_t *tile;
  uint8_t *spare, *other;

  void swap() { *this = {spare, other, spare}; }
};

// Stretches of a tile that are `step` bytes apart: its planes, or its rows.
struct Runs {
  int first, step, bytes, count;
};

[[gnu::noinline]] inline void copy_runs(Bench &bench, Runs runs, int pitch) {
  const Bench from = bench;
  for (int end = 0; runs.count > 0; --runs.count, end += pitch, runs.first += runs.step) {
    append(from.spare, end, from.tile, runs.first, runs.bytes);
  }
  bench.swap();
}

// Makes the runs start the tile, `pitch` bytes apart.
inline void line_up(Bench &bench, const Runs &runs, int pitch) {
  if (runs.first || runs.step != pitch) copy_runs(bench, runs, pitch);
}

// All the rounds for three pairs of vectors.
template <int kElementBytes, bool kZips>
[[gnu::always_inline]] inline void weave(Bytes (&vectors)[6]) {
#pragma GCC unroll 8
  for (int run = kElementBytes; run < kPairBytes; run *= 2) {
    Bytes woven[6];
#pragma GCC unroll 8
    for (int i = 0; i < 3; ++i) {
      if constexpr (kZips) {
        const auto [low, high] = aie::interleave_zip(vectors[i], vectors[3 + i], kElementBytes);
        woven[2 * i] = low, woven[2 * i + 1] = high;
      } else {
        const auto [even, odd] =
            aie::interleave_unzip(vectors[2 * i], vectors[2 * i + 1], kElementBytes);
        woven[i] = even, woven[3 + i] = odd;
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < 6; ++i) vectors[i] = woven[i];
  }
}

// Three channels would take the most rounds, and are the commonest. So they go through the
// registers, a pair of vectors of each plane at a time.
template <int kElementBytes, bool kToPlanes>
void transpose_threes(uint8_t *__restrict target, const uint8_t *__restrict source,
                      int plane_bytes, int plane_step) {
  const int source_step = kToPlanes ? kPairBytes : plane_step;
  const int target_step = kToPlanes ? plane_step : kPairBytes;
  for (int done = 0; done < plane_bytes; done += kPairBytes) {
    Bytes vectors[6];
#pragma GCC unroll 8
    for (int i = 0; i < 6; ++i) vectors[i] = load_block(source + i / 2 * source_step + i % 2 * kBlock);
    weave<kElementBytes, kToPlanes>(vectors);
#pragma GCC unroll 8
    for (int i = 0; i < 6; ++i) aie::store_v(target + i / 2 * target_step + i % 2 * kBlock, vectors[i]);
    source += (kToPlanes ? 3 : 1) * kPairBytes;
    target += (kToPlanes ? 1 : 3) * kPairBytes;
  }
}

template <int kElementBytes>
void zip_round(uint8_t *__restrict target, const uint8_t *__restrict source, uint32_t half) {
  const uint8_t *second = source + block_of(half);
  LOOP_AT_LEAST(kPipelinedTrips)
  for (uint32_t left = trips_for(half); left > 0; --left) {
    const Bytes partner =
        aie::shuffle_down_fill(load_block(second), load_block(second + kBlock), within_block(half));
    const auto [low, high] = aie::interleave_zip(load_block(source), partner, kElementBytes);
    aie::store_v(target, low);
    aie::store_v(target + kBlock, high);
    source += kBlock, second += kBlock, target += kPairBytes;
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
    source += kPairBytes, evens += kBlock, odds += kBlock;
  }
}

// Of a tile whose rows or columns, or both, number a power of two.
template <int kElementBytes>
[[gnu::noinline]] void transpose_by_rounds(Bench &bench, uint32_t rows, uint32_t columns) {
  const uint32_t half = rows * columns * kElementBytes / 2, odds = trips_for(half) * kBlock;
  const bool zips = (columns & (columns - 1)) || (!(rows & (rows - 1)) && rows <= columns);
  for (uint32_t left = zips ? rows : columns; left > 1; left /= 2) {
    if (zips) {
      zip_round<kElementBytes>(bench.spare, bench.tile, half);
    } else {
      unzip_round<kElementBytes>(bench.spare, bench.spare + odds, bench.tile, half);
    }
    bench.swap();
    if (zips || odds == half) continue;
    copy(bench.spare, 0, bench.tile, 0, half);
    copy(bench.spare, half, bench.tile, odds, half);
    bench.swap();
  }
}

inline int power_of_two_for(int bytes) { return 1 << (31 - __builtin_clz(2 * bytes - 1)); }

// Returns how far apart the planes then are.
template <int kElementBytes>
int to_planes(Bench &bench, int count, int plane_bytes) {
  if (count == 3) {
    const int pitch = (plane_bytes + kPairBytes - 1) & -kPairBytes;
    transpose_threes<kElementBytes, true>(bench.spare, bench.tile, plane_bytes, pitch);
    bench.swap();
    return pitch;
  }
  const int pitch = power_of_two_for(plane_bytes);
  transpose_by_rounds<kElementBytes>(bench, uint32_t(pitch) / kElementBytes, count);
  return pitch;
}

template <int kElementBytes>
void to_pixels(Bench &bench, Runs planes) {
  const int pitch = power_of_two_for(planes.bytes);
  if (planes.count != 3 || pitch < kBlock) {
    line_up(bench, planes, pitch);
    transpose_by_rounds<kElementBytes>(bench, planes.count, uint32_t(pitch) / kElementBytes);
    return;
  }
  if (within_block(planes.first | planes.step)) {
    copy_runs(bench, planes, pitch);
    planes.first = 0, planes.step = pitch;
  }
  transpose_threes<kElementBytes, false>(bench.spare, bench.tile + planes.first, planes.bytes,
                                         planes.step);
  bench.swap();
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
template <int kElementBytes>
void mirror_rows(Bench &bench, int lead, int bytes, int row_bytes) {
  const int pairs = trips_for(uint32_t(lead + bytes + 1) / 2), rows = divide(bytes, row_bytes).quotient;
  reverse_pairs<kElementBytes>(bench.spare, bench.tile, pairs);
  bench.swap();
  copy_runs(bench, {pairs * kPairBytes - lead - row_bytes, -row_bytes, row_bytes, rows}, row_bytes);
}

}  // namespace dropout
