// Vectors of working values, and the loops over them. A block is 64 aligned bytes of memory.
#pragma once

#include <stdint.h>

#include <aie_api/aie.hpp>

#include "common/loops.h"
#include "common/unaligned.h"

namespace pool {

using unaligned::block_of;
using unaligned::Bytes;
using unaligned::kBlock;
using unaligned::load_block;
using unaligned::within_block;

using Words = aie::vector<int32_t, 16>;
using Halves = aie::vector<int16_t, 32>;
template <typename T>
using VectorOf = aie::vector<T, kBlock / sizeof(T)>;

inline int least(int a, int b) { return a < b ? a : b; }
inline int blocks_for(int bytes) { return (bytes + kBlock - 1) >> 6; }

template <typename T, typename Vector>
inline auto as(Vector vector) {
  return aie::vector_cast<T>(vector);
}

template <typename T>
inline Bytes filled_with(T value) {
  return as<uint8_t>(aie::broadcast<T, kBlock / sizeof(T)>(value));
}

template <typename T>
inline VectorOf<T> load_as(const uint8_t *block) {
  return as<T>(load_block(block));
}

template <typename Vector>
inline void store_bytes(uint8_t *target, Vector vector) {
  aie::store_v(target, as<uint8_t>(vector));
}

// Every buffer is followed by spare blocks, so reading one block further is safe.
inline Bytes load_from(const uint8_t *memory, int offset) {
  const uint8_t *block = memory + block_of(offset);
  return aie::shuffle_down_fill(load_block(block), load_block(block + kBlock),
                                within_block(offset));
}

// It is never inlined, so that its code takes program memory only once.
[[gnu::noinline]] inline void copy(uint8_t *memory, int target, const uint8_t *from, int source,
                                   int bytes) {
  unaligned::copy(memory, target, from, source, bytes);
}

// A working value of 64 bits is two fields. Each has its own array, this far from the other's.
constexpr int kFieldDistance = POOL_FIELD_DISTANCE;

template <int N>
struct Values {
  static constexpr int kFields = N;
  Bytes field[N];

  template <typename PerField>
  static Values each(PerField make) {
    if constexpr (N == 1) {
      return {{make(0)}};
    } else {
      return {{make(0), make(1)}};
    }
  }

  static Values load(const uint8_t *block) {
    return each([&](int i) { return load_block(block + i * kFieldDistance); });
  }

  void store(uint8_t *block) const {
    aie::store_v(block, field[0]);
    if constexpr (N == 2) aie::store_v(block + kFieldDistance, field[1]);
  }

  static void copy(uint8_t *target, const uint8_t *source, int offset, int bytes) {
    for (int start = 0; start < N * kFieldDistance; start += kFieldDistance) {
      pool::copy(target, start, source, start + offset, bytes);
    }
  }

  // The vector that starts `bytes` into this one and runs on into the next.
  Values slid(const Values &next, int bytes) const {
    return each([&](int i) { return aie::shuffle_down_fill(field[i], next.field[i], bytes); });
  }
};

// Only a loop that is known to run several times is pipelined, so short ones run on regardless.
// The host leaves room for this many blocks after every buffer that they write.
constexpr int kLeastBlocks = POOL_LEAST_BLOCKS;

// Calls `write(target)` at least `count` times. Writing in place is safe although the target is
// restrict, because each store depends on the only load of the same block.
template <int kLeastTrips = kLeastBlocks, typename Write>
inline void for_each_target(uint8_t *__restrict target, int step, int count, Write write) {
  if (count < kLeastTrips) count = kLeastTrips;
  LOOP_AT_LEAST(kLeastTrips)
  for (; count > 0; --count, target += step) write(target);
}

// Stores `function(source)` for every `kSourceStep` bytes, back to back.
template <int kSourceStep, typename Function>
inline void map(uint8_t *target, const uint8_t *source, int source_bytes, Function function) {
  constexpr int kTargetStep = decltype(as<uint8_t>(function(source)))::size();
  const int count = unsigned(source_bytes + kSourceStep - 1) / kSourceStep;
  for_each_target<(kTargetStep > kBlock) ? kLeastBlocks / 2 : kLeastBlocks>(
      target, kTargetStep, count, [&](uint8_t *to) {
        store_bytes(to, function(source));
        source += kSourceStep;
      });
}

template <typename T, typename Function>
inline void map_in_place(uint8_t *buffer, int elements, Function function) {
  map<kBlock>(buffer, buffer, elements * sizeof(T),
              [&](const uint8_t *block) { return function(load_as<T>(block)); });
}

// Moves bytes to the start of their buffer, in steps that do not overlap.
inline void move_down(uint8_t *buffer, int distance, int bytes) {
  for (int target = 0; bytes > 0; bytes -= distance, target += distance) {
    copy(buffer, target, buffer, target + distance, least(bytes, distance));
  }
}

}  // namespace pool
