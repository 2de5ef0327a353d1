// Between rows, as the DMA moves them, and blocks, as the multiplier takes them.
//
// A unit is eight rows of 32 bytes: one block of 4-byte elements, two of 2-byte or four of 1-byte.
#pragma once

#include "gemm/config.h"

namespace gemm::blocks {

constexpr int kUnitBytes = kSide * kSliceBytes;
constexpr int kRowWords = 8;
using Row = aie::vector<int32_t, kRowWords>;

template <bool kAligned>
inline Row load_row(const uint8_t *row) {
  const auto *words = reinterpret_cast<const int32_t *>(row);
  if constexpr (kAligned) return aie::load_v<kRowWords>(words);
  else return aie::load_unaligned_v<kRowWords>(words);
}

// Units whose rows lie at an even pitch.
struct EvenRows {
  const uint8_t *row;
  int pitch, unit_step;

  template <bool kAligned>
  Row next_row() {
    const uint8_t *taken = row;
    row += pitch;
    return load_row<kAligned>(taken);
  }
  void next_unit() { row += unit_step - kSide * pitch; }
};

// At least four units, whose rows are listed by their offsets.
struct ListedRows {
  const uint8_t *base;
  const int16_t *offsets;

  template <bool kAligned>
  Row next_row() {
    if constexpr (kAligned) return load_row<true>(base + *offsets++);
    // load_unaligned_v would take a move to get the shift out of each pointer.
    const int lead = uintptr_t(base) % kSliceBytes, offset = lead + *offsets++;
    const uint8_t *low = base - lead + (offset & -kSliceBytes);
    const auto bytes = [](const uint8_t *from) { return aie::load_v<kSliceBytes>(from); };
    return aie::vector_cast<int32_t>(
        aie::shuffle_down_fill(bytes(low), bytes(low + kSliceBytes), offset & (kSliceBytes - 1)));
  }
  void next_unit() {}
};

inline void unzip(Words &even, Words &odd, unsigned chunk) {
  const auto pair = aie::interleave_unzip(even, odd, chunk);
  even = pair.first;
  odd = pair.second;
}

inline void zip(Words &low, Words &high, unsigned chunk) {
  const auto pair = aie::interleave_zip(low, high, chunk);
  low = pair.first;
  high = pair.second;
}

template <int kBytes, bool kAligned, typename Rows>
GEMM_INLINE void gather_unit(Rows &rows, uint8_t *to, int block_step) {
  Words v[4];
  GEMM_UNROLL
  for (int pair = 0; pair < 4; ++pair) {
    const Row even = rows.template next_row<kAligned>();
    v[pair] = aie::concat(even, rows.template next_row<kAligned>());
  }
  if constexpr (kBytes < 4) {
    unzip(v[0], v[1], 2 * kBytes);
    unzip(v[2], v[3], 2 * kBytes);
  }
  if constexpr (kBytes == 1) {
    unzip(v[0], v[2], 2);
    unzip(v[1], v[3], 2);
  }
  constexpr int kBlocks = 4 / kBytes;
  GEMM_UNROLL
  for (int i = 0; i < 4; ++i) {
    store_words(to + i % kBlocks * block_step + i / kBlocks * kVectorBytes, v[i]);
  }
}

// A unit's blocks go `block_step` bytes apart, and units `unit_step`.
template <int kBytes, bool kAligned, typename Rows>
GEMM_SHARED void gather(Rows rows, int units, uint8_t *__restrict to, int block_step,
                        int unit_step) {
  const auto next = [&] {
    gather_unit<kBytes, kAligned>(rows, to, block_step);
    rows.next_unit();
    to += unit_step;
  };
  // Listed rows, and aligned ones, come four units or more at a time.
  if constexpr (kAligned) repeat_at_least<4>(units, next);
  else if constexpr (std::is_same_v<Rows, ListedRows>) repeat_at_least<if_room(2, 1)>(units, next);
  else repeat<0>(units, next);
}

// A whole slice whose aligned rows each hold one k. They are at least 64 bytes long.
template <int kBytes>
GEMM_SHARED void gather_across(const uint8_t *__restrict from, int pitch, int lines,
                               uint8_t *__restrict to) {
  repeat_at_least<2>(steps_in<kSliceBlocks>(lines), [&] {
    EvenRows rows{from, pitch, 0};
    GEMM_UNROLL
    for (int depth = 0; depth < kSliceBlocks; ++depth) {
      gather_unit<kBytes, true>(rows, to + depth * kBlock * kBytes, kUnitBytes);
    }
    from += kSliceBytes;
    to += kSliceBlocks * kUnitBytes;
  });
}

// How far apart units lie, as blocks and as rows.
struct UnitSteps {
  int blocks, rows;
};

// The reverse.
template <int kBytes>
GEMM_SHARED void scatter(const uint8_t *__restrict from, int block_step, int units,
                         uint8_t *__restrict to, int pitch, UnitSteps steps = {}) {
  GEMM_KEEP_LOOP
  for (; units > 0; --units, from += steps.blocks, to += steps.rows) {
    constexpr int kBlocks = 4 / kBytes;
    Words v[4];
    GEMM_UNROLL
    for (int i = 0; i < 4; ++i) {
      v[i] = load_words(from + i % kBlocks * block_step + i / kBlocks * kVectorBytes);
    }
    if constexpr (kBytes == 1) {
      zip(v[0], v[2], 2);
      zip(v[1], v[3], 2);
    }
    if constexpr (kBytes < 4) {
      zip(v[0], v[1], 2 * kBytes);
      zip(v[2], v[3], 2 * kBytes);
    }
    uint8_t *line = to;
    GEMM_UNROLL
    for (int row = 0; row < kSide; ++row, line += pitch) {
      aie::store_v(reinterpret_cast<int32_t *>(line),
                   v[row / 2].template extract<kRowWords>(row % 2));
    }
  }
}

template <int kBytes>
using Element =
    std::conditional_t<kBytes == 1, int8_t, std::conditional_t<kBytes == 2, int16_t, int32_t>>;

// Only the inputs' blocks are many enough to be worth a loop whose trips overlap.
template <int kBytes>
GEMM_SHARED void transpose(const uint8_t *__restrict before, uint8_t *__restrict after, int count) {
  constexpr int kHalf = kBlock / 2;
  auto *from = reinterpret_cast<const Element<kBytes> *>(before);
  auto *to = reinterpret_cast<Element<kBytes> *>(after);
  repeat<kBytes == kInputBytes ? 8 : 0>(count, [&] {
    if constexpr (kBytes < 4) {
      aie::store_v(to, aie::transpose(aie::load_v<kBlock>(from), kSide, kSide));
    } else {
      const auto halves =
          aie::interleave_zip(aie::transpose(aie::load_v<kHalf>(from), 4, kSide),
                              aie::transpose(aie::load_v<kHalf>(from + kHalf), 4, kSide), 4);
      aie::store_v(to, halves.first);
      aie::store_v(to + kHalf, halves.second);
    }
    from += kBlock;
    to += kBlock;
  });
}

// From blocks that are four squares of 4 x 4, one after another. At least two blocks, or none.
GEMM_SHARED void join_quarters(const int32_t *__restrict from, int32_t *__restrict to, int count) {
  if (count == 0) return;
  repeat_at_least<if_room(4, 1)>(steps_in<2 * kLanes>(count), [&] {
    Words left = load_words(from), right = load_words(from + kLanes);
    zip(left, right, kSide / 2);
    store_words(to, left);
    store_words(to + kLanes, right);
    from += 2 * kLanes;
    to += 2 * kLanes;
  });
}

}  // namespace gemm::blocks
