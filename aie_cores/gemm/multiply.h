// The matrix kernel: adds one step of K to a tile of accumulators, which lie block by block.
//
// The accumulators pass through the registers in strips of a few blocks, in one loop as long as the
// tile. A loop for each row of blocks would spend a third of its time in filling and draining.
#pragma once

#include "gemm/config.h"

namespace gemm {

constexpr int kStripBlocks = GEMM_STRIP_BLOCKS;

// Where one pass over a tile starts, in bytes.
struct Pass {
  int a, b, c;
};

}  // namespace gemm

#if GEMM_BLOCK_FLOAT
#include "gemm/block_float_products.h"
#else
#include "gemm/products.h"
#endif

namespace gemm {

// The accumulators of one trip.
struct Strips {
  products::Strip of[products::kStripsAtOnce];

  GEMM_INLINE void load(const products::Sum *from) {
    each([&](auto &sums, int at) { sums = aie::load_v<products::kSize>(from + at); });
  }

  GEMM_INLINE void store(products::Sum *to) {
    each([&](auto &sums, int at) { aie::store_v(to + at, sums); });
  }

 private:
  template <typename Visit>
  GEMM_INLINE void each(Visit visit) {
    int at = 0;
    GEMM_UNROLL
    for (products::Strip &strip : of) {
      GEMM_UNROLL
      for (auto &sums : strip) {
        visit(sums, at);
        at += products::kSize;
      }
    }
  }
};

// It runs on past a tile's last block, so that its trips are whole and enough to overlap.
// `before` moves on by `strip_bytes` for each strip.
GEMM_OUTLINE void multiply_pass(int rows, int columns, int b_stride, const uint8_t *__restrict a,
                                const uint8_t *__restrict b, const uint8_t *__restrict before,
                                int strip_bytes, products::Sum *__restrict after) {
  using namespace products;
  constexpr int kTripBlocks = kStripsAtOnce * kStripBlocks;
  static_assert(kTripBlocks * kTripsToOverlap == GEMM_LEAST_BLOCKS);
  const int trips = ceildiv<kTripBlocks>(rows * columns);
  const int to_next_row = b_stride - (columns - kStripBlocks) * kPanelBytes;
  int columns_left = columns;
  // Where trips cannot overlap, each stores the sums of the one before while it multiplies.
  constexpr bool kStoresLate = kTripsToOverlap == 1;
  Strips strips;
  Sum *place = after;
  if constexpr (kStoresLate) strips.load(reinterpret_cast<const Sum *>(before));
  repeat<kTripsToOverlap>(greater(trips, kTripsToOverlap), [&]() GEMM_INLINE_BODY {
    if constexpr (kStoresLate) strips.store(place);
    GEMM_UNROLL
    for (Strip &strip : strips.of) {
      add_strip(a, b, reinterpret_cast<const Sum *>(before), strip);
      before += strip_bytes;
      const bool ends_row = columns_left == kStripBlocks;
      columns_left = ends_row ? columns : columns_left - kStripBlocks;
      a += ends_row ? kPanelBytes : 0;
      b += ends_row ? to_next_row : kStripBlocks * kPanelBytes;
    }
    place = after;
    after += kTripBlocks * kBlock;
    if constexpr (!kStoresLate) strips.store(place);
  });
  if constexpr (kStoresLate) strips.store(place);
}

// Given the address of some zeros, the sums start from those, which saves clearing the tile.
GEMM_INLINE void multiply(const Multiply &command, const uint8_t *a, const uint8_t *b,
                          uint8_t *memory, int zeros = 0) {
  constexpr int kStripBytes = kStripBlocks * kBlock * sizeof(products::Sum);
  LOOP_ROLLED
  for (int index = 0; index < products::kPasses; ++index) {
    const Pass pass = products::pass_of(index, command.second_tile);
    const int sums = command.c + pass.c;
    multiply_pass(command.a_panels, command.b_panels, command.b_stride, a + pass.a, b + pass.b,
                  memory + (zeros ? zeros : sums), zeros ? 0 : kStripBytes,
                  reinterpret_cast<products::Sum *>(memory + sums));
  }
}

}  // namespace gemm
