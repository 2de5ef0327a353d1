// Between rows, as arrays have them, and blocks, as the multiplier takes them.
#pragma once

#include "common/unaligned.h"
#include "gemm/config.h"

namespace gemm::blocks {

using Row = aie::vector<uint8_t, kSliverRowBytes>;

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

// Makes a sliver of each eight rows that the table lists. The aligned form keeps whole rows.
template <bool kAligned>
GEMM_OUTLINE void gather(uint8_t *__restrict to, const uint8_t *__restrict from,
                         const uint16_t *__restrict table, int row_bytes, int slivers,
                         int block_stride, int sliver_stride, int is_unsigned) {
  const int lead = uintptr_t(from) % kSliverRowBytes;
  const auto load = [](const uint8_t *row) { return aie::load_v<kSliverRowBytes>(row); };
  const auto next_row = [&]() GEMM_INLINE_BODY -> Row {
    if constexpr (kAligned) return load(from + *table++);
    // load_unaligned_v would take a move to get the shift out of each pointer.
    const int offset = lead + *table++;
    const uint8_t *low = from - lead + (offset & -kSliverRowBytes);
    return aie::shuffle_down_fill(load(low), load(low + kSliverRowBytes),
                                  offset & (kSliverRowBytes - 1));
  };
  const Row columns = load(unaligned::kByteNumbers);
  const auto kept = aie::lt(aie::concat(columns, columns), uint8_t(row_bytes));
  const uint8_t flip = kInput == Input::i8 ? is_unsigned << 7 : 0;
  const aie::accum<acc32, kVectorBytes> flips(aie::broadcast<uint8_t, kVectorBytes>(flip));
  constexpr int kLeast = kAligned ? 4 : kIfSeldomRun<kForManyRows<2>>;
  repeat<kLeast>(slivers, [&]() GEMM_INLINE_BODY {
    Words pairs[4];
    GEMM_UNROLL
    for (Words &pair : pairs) {
      const Row even = next_row();
      const auto both = aie::concat(even, next_row());
      pair = aie::vector_cast<int32_t>(kAligned ? both : aie::select(flip, both, kept));
    }
    if constexpr (kInputBytes < 4) {
      unzip(pairs[0], pairs[1], 2 * kInputBytes);
      unzip(pairs[2], pairs[3], 2 * kInputBytes);
    }
    if constexpr (kInputBytes == 1) {
      unzip(pairs[0], pairs[2], 2);
      unzip(pairs[1], pairs[3], 2);
    }
    GEMM_UNROLL
    for (int i = 0; i < 4; ++i) {
      if constexpr (kInput == Input::i8) {
        // The multiplier does the addition, as the shuffles keep the vector unit busy.
        const auto bytes = aie::vector_cast<uint8_t>(pairs[i]);
        const auto sum = aie::mac(flips, bytes, uint8_t(1)).template to_vector<uint8_t>();
        pairs[i] = aie::vector_cast<int32_t>(sum);
      }
      store_words(to + i % kSliverBlocks * block_stride + i / kSliverBlocks * kVectorBytes,
                  pairs[i]);
    }
    to += sliver_stride;
  });
}

// Transposes each block of at least four slivers.
template <int kBytes>
GEMM_OUTLINE void transpose(uint8_t *__restrict target, const uint8_t *__restrict source,
                            int slivers) {
  using Element =
      std::conditional_t<kBytes == 1, int8_t, std::conditional_t<kBytes == 2, int16_t, int32_t>>;
  constexpr int kHalf = kBlock / 2;
  auto *from = reinterpret_cast<const Element *>(source);
  auto *to = reinterpret_cast<Element *>(target);
  repeat<4>(slivers * kSliverBlocks, [&] {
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

// Writes blocks of accumulators as rows. In quarters, a block is four squares of 4 x 4.
template <bool kInQuarters>
GEMM_OUTLINE void unblock(uint8_t *__restrict to, const uint8_t *__restrict from, int block_rows,
                          int block_columns) {
  constexpr int kBlockBytes = kBlock * sizeof(int32_t);
  const int pitch = block_columns * kSide * sizeof(int32_t);
  repeat<1>(block_rows, [&] {
    uint8_t *column = to;
    repeat<1>(block_columns >> 1, [&] {
      uint8_t *row = column;
      GEMM_UNROLL
      for (int half = 0; half < kBlockBytes; half += 2 * kVectorBytes) {
        Words left[2], right[2];
        GEMM_UNROLL
        for (int i = 0; i < 2; ++i) {
          left[i] = load_words(from + half + i * kVectorBytes);
          right[i] = load_words(from + kBlockBytes + half + i * kVectorBytes);
        }
        if constexpr (kInQuarters) {
          zip(left[0], left[1], kSide / 2);
          zip(right[0], right[1], kSide / 2);
        }
        GEMM_UNROLL
        for (int i = 0; i < 2; ++i, row += 2 * pitch) {
          zip(left[i], right[i], kSide);
          store_words(row, left[i]);
          store_words(row + pitch, right[i]);
        }
      }
      from += 2 * kBlockBytes;
      column += kVectorBytes;
    });
    to += kSide * pitch;
  });
}

// In whole slivers.
GEMM_OUTLINE void clear(uint8_t *to, int bytes, int32_t word) {
  repeat<1>(ceildiv<kSliverBytes>(bytes), [&] {
    GEMM_UNROLL
    for (int i = 0; i < kSliverBytes; i += kVectorBytes) {
      store_words(to + i, aie::broadcast<int32_t, kWords>(word));
    }
    to += kSliverBytes;
  });
}

}  // namespace gemm::blocks
