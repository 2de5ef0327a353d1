// A pass combines some of the window's taps, over a tile as if that were one long row. So every
// vector is full, whatever the shape. Windows that straddle two rows are computed too, and dropped.
#pragma once

#include <utility>

#include "pool/job.h"
#include "pool/vectors.h"

namespace pool {

// One tap of consecutive windows.
struct Tap {
  const uint8_t *block;
  int shift;
  int step;

  Tap(Space space, Address address, int step)
      : block(space.at(block_of(address))), shift(within_block(address)), step(step) {}

  template <typename Vector, bool kAligned>
  Vector next() {
    Vector value = Vector::load(block);
    if constexpr (!kAligned) value = value.slid(Vector::load(block + kBlock), shift);
    block += step;
    return value;
  }
};

// The innermost loop of a pass: how many vectors, and how far apart.
struct Loop {
  int count;
  int source_step;
  int target_step;
};

// Which taps start on a block, and so need no shuffle.
enum Aligned { kNone, kFirst, kAll };

template <typename R, Aligned kAligned, typename... Taps>
inline void combine_all(uint8_t *target, Loop loop, Tap first, Taps... others) {
  using Vector = typename R::Vector;
  for_each_target(target, loop.target_step, loop.count, [&](uint8_t *to) {
    Vector so_far = first.next<Vector, kAligned != kNone>();
    ((so_far = R::combine(so_far, others.template next<Vector, kAligned == kAll>())), ...);
    so_far.store(to);
  });
}

// Each loop adds two more taps to the target, and the last perhaps one.
template <typename R, Aligned kAligned>
[[gnu::noinline]] void combine_taps(Space space, const Pass &pass, Loop loop) {
  uint8_t *target = space.at(pass.target);
  const int step = loop.source_step, tap_bytes = pass.tap_bytes;
  Address next = pass.source + tap_bytes;
  Tap first(space, pass.source, step);
  int left = pass.taps - 1 + (pass.extra_tap != 0);
  for (; left >= 2; left -= 2, next += 2 * tap_bytes) {
    const Address third = left == 2 && pass.extra_tap ? pass.extra_tap : next + tap_bytes;
    combine_all<R, kAligned>(target, loop, first, Tap(space, next, step), Tap(space, third, step));
    if (left == 2) return;
    first = Tap(space, pass.target, loop.target_step);
  }
  combine_all<R, kAligned>(target, loop, first, Tap(space, next, step));
}

// A dense pass covers the whole tile. A pass per row skips the rows between the wanted ones, and
// loops along or across them, whichever gives the longer loop.
template <typename R>
inline void apply_taps(Space space, Pass pass, int rows) {
  Loop inner{blocks_for(pass.first_row_bytes), kBlock, kBlock};
  Loop outer{rows, pass.row_bytes, inner.count * kBlock};
  if (pass.kind == PassKind::kDense) {
    inner.count = blocks_for(pass.first_row_bytes + (rows - 1) * pass.row_bytes);
    outer.count = 1;
  } else if (rows > inner.count && rows >= kLeastBlocks && within_block(pass.row_bytes) == 0) {
    std::swap(inner, outer);
  }
  for (; outer.count > 0; --outer.count) {
    if (within_block(pass.source)) {
      combine_taps<R, kNone>(space, pass, inner);
    } else if (within_block(pass.tap_bytes | pass.extra_tap)) {
      combine_taps<R, kFirst>(space, pass, inner);
    } else {
      combine_taps<R, kAll>(space, pass, inner);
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
      return aie::interleave_unzip(low.field[i], high.field[i], pixel_bytes);
    };
    R::combine(Vector::each([&](int i) { return parted(i).first; }),
               Vector::each([&](int i) { return parted(i).second; }))
        .store(to);
    source += 2 * kBlock;
  });
}

// A row of the tile that is read block after block, each block once.
template <typename Vector, bool kAligned>
struct RowReader {
  const uint8_t *block;
  int shift;
  Vector held;

  RowReader(const uint8_t *source, int offset)
      : block(source + block_of(offset)), shift(within_block(offset)), held(Vector::load(block)) {}

  Vector next() {
    const Vector low = held;
    block += kBlock;
    if constexpr (kAligned) return Vector::load(block - kBlock);
    held = Vector::load(block);
    return low.slid(held, shift);
  }
};

// Both axes of a square window in one loop. Neighbouring outputs share the column results, which
// slide past in registers.
template <typename R, int kSide, bool kAlignedRows = false>
inline void apply_square(uint8_t *target, const uint8_t *source, int count, int row_bytes,
                         int pixel_bytes) {
  using Vector = typename R::Vector;
  RowReader<Vector, kAlignedRows> second(source, row_bytes), last(source, (kSide - 1) * row_bytes);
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
[[gnu::noinline]] void apply_pass(const Job &job, Space space, const Pass &pass, int rows) {
  uint8_t *target = space.at(pass.target);
  const uint8_t *source = space.at(pass.source);
  if (pass.kind == PassKind::kDense || pass.kind == PassKind::kPerRow) {
    apply_taps<R>(space, pass, rows);
  } else if (pass.kind == PassKind::kNeighbours) {
    combine_neighbours<R>(target, source, blocks_for(rows * pass.first_row_bytes), job.pixel_bytes);
  } else if constexpr (R::Vector::kFields == 1) {
    // Rows that a stride steps over are skipped if they are long.
    const int row_bytes = pass.row_bytes, tap_bytes = pass.tap_bytes;
    const int pixel_bytes = job.pixel_bytes;
    int wanted_bytes = pass.first_row_bytes, last = (rows - 1) * row_bytes;
    if (row_bytes - wanted_bytes < POOL_SKIPPED_BYTES) wanted_bytes += std::exchange(last, 0);
    for (int start = 0; start <= last; start += row_bytes) {
      const int first = block_of(start), count = blocks_for(within_block(start) + wanted_bytes);
      if (pass.kind == PassKind::kFused2X2) {
        apply_square<R, 2>(target + first, source + first, count, tap_bytes, pixel_bytes);
      } else if (!requires { requires R::kAlignsRows; } || within_block(tap_bytes)) {
        apply_square<R, 3>(target + first, source + first, count, tap_bytes, pixel_bytes);
      } else {
        apply_square<R, 3, true>(target + first, source + first, count, tap_bytes, pixel_bytes);
      }
    }
  }
}

template <typename R>
inline void apply_passes(const Job &job, Space space, int first, int end, int rows) {
  const Pass *passes = table_at<Pass>(job, job.at.passes);
  for (; first < end; ++first) apply_pass<R>(job, space, passes[first], rows);
}

}  // namespace pool
