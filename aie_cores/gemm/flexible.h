// The steps of the tall and skinny variants and of convolution. Tiles have any size, and exactly
// their words are sent.
//
// A step takes one chunk of K. In a convolution it takes one tap of one chunk of the channels, and
// the patch of A stays for all the taps.
#pragma once

#include "gemm/inbox.h"
#include "gemm/taps.h"
#include "gemm/tile.h"

namespace gemm {

class Steps {
 public:
  static constexpr int kRowStep = kSide, kColumnStep = 16;

  void start_job(Tile &tile) {
    column_ = row_ = {0, 0};
    int32_t *zeros = tile.sums + kTilesOfSums * tile.shape.room();
    clear(zeros, kZeroBytes / 4);
    column_bytes_ = reinterpret_cast<uint8_t *>(zeros) + kZeroBytes;
    chunk_ = 0;
    const Job &job = tile.job;
    if (kHasTaps && job.window.tile_width > 0) {
      taps_.start_job(job.window, tile.first_row, tile.shape.row_blocks * kSide);
    }
    columns_below_ = all_columns_ = 0;
    GEMM_KEEP_LOOP
    for (int core = 0; core < (tile.shares_rows() ? 1 : kCoresPerColumn); ++core) {
      if (core == tile.core) columns_below_ = all_columns_;
      all_columns_ += job.columns[core];
    }
  }

  void start_tile() { done_ = down_ = across_ = 0; }
  void start_operand() { row_block_ = 0; }

  // A whole operand comes eight rows at a time, for all the column's cores together.
  static int operand_steps(const Job &job, Operand operand) {
    return operand.broadcast == Broadcast::none ? steps_in<kSide>(job.rows) : 1;
  }

  void plan_product(const Tile &tile, Control &control) {
    const int chunk = lesser(tile.job.chunk, tile.job.depth - done_);
    if (chunk != chunk_) size_pieces(tile, chunk);
    // The patch that is already here must not move.
    const bool first_tap = (down_ | across_) == 0;
    control.column_objects =
        first_tap ? column_.missing_objects(column_bytes_, by_column_.bytes) : 0;
    control.row_objects = row_.missing_objects(row_bytes_, by_row_.bytes);
  }

  void plan_operand(const Tile &tile, Operand operand, Control &control) {
    const int rows = tile.job.rows, pitch = round_up(all_columns_ * operand.element_bytes, 4);
    const int own = columns_below_ * operand.element_bytes;
    if (operand.broadcast == Broadcast::one_column) operand_ = {0, 4 * rows, 4 * tile.first_row};
    else if (operand.broadcast == Broadcast::one_row) operand_ = {0, pitch, own};
    else operand_ = {pitch, pitch * lesser(kSide, rows - row_block_ * kSide), own};
    control.column_objects = column_.missing_objects(column_bytes_, operand_.bytes);
    control.row_objects = 0;
  }

  void take_column(Tile &, const uint8_t *object, int) { column_.append(column_bytes_, object); }
  void take_row(Tile &, const uint8_t *object) { row_.append(row_bytes_, object); }

  void product_step(Tile &tile) {
    if (!tile.idle()) add_chunk(tile);
    const int across = across_ + 1, down = down_ + 1;
    const bool ends_row = across == tile.job.window.taps_across;
    const bool ends_window = down == tile.job.window.taps_down;
    row_.head += by_row_.bytes;
    across_ = ends_row ? 0 : across;
    if (!ends_row) return;
    down_ = ends_window ? 0 : down;
    if (!ends_window) return;
    column_.head += by_column_.bytes;
    done_ += chunk_;
  }

  void operand_step(Tile &tile, int index) {
    combine(tile, index, column_bytes_ + column_.head + operand_.own);
    column_.head += operand_.bytes;
    ++row_block_;
  }

 private:
  // What one step takes of a matrix, and where this core's part of that starts.
  struct Piece {
    int pitch, bytes, own;
  };

  // Where a slice finds an operand.
  struct Source {
    const uint8_t *first;
    int pitch;
    bool k_along_rows;

    // f16's conversions take the program memory of the aligned loops, and dwarf what they save.
    bool aligned() const {
      return kInput != Input::f16 && ((uintptr_t(first) | pitch) & (kSliceBytes - 1)) == 0;
    }
  };

  // Before the column's inbox. They stand for a convolution's padding, a chunk of channels long.
  static constexpr int kZeroBytes = 512;
  static_assert(GEMM_ROW_STEP_BYTES / kColumnStep + 2 * kVectorBytes <= kZeroBytes);

  void size_pieces(const Tile &tile, int chunk) {
    const Job &job = tile.job;
    const auto piece = [=](int extent, bool k_along_rows, int skipped) {
      const int pitch = round_up((k_along_rows ? chunk : extent) * kInputBytes, 4);
      return Piece{pitch, pitch * (k_along_rows ? extent : chunk),
                   skipped * (k_along_rows ? pitch : kInputBytes)};
    };
    const Piece a = piece(job.a_extent[tile.core], !job.a_transposed, 0);
    const Piece b =
        piece(job.b_extent[tile.core], job.b_transposed, job.b_by_column ? columns_below_ : 0);
    by_column_ = job.b_by_column ? b : a;
    by_row_ = job.b_by_column ? a : b;
    chunk_ = chunk;
  }

  void add_chunk(Tile &tile) {
    const Job &job = tile.job;
    const Shape shape = tile.shape;
    const uint8_t *by_column = column_bytes_ + column_.head + by_column_.own;
    const uint8_t *by_row = row_bytes_ + row_.head;
    const bool swaps = job.b_by_column;
    Source a{swaps ? by_row : by_column, (swaps ? by_row_ : by_column_).pitch, !job.a_transposed};
    Source b{swaps ? by_column : by_row, (swaps ? by_column_ : by_row_).pitch, !!job.b_transposed};
    const int16_t *tap = nullptr;
    if (kHasTaps && job.window.tile_width > 0) {
      tap = taps_.offsets(job.window, down_, across_, shape.row_blocks * kSide, a.pitch,
                          -kZeroBytes - (column_.head & -kVectorBytes));
    }

    uint8_t *a_planes = tile.slices.a, *b_planes = tile.slices.b(shape);
    uint8_t *a_blocks = parts::kAsGathered ? a_planes : tile.slices.gathered;
    uint8_t *b_blocks = parts::kAsGathered ? b_planes : tile.slices.gathered;
    GEMM_KEEP_LOOP
    for (int left = chunk_; left > 0; left -= kSliceDepth) {
      const Span span{0, lesser(left, kSliceDepth)};
      if (tap) gather_tap(a, tap, shape.row_blocks, a_blocks);
      else gather(a, shape.row_blocks, a_blocks);
      prepare<true>(a_blocks, shape.row_blocks, span, a.k_along_rows, a_planes);
      gather(b, shape.panels, b_blocks);
      prepare<false>(b_blocks, shape.panels, span, b.k_along_rows, b_planes);
      multiply(a_planes, b_planes, tile.sums, shape);
    }
  }

  template <bool kIsA>
  GEMM_INLINE static void prepare(uint8_t *slice, int lines, Span span, bool k_along_rows,
                                  uint8_t *planes) {
    if (!span.whole()) clear_outside(span, slice, lines, kLineByLine, k_along_rows);
    if (k_along_rows != wants_k_along_rows(kIsA)) {
      blocks::transpose<kInputBytes>(slice, slice, lines * kSliceBlocks);
    }
    if constexpr (!parts::kAsGathered) parts::split<kSliceBlocks, 1>(slice, lines, planes);
  }

  template <typename Rows>
  GEMM_INLINE static void gather_units(bool aligned, Rows rows, int units, uint8_t *to,
                                       int block_step, int unit_step) {
    if (aligned) blocks::gather<kInputBytes, true>(rows, units, to, block_step, unit_step);
    else blocks::gather<kInputBytes, false>(rows, units, to, block_step, unit_step);
  }

  // These two move the source on to the next slice.
  GEMM_INLINE static void gather(Source &source, int lines, uint8_t *to) {
    using blocks::EvenRows, blocks::kUnitBytes;
    const int pitch = source.pitch, eight_rows = kSide * pitch;
    const bool aligned = source.aligned();
    if (source.k_along_rows) {
      gather_units(aligned, EvenRows{source.first, pitch, eight_rows}, lines, to, kBlockBytes,
                   kUnitBytes);
      source.first += kSliceBytes;
      return;
    }
    GEMM_KEEP_LOOP
    for (int left = kSliceBlocks; left > 0; --left, source.first += eight_rows, to += kBlockBytes) {
      gather_units(aligned, EvenRows{source.first, pitch, kSliceBytes},
                   steps_in<kSliceBlocks>(lines), to, kUnitBytes, kSliceBlocks * kUnitBytes);
    }
  }

  GEMM_INLINE static void gather_tap(Source &patch, const int16_t *tap, int lines, uint8_t *to) {
    gather_units(patch.aligned(), blocks::ListedRows{patch.first, tap}, greater(lines, 4), to,
                 kBlockBytes, blocks::kUnitBytes);
    patch.first += kSliceBytes;
  }

  void combine(Tile &tile, int index, const uint8_t *from) const {
    const Operand operand = tile.job.operands[index];
    const auto [row_blocks, panels] = tile.shape;
    post::Scratch &scratch = tile.post_scratch;
    const bool whole = operand.broadcast == Broadcast::none;
    const int first = whole ? row_block_ - steps_in<kSide>(tile.first_row) : 0;
    if (first < 0 || first >= row_blocks) return;
    const int end = whole ? first + 1 : row_blocks;
    int at_once = 1;
    if (operand.broadcast != Broadcast::one_column) {
      post::load_operand(from, operand_.pitch, panels,
                         operand.element_bytes, scratch);
      // Copies of one row let each pass take several rows of blocks.
      for (; first + at_once < end && 2 * at_once * panels * kBlock <= post::kMaxCount;
           at_once *= 2) {
        const int count = at_once * panels * kBlock;
        copy_vectors(scratch.operand + count, scratch.operand, 4 * count);
      }
    }
    GEMM_KEEP_LOOP
    for (int block = first; block < end; block += at_once) {
      if (operand.broadcast == Broadcast::one_column) {
        load_column(from + block * kSliceBytes, panels, scratch);
      }
      tile.combine(index, block, 0, lesser(at_once, end - block) * panels);
    }
  }

  // Eight f32 values, each spread along its row.
  static void load_column(const uint8_t *from, int panels, post::Scratch &scratch) {
    auto *operand = reinterpret_cast<uint8_t *>(scratch.operand);
    blocks::gather<4, false>(blocks::EvenRows{from, 0, 0}, panels, operand, blocks::kUnitBytes,
                             blocks::kUnitBytes);
    blocks::transpose<4>(operand, operand, panels);
  }

  static constexpr bool kHasTaps = kInput != Input::i8;

  alignas(kVectorBytes) uint8_t row_bytes_[Inbox::room_for(GEMM_ROW_STEP_BYTES)];
  Taps taps_;
  uint8_t *column_bytes_;
  Inbox column_, row_;
  Piece by_column_, by_row_, operand_;
  int columns_below_, all_columns_;
  int done_, chunk_;  // along K
  int down_, across_;
  int row_block_;
};

}  // namespace gemm
