// Adds one slice's products to a tile of sums.
//
// A few lines of one operand stay in registers while the other operand and the sums stream past.
// The one inner loop is then as long as the tile, and loads no more than the multiplier can use.
#pragma once

#include "gemm/arithmetic.h"
#include "gemm/blocks.h"
#if GEMM_BLOCK_FLOAT
#include "gemm/block_float_products.h"
#else
#include "gemm/products.h"
#endif

namespace gemm {

// The sums lie block by block, `panels` of them to a row of blocks.
struct Shape {
  int row_blocks, panels;

  int sums() const { return row_blocks * panels * kBlock; }
  // Whether to work out the transposed product, so that the longer side is the one that streams.
  bool swapped() const { return products::kMaySwap && row_blocks > panels; }
};

// Blocks of sums along one side of the tile.
struct Side {
  int blocks, step;
};

GEMM_SHARED void sweep(const uint8_t *__restrict a, const uint8_t *__restrict b,
                       const products::Sum *__restrict before, products::Sum *__restrict after,
                       Side held_side, Side passing_side) {
  using namespace products;
  using HeldReader = std::conditional_t<kHoldsA, AReader, BReader>;
  using PassingReader = std::conditional_t<kHoldsA, BReader, AReader>;
  const int trips = greater(passing_side.blocks, kPadsTrips ? kTripsToOverlap : 0);
  HeldReader held_reader(kHoldsA ? a : b);
  GEMM_KEEP_LOOP
  for (int left = held_side.blocks; left > 0; left -= kHeldAtOnce) {
    typename HeldReader::Line held[kHeldAtOnce];
    GEMM_UNROLL
    for (auto &line : held) held_reader.read(line);

    PassingReader reader(kHoldsA ? b : a);
    const Sum *from = before;
    Sum *to = after;
    repeat<kTripsToOverlap>(trips, [&] {
      typename PassingReader::Line passing;
      reader.read(passing);
      GEMM_UNROLL
      for (int i = 0; i < kHeldAtOnce; ++i) {
        accumulate(held[i], passing, from + i * held_side.step, to + i * held_side.step);
      }
      from += passing_side.step;
      to += passing_side.step;
    });
    before += kHeldAtOnce * held_side.step;
    after += kHeldAtOnce * held_side.step;
  }
}

GEMM_INLINE void multiply(const uint8_t *a, const uint8_t *b, int32_t *sums, Shape shape) {
  using namespace products;
  const Side down{shape.row_blocks, shape.panels * kBlock}, across{shape.panels, kBlock};
  const bool swapped = shape.swapped(), holds_rows = kHoldsA && !swapped;
  GEMM_KEEP_LOOP
  for (int index = 0; index < kPasses; ++index) {
    const Pass pass = pass_of(index);
    Sum *first = reinterpret_cast<Sum *>(sums) + pass.sums;
    sweep((swapped ? b : a) + pass.a_bytes, (swapped ? a : b) + pass.b_bytes, first, first,
          holds_rows ? down : across, holds_rows ? across : down);
  }
}

constexpr int kTilesOfSums = products::kKeepsLesserSums ? 2 : 1;

inline void clear_sums(int32_t *sums, Shape shape) {
  GEMM_KEEP_LOOP
  for (int i = 0; i < shape.sums(); i += kLanes) {
    GEMM_UNROLL
    for (int tile = 0; tile < kTilesOfSums; ++tile) {
      store_words(sums + tile * kMaxSums + i, aie::zeros<int32_t, kLanes>());
    }
  }
}

GEMM_INLINE void add_lesser(const int32_t *__restrict from, int32_t *__restrict to, int count) {
  if (count == 0) return;
  repeat_at_least<8>(steps_in<kLanes>(count), [&] {
    store_words(to, arithmetic::add(load_words(from), load_words(from + kMaxSums)));
    from += kLanes;
    to += kLanes;
  });
}

// Leaves one tile of sums, with each block in row order, once the last slice is in.
inline void finish_sums(int32_t *sums, Shape shape) {
  if constexpr (products::kKeepsLesserSums) add_lesser(sums, sums, shape.sums());
  auto *bytes = reinterpret_cast<uint8_t *>(sums);
  if (shape.swapped()) blocks::transpose<4>(bytes, bytes, shape.row_blocks * shape.panels);
  if constexpr (products::kSumsInQuarters) blocks::join_quarters(sums, sums, shape.sums());
}

}  // namespace gemm
