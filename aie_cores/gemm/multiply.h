// Adds one slice's products to a tile of sums.
//
// The sums stream past in strips of a few blocks, in one loop as long as the tile. A loop for each
// row of blocks would spend a third of its time in filling and draining.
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
  // A sweep may run on past the last block, so that its trips are whole and can overlap.
  int room() const { return greater(round_up(sums(), kSumsStep), 2 * kSumsStep); }
};

// The sums that one trip of a sweep makes.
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

GEMM_SHARED void sweep(const uint8_t *__restrict a, const uint8_t *__restrict b,
                       const products::Sum *__restrict before, products::Sum *__restrict after,
                       Shape shape) {
  using namespace products;
  constexpr int kTripBlocks = kStripsAtOnce * kStripPanels;
  static_assert(kSumsStep % (kTripBlocks * kBlock) == 0);
  static_assert(kTripsToOverlap * kTripBlocks * kBlock <= 2 * kSumsStep);
  const uint8_t *rows = a, *columns = b;
  const int trips = steps_in<kTripBlocks>(shape.row_blocks * shape.panels);
  int panels_left = shape.panels;
  // Where trips cannot overlap, each stores the sums of the one before while it multiplies.
  constexpr bool kStoresLate = kTripsToOverlap == 1;
  Strips strips;
  Sum *place = after;
  if constexpr (kStoresLate) strips.load(before);
  repeat_at_least<kTripsToOverlap>(greater(trips, kTripsToOverlap), [&]() GEMM_INLINE_BODY {
    if constexpr (kStoresLate) strips.store(place);
    GEMM_UNROLL
    for (Strip &strip : strips.of) {
      add_strip(rows, columns, before, strip);
      before += kStripPanels * kBlock;
      const bool ends_row = panels_left == kStripPanels;
      panels_left = ends_row ? shape.panels : panels_left - kStripPanels;
      rows += ends_row ? kALineStep : 0;
      columns = ends_row ? b : columns + kStripPanels * kBLineStep;
    }
    place = after;
    after += kTripBlocks * kBlock;
    if constexpr (!kStoresLate) strips.store(place);
  });
  if constexpr (kStoresLate) strips.store(place);
}

GEMM_INLINE void multiply(const uint8_t *a, const uint8_t *b, int32_t *sums, Shape shape) {
  GEMM_KEEP_LOOP
  for (int index = 0; index < products::kPasses; ++index) {
    const Pass pass = products::pass_of(index, shape.room());
    auto *first = reinterpret_cast<products::Sum *>(sums) + pass.sums;
    sweep(a + pass.a_bytes, b + pass.b_bytes, first, first, shape);
  }
}

// The tiles that the multiplier adds to. A long sum's totals follow them.
constexpr int kTilesOfSums = products::kKeepsLesserSums ? 2 : 1;
constexpr bool kHasTotals = !GEMM_SQUARE && kInput != Input::i8;

// In whole blocks.
GEMM_SHARED void clear(int32_t *words, int count) {
  GEMM_KEEP_LOOP
  for (; count > 0; count -= kBlock, words += kBlock) {
    GEMM_UNROLL
    for (int i = 0; i < kBlock; i += kLanes) store_words(words + i, aie::zeros<int32_t, kLanes>());
  }
}

// Adds one tile to another. What the addition rounds off stays behind, as in Kahan's summation.
GEMM_SHARED void move_sums(const int32_t *__restrict parts, const int32_t *__restrict totals,
                           int32_t *__restrict new_parts, int32_t *__restrict new_totals,
                           int count) {
  using namespace arithmetic;
  // Beside an epilogue, npu1 has no program memory for more trips to overlap.
  constexpr int kLeast = if_room(kFused && __AIE_ARCH__ == 20 ? 2 : 8, 1);
  repeat_at_least<kLeast>(steps_in<kLanes>(count), [&] {
    const Words part = load_words(parts), before = load_words(totals), total = add(before, part);
    const Words rest = sub(part, sub(total, before));
    store_words(new_totals, total);
    // An infinite total would leave NaN behind.
    const auto finite = aie::lt(magnitude(total), F32::kInfinity);
    store_words(new_parts, aie::select(int32_t(0), rest, finite));
    parts += kLanes;
    totals += kLanes;
    new_parts += kLanes;
    new_totals += kLanes;
  });
}

// Adds some tiles that follow each other to one more.
inline void move_tiles(int32_t *from, int tiles, int32_t *to, int room) {
  GEMM_KEEP_LOOP
  for (; tiles > 0; --tiles, from += room) move_sums(from, to, from, to, room);
}

}  // namespace gemm
