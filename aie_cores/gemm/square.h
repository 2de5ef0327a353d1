// The square variant's steps. Each object is one slice of a tile of fixed size, which a mem tile
// has cut out of long rows and into blocks. A's come down the column and B's along the row.
//
// The last chunk of K, like a tile at an edge, is moved back until it lies inside the matrix.
#pragma once

#include "gemm/tile.h"

namespace gemm {

template <bool kIsA>
constexpr bool kAlongRows = kIsA || GEMM_B_TRANSPOSED;
template <bool kIsA>
constexpr bool kTransposes = kAlongRows<kIsA> != wants_k_along_rows(kIsA);

class Steps {
 public:
  static constexpr int kRowStep = 16, kColumnStep = 32;

  void start_job(const Tile &tile) {
    const Job &job = tile.job;
    first_row_block_ = steps_in<kSide>(job.skipped_rows - tile.leading_rows);
    first_panel_ = steps_in<kSide>(job.skipped_columns[tile.core] - tile.leading_columns);
    whole_end_ = job.depth & -kChunk;
    moved_back_ = whole_end_ + kChunk - round_up(job.depth, 4 / kInputBytes);
  }

  void start_tile() { place_ = 0; }
  void start_operand() { operand_step_ = 0; }

  // An operand comes as a chunk for each core, or as one with a row for each; in f32, twice over.
  static int operand_steps(const Job &job, Operand operand) {
    const int chunks = operand.broadcast == Broadcast::none ? busy_cores(job) : 1;
    return chunks * (operand.element_bytes == 4 ? 2 * kSlices : kSlices);
  }

  // Every step of the products takes the same objects.
  void plan_product(const Tile &tile, Control &control) {
    control.column_objects = tile.job.a_extent[tile.core] > 0;
    control.row_objects = tile.job.b_extent[tile.core] > 0;
  }

  void plan_operand(const Tile &, Operand, Control &control) {
    control.column_objects = 1;
    control.row_objects = 0;
  }

  // In a core that has work, these stand for the steps of the products.
#if GEMM_BLOCK_FLOAT
  template <bool kIsA>
  void convert(Tile &tile, uint8_t *object) {
    constexpr Layout kLayout = kIsA ? kALayout : kBLayout;
    parts::split<kLayout.line_step, kLayout.depth_step, kTransposes<kIsA>>(
        ready<kIsA>(tile, object), kIsA ? tile.shape.row_blocks : tile.shape.panels,
        kIsA ? tile.slices.a : tile.slices.b(tile.shape));
  }

  void add_converted(Tile &tile) { add(tile, tile.slices.a, tile.slices.b(tile.shape)); }
#else
  void add_objects(Tile &tile, uint8_t *a, uint8_t *b) {
    add(tile, ready<true>(tile, a), ready<false>(tile, b));
  }
#endif

  // In any other core, a step only takes its objects.
  void take_column(Tile &tile, const uint8_t *object, int operand) {
    if constexpr (kFused) {
      if (operand >= 0) combine(tile, object, operand);
    }
  }

  void take_row(Tile &, const uint8_t *) {}
  void product_step(Tile &) {}
  void operand_step(Tile &, int) { ++operand_step_; }

 private:
  static constexpr int kChunk = GEMM_CHUNK_BYTES / kInputBytes;
  static_assert(kMaxColumns * 2 == GEMM_CHUNK_BYTES);

  static constexpr int kSlices = GEMM_CHUNK_BYTES / kSliceBytes, kRowBlocks = kMaxRows / kSide;

  static int busy_cores(const Job &job) {
    int cores = 1;
    while (cores < kCoresPerColumn && job.columns[cores] > 0) ++cores;
    return cores;
  }

  template <bool kIsA>
  GEMM_INLINE uint8_t *ready(const Tile &tile, uint8_t *object) const {
    constexpr Layout kLayout = kIsA ? kALayout : kBLayout;
    constexpr int kLines = (kIsA ? kMaxRows : kMaxColumns) / kSide;
    if (place_ >= whole_end_) {
      const int place = place_ - moved_back_;
      const Span span{lesser(greater(whole_end_ - place, 0), kSliceDepth),
                      lesser(tile.job.depth - place, kSliceDepth)};
      if (!span.whole()) clear_outside(span, object, kLines, kLayout, kAlongRows<kIsA>);
    }
    // A conversion transposes for nothing.
    if constexpr (kTransposes<kIsA> && !kBlockFloat) {
      blocks::transpose<kInputBytes>(object, object, kLines * kSliceBlocks);
    }
    return object + (kIsA ? first_row_block_ : first_panel_) * kLayout.line_step * kBlockBytes;
  }

  GEMM_INLINE void add(Tile &tile, const uint8_t *a, const uint8_t *b) {
    place_ += kSliceDepth;
    multiply(a, b, tile.sums, tile.shape);
  }

  // The mem tile cuts an operand's lines into pieces as it does A's, which is undone here.
  void combine(Tile &tile, const uint8_t *object, int index) const {
    const Operand operand = tile.job.operands[index];
    const bool one_row = operand.broadcast == Broadcast::one_row;
    const int panels = operand.element_bytes == 4 ? 1 : 2;
    const int chunks = one_row ? 1 : busy_cores(tile.job);
    const int half = operand_step_ >= chunks * kSlices, slice = operand_step_ & (kSlices - 1);
    const int panel = (half * kSlices + slice) * panels - first_panel_;
    if (panel < 0 || panel >= tile.shape.panels) return;

    constexpr int kPlaneBytes = kALayout.depth_step * kBlockBytes;
    post::Scratch &scratch = tile.post_scratch;
    if (one_row) {
      auto *rows = reinterpret_cast<uint8_t *>(scratch.temporary + post::kMaxCount / 2);
      blocks::scatter<kInputBytes>(object, kPlaneBytes, 1, rows, kSliceBytes);
      post::load_operand(rows + tile.core * kSliceBytes, 0, panels, operand.element_bytes, scratch);
    }
    // Where this core's blocks lie among those of this chunk.
    const bool in_turn = tile.core < tile.job.cores_in_turn;
    const int step = in_turn ? tile.job.cores_in_turn : 1;
    const int chunk = unsigned(operand_step_) / kSlices - half * chunks;
    const int first = in_turn ? tile.core : tile.core * kRowBlocks;
    int place = first + first_row_block_ * step - chunk * kRowBlocks;
    for (int block = 0; block < tile.shape.row_blocks; ++block, place += step) {
      if (!one_row) {
        if (unsigned(place) >= kRowBlocks) continue;
        const uint8_t *from = object + place * kBlockBytes;
        if (panels == 1) {
          blocks::scatter<kInputBytes>(from, kPlaneBytes, 1,
                                       reinterpret_cast<uint8_t *>(scratch.operand), kSliceBytes);
        } else if (kInputBytes == 2) {
          post::widen_block(from, scratch.operand);
          post::widen_block(from + kPlaneBytes, scratch.operand + kBlock);
        }
      }
      tile.combine(index, block, panel, panels);
    }
  }

  int first_row_block_, first_panel_;
  int place_;                   // along K, as if no chunk had been moved
  int whole_end_, moved_back_;  // where the whole chunks end, and how far the last one is moved
  int operand_step_;
};

}  // namespace gemm
