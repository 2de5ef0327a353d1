// The window's taps, applied to a tile as if it were one long row. Every vector is full, whatever
// the shape. Windows that straddle two rows are computed too, and never picked.
#pragma once

#include "pool/job.h"
#include "pool/vectors.h"

namespace pool {

// One tap of consecutive windows.
struct Tap {
  const uint8_t *block;
  int shift;
  int step;

  Tap(const uint8_t *memory, Address address, int step)
      : block(memory + block_of(address)), shift(within_block(address)), step(step) {}

  template <typename Vector, bool kAligned>
  Vector next() {
    Vector value = Vector::load(block);
    if constexpr (!kAligned) value = value.slid(Vector::load(block + kBlock), shift);
    block += step;
    return value;
  }
};

// The innermost loop of a pass: how many vectors, and how far apart.
struct Sweep {
  int count;
  int source_step;
  int target_step;
};

template <typename R, bool kAligned>
inline void combine_three(uint8_t *target, Sweep sweep, Tap a, Tap b, Tap c) {
  using Vector = typename R::Vector;
  for_each_target(target, sweep.target_step, sweep.count, [&](uint8_t *to) {
    const Vector first_two = R::combine(a.next<Vector, kAligned>(), b.next<Vector, kAligned>());
    R::combine(first_two, c.next<Vector, kAligned>()).store(to);
  });
}

template <typename R, bool kAligned>
[[gnu::noinline]] void combine_taps(const Job &job, uint8_t *memory, const Pass &pass,
                                    Sweep sweep) {
  const auto tap = [&](int number) {
    if (number >= pass.taps) return Tap(memory, job.identity, 0);
    return Tap(memory, pass.source + number * pass.tap_bytes, sweep.source_step);
  };
  const Tap so_far(memory, pass.target, sweep.target_step);
  Tap first = tap(0);
  int number = 1;
  do {
    combine_three<R, kAligned>(memory + pass.target, sweep, first, tap(number), tap(number + 1));
    first = so_far;
    number += 2;
  } while (number < pass.taps);
}

// A dense pass sweeps the whole tile. A pass per row skips the rows between the wanted ones, and
// sweeps along or across them, whichever gives the longer loop.
template <typename R>
inline void apply_taps(const Job &job, uint8_t *memory, Pass pass, int rows) {
  Sweep inner{blocks_for(pass.first_row_bytes), kBlock, kBlock};
  Sweep outer{rows, pass.row_bytes, inner.count * kBlock};
  if (pass.kind == kDense) {
    inner.count = blocks_for(pass.first_row_bytes + (rows - 1) * pass.row_bytes);
    outer.count = 1;
  } else if (rows > inner.count && rows >= kLeastBlocks && within_block(pass.row_bytes) == 0) {
    const Sweep along = inner;
    inner = outer;
    outer = along;
  }
  for (; outer.count > 0; --outer.count) {
    if (within_block(pass.source | pass.tap_bytes) == 0) {
      combine_taps<R, true>(job, memory, pass, inner);
    } else {
      combine_taps<R, false>(job, memory, pass, inner);
    }
    pass.source += outer.source_step;
    pass.target += outer.target_step;
  }
}

// Combines each pixel with its neighbour, which halves the data.
template <typename R>
inline void combine_neighbours(uint8_t *target, const uint8_t *source, int count, int pixel_bytes) {
  using Vector = typename R::Vector;
  for_each_target(target, kBlock, count, [&](uint8_t *to) {
    const Vector low = Vector::load(source), high = Vector::load(source + kBlock);
    const auto parted = [&](int i) {
      return aie::interleave_unzip(low.plane[i], high.plane[i], pixel_bytes);
    };
    R::combine(Vector::each([&](int i) { return parted(i).first; }),
               Vector::each([&](int i) { return parted(i).second; }))
        .store(to);
    source += 2 * kBlock;
  });
}

// A row of the tile that is read block after block, each block once.
template <typename Vector>
struct RowReader {
  const uint8_t *block;
  int shift;
  Vector held;

  RowReader(const uint8_t *source, int offset)
      : block(source + block_of(offset)), shift(within_block(offset)), held(Vector::load(block)) {}

  Vector next() {
    const Vector low = held;
    block += kBlock;
    held = Vector::load(block);
    return low.slid(held, shift);
  }
};

// Both axes of a square window in one loop. Neighbouring outputs share the column results, which
// slide past in registers.
template <typename R, int kSide>
inline void apply_square(uint8_t *target, const uint8_t *source, int count,
                         int row_bytes, int pixel_bytes) {
  using Vector = typename R::Vector;
  RowReader<Vector> second(source, row_bytes), last(source, (kSide - 1) * row_bytes);
  const auto next_columns = [&] {
    const Vector upper = R::combine(Vector::load(source), second.next());
    source += kBlock;
    return kSide == 2 ? upper : R::combine(upper, last.next());
  };
  Vector columns = next_columns();
  for_each_target(target, kBlock, count, [&](uint8_t *to) {
    const Vector ahead = next_columns();
    Vector windows = R::combine(columns, columns.slid(ahead, pixel_bytes));
    if constexpr (kSide == 3) windows = R::combine(windows, columns.slid(ahead, 2 * pixel_bytes));
    windows.store(to);
    columns = ahead;
  });
}

template <typename R>
inline void apply_pass(const Job &job, uint8_t *memory, const Pass &pass, int rows) {
  uint8_t *target = memory + pass.target;
  const uint8_t *source = memory + pass.source;
  if (pass.kind == kDense || pass.kind == kPerRow) {
    apply_taps<R>(job, memory, pass, rows);
  } else if (pass.kind == kNeighbours) {
    combine_neighbours<R>(target, source, blocks_for(rows * pass.first_row_bytes), job.pixel_bytes);
  } else if constexpr (R::Vector::kPlanes == 1) {
    const int count = blocks_for(pass.first_row_bytes + (rows - 1) * pass.row_bytes);
    if (pass.kind == kFused2x2) {
      apply_square<R, 2>(target, source, count, pass.tap_bytes, job.pixel_bytes);
    } else {
      apply_square<R, 3>(target, source, count, pass.tap_bytes, job.pixel_bytes);
    }
  }
}

}  // namespace pool
