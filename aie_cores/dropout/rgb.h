// Shuffles of three channels. They are the commonest, and would take the most rounds in shuffle.h.
#pragma once

#include "dropout/basics.h"

namespace dropout {

constexpr int kPairBytes = 2 * kBlock;

// Transposes three pairs of vectors, by the rounds of zips that shuffle.h describes.
template <int kElementBytes, bool kToPlanes>
[[gnu::always_inline]] inline void zip_rounds(Bytes (&vectors)[6]) {
#pragma GCC unroll 8
  for (int run = kElementBytes; run < kPairBytes; run *= 2) {
    Bytes zipped[6];
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) {
      if constexpr (kToPlanes) {
        const auto [low, high] = aie::interleave_zip(vectors[i], vectors[3 + i], kElementBytes);
        zipped[2 * i] = low, zipped[2 * i + 1] = high;
      } else {
        const auto [even, odd] =
            aie::interleave_unzip(vectors[2 * i], vectors[2 * i + 1], kElementBytes);
        zipped[i] = even, zipped[3 + i] = odd;
      }
    }
#pragma GCC unroll 6
    for (int i = 0; i < 6; ++i) vectors[i] = zipped[i];
  }
}

// Takes a pair of vectors of each plane at a time, so that the rounds stay in the registers.
template <int kElementBytes, bool kToPlanes>
void transpose_rgb(uint8_t *__restrict target, const uint8_t *__restrict source, int plane_bytes,
                      int plane_step) {
  const int source_step = kToPlanes ? kPairBytes : plane_step;
  const int target_step = kToPlanes ? plane_step : kPairBytes;
  for (int done = 0; done < plane_bytes; done += kPairBytes) {
    Bytes vectors[6];
#pragma GCC unroll 6
    for (int i = 0; i < 6; ++i) {
      vectors[i] = load_block(source + i / 2 * source_step + i % 2 * kBlock);
    }
    zip_rounds<kElementBytes, kToPlanes>(vectors);
#pragma GCC unroll 6
    for (int i = 0; i < 6; ++i) {
      aie::store_v(target + i / 2 * target_step + i % 2 * kBlock, vectors[i]);
    }
    source += (kToPlanes ? 3 : 1) * kPairBytes;
    target += (kToPlanes ? 1 : 3) * kPairBytes;
  }
}

// Swaps the first and last byte of each three. It reads a block beyond each end.
inline void swap_red_and_blue(uint8_t *__restrict target, const uint8_t *__restrict source,
                              uint32_t bytes) {
  const auto thirds = [](int n) {
    return aie::mask<kBlock>::from_uint64(0x9249249249249249 << n % 3);
  };
  LOOP_AT_LEAST(2)
  for (int left = greater(bytes, 6 * kBlock); left > 0; left -= 3 * kBlock) {
    // The first whole pixel of each vector starts two bytes later than that of the one before.
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i, source += kBlock, target += kBlock) {
      const Bytes here = load_block(source);
      const Bytes ahead = aie::shuffle_down_fill(here, load_block(source + kBlock), 2);
      const Bytes behind = aie::shuffle_up_fill(here, load_block(source - kBlock), 2);
      const Bytes begun = aie::select(here, ahead, thirds(2 * i));
      aie::store_v(target, aie::select(begun, behind, thirds(2 * i + 2)));
    }
  }
}

}  // namespace dropout
