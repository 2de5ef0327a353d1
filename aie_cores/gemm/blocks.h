// Between rows, as the DMA moves them, and blocks, as the multiplier takes them.
//
// A unit is eight rows of 32 bytes: one block of 4-byte elements, two of 2-byte or four of 1-byte.
#pragma once

#include "common/unaligned.h"
#include "gemm/config.h"

namespace gemm::blocks {

constexpr int kUnitBytes = kSide * kSliceBytes;
constexpr int kRowWords = 8;
using Row = aie::vector<int32_t, kRowWords>;

// Units whose rows lie at an even pitch.
struct EvenRows {
  const uint8_t *row;
  int pitch, unit_step;

  const uint8_t *next_row() {
    const uint8_t *taken = row;
    row += pitch;
    return taken;
  }
  void next_unit() { row += unit_step - kSide * pitch; }
};

// At least four units, whose rows are listed by their offsets.
struct ListedRows {
  const uint8_t *base;
  const int16_t *offsets;

  const uint8_t *next_row() { return base + *offsets++; }
  void next_unit() {}
};

template <bool kAligned>
inline Row load_row(const uint8_t *row) {
  const auto *words = reinterpret_cast<const int32_t *>(row);
  if constexpr (kAligned) return aie::load_v<kRowWords>(words);
  else return aie::load_unaligned_v<kRowWords>(words);
}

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

// A unit's blocks go `block_step` bytes apart, and units `unit_step`.
template <int kBytes, bool kAligned, typename Rows>
GEMM_SHARED void gather(Rows rows, int units, uint8_t *__restrict to, int block_step,
                        int unit_step) {
  const auto gather_unit = [&] {
    Words v[4];
    GEMM_UNROLL
    for (int pair = 0; pair < 4; ++pair) {
      const Row even = load_row<kAligned>(rows.next_row());
      v[pair] = aie::concat(even, load_row<kAligned>(rows.next_row()));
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
    rows.next_unit();
    to += unit_step;
  };
  if constexpr (!kAligned) repeat<0>(units, gather_unit);
  else if constexpr (std::is_same_v<Rows, ListedRows>) repeat_at_least<4>(units, gather_unit);
  else repeat<4>(units, gather_unit);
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

// Zeroes all but places `first` to `end` along K, in `count` blocks that lie `step` blocks apart.
GEMM_SHARED void keep_only(const uint8_t *__restrict before, uint8_t *__restrict after, int count,
                           int step, int first, int end, bool k_along_rows) {
  constexpr int kRowBytes = kSide * kInputBytes, kBytes = kSide * kRowBytes;
  // Bytes are numbered along their row, or along the vector.
  const int place_bytes = k_along_rows ? kInputBytes : kRowBytes;
  const auto numbers = aie::bit_and(uint8_t(k_along_rows ? kRowBytes - 1 : kVectorBytes - 1),
                                    unaligned::load_block(unaligned::kByteNumbers));
  GEMM_KEEP_LOOP
  for (int offset = 0; offset < kBytes; offset += kVectorBytes) {
    const auto bound = [=](int place) {
      const int byte = place * place_bytes - (k_along_rows ? 0 : offset);
      return uint8_t(lesser(greater(byte, 0), kVectorBytes));
    };
    const auto kept = aie::ge(numbers, bound(first)) & aie::lt(numbers, bound(end));
    const uint8_t *from = before + offset;
    uint8_t *to = after + offset;
    repeat<if_room(6, 0)>(count, [&] {
      aie::store_v(to, aie::select(uint8_t(0), aie::load_v<kVectorBytes>(from), kept));
      from += step * kBytes;
      to += step * kBytes;
    });
  }
}

}  // namespace gemm::blocks
