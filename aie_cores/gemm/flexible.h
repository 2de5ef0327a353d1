// The steps of the tall and skinny variants and of convolution. Tiles have any size, and exactly
// their words are sent.
//
// A step takes one chunk of K, or every tap of one chunk of a convolution's channels. The column's
// piece of it arrives first. If the row's comes k by k, each slice is multiplied as it arrives.
#pragma once

#include "gemm/inbox.h"
#include "gemm/taps.h"
#include "gemm/tile.h"

namespace gemm {

class Steps {
 public:
  static constexpr int kRowStep = kSide, kColumnStep = 16;

  void start_job(Tile &tile) {
    const Job &job = tile.job;
    int32_t *zeros = tile.sums + tile.tiles * tile.room;
    clear(zeros, Taps::kZeroBytes / 4);
    column_.start_job(reinterpret_cast<uint8_t *>(zeros) + Taps::kZeroBytes);
    row_ = {reinterpret_cast<uint8_t *>(tile.sums) + GEMM_TILE_BYTES - job.row_room, 0, 0};
    chunk_ = 0;
    multiplies_in_place_ = (job.row_room == 0) & !tile.idle();
    convolves_ = job.window.tile_width > 0;
    if (convolves()) taps_.start_job(job.window, tile.first_row, tile.rows);
    int below = 0, all = 0;
    GEMM_KEEP_LOOP
    for (int core = 0; core < (tile.shares_rows() ? 1 : kCoresPerColumn); ++core) {
      below = core == tile.core ? all : below;
      all += job.columns[core];
    }
    columns_below_ = below;
    all_columns_ = all;
  }

  void start_tile() { done_ = row_done_ = 0; }
  void start_operand() { row_block_ = 0; }

  // A whole operand comes eight rows at a time, for all the column's cores together.
  static int operand_steps(const Job &job, Operand operand) {
    return operand.broadcast == Broadcast::none ? steps_in<kSide>(job.rows) : 1;
  }

  void plan_product(const Tile &tile, Control &control) {
    const int left = tile.job.depth - done_, chunk = lesser(tile.job.chunk, left);
    const int row_chunk = lesser(tile.job.row_chunk, left + row_done_);
    if ((chunk != chunk_) | (row_chunk != row_chunk_)) size_pieces(tile, chunk, row_chunk);
    place_ = 0;
    taps_left_ = tile.job.window.taps_down * tile.job.window.taps_across;
    control.column_objects = column_.start_step(by_column_.bytes, own_first_, own_bytes_);
    control.row_objects = row_.missing_objects(by_row_.bytes);
  }

  void plan_operand(const Tile &tile, Operand operand, Control &control) {
    const int rows = tile.job.rows, pitch = round_up(all_columns_ * operand.element_bytes, 4);
    const bool whole = operand.broadcast == Broadcast::none;
    int bytes = pitch * (whole ? lesser(kSide, rows - row_block_ * kSide) : 1);
    int own = columns_below_ * operand.element_bytes;
    if (operand.broadcast == Broadcast::one_column) bytes = 4 * rows, own = 4 * tile.first_row;
    operand_pitch_ = whole ? pitch : 0;
    control.column_objects = column_.start_step(bytes, own, bytes - own);
    control.row_objects = 0;
  }

  void take_column(Tile &, const uint8_t *object, int) { column_.take(object); }

  GEMM_INLINE void take_row(Tile &tile, const uint8_t *object) {
    if (kHasDirectPaths && multiplies_in_place_) return add_regular_slices(tile, object);
    if (kHasDirectPaths && tile.job.row_room == 0) return;
    row_.append(object);
    if (by_row_.k_along_rows) return;
    row_.head += add_slices(tile, row_.tail - row_.head);
    row_.drop_passed();
  }

  void product_step(Tile &tile) {
    if (tile.job.row_room > 0) {
      const int taken = add_slices(tile, INT32_MAX), row_done = row_done_ + chunk_;
      const bool ends_piece = row_done == row_chunk_;
      row_.head += !by_row_.k_along_rows ? taken : ends_piece ? by_row_.bytes : 0;
      row_done_ = ends_piece ? 0 : row_done;
    }
    done_ += chunk_;
  }

  void operand_step(Tile &tile, int index) {
    combine(tile, index, column_.kept());
    ++row_block_;
  }

 private:
  // What one step takes of a matrix.
  struct Piece {
    int pitch, bytes;
    int k_step;  // in bytes
    bool k_along_rows;
  };

  // f16's conversions take the program memory of the aligned loops, and dwarf what they save.
  static bool is_aligned(const uint8_t *first, int pitch) {
    return kInput != Input::f16 && ((uintptr_t(first) | pitch) & (kSliceBytes - 1)) == 0;
  }

  // These gather aligned weights in one pass. int8's slice has too many rows for that, and f16 and
  // the hard activations leave no program memory.
  static constexpr bool kHasDirectPaths = GEMM_DIRECT_PATHS;

  void size_pieces(const Tile &tile, int chunk, int row_chunk) {
    const Job &job = tile.job;
    const Window &window = job.window;
    const auto piece = [](int extent, int depth, bool k_along_rows) {
      const int pitch = round_up((k_along_rows ? depth : extent) * kInputBytes, 4);
      return Piece{pitch, pitch * (k_along_rows ? extent : depth),
                   k_along_rows ? kInputBytes : pitch, k_along_rows};
    };
    const bool swaps = job.b_by_column;
    const int a_extent = job.a_extent[tile.core], b_extent = job.b_extent[tile.core];
    const bool a_along = !job.a_transposed, b_along = job.b_transposed;
    Piece column = piece(swaps ? b_extent : a_extent, chunk, swaps ? b_along : a_along);
    by_row_ = piece(swaps ? a_extent : b_extent, row_chunk, swaps ? a_along : b_along);
    by_row_.bytes *= window.taps_down * window.taps_across;

    // This core's lines: columns of B, rows of A, or rows of the patch.
    int first = swaps ? columns_below_ : tile.first_row;
    int lines = swaps ? job.columns[tile.core] : tile.rows;
    int line_bytes = column.k_along_rows ? column.pitch : kInputBytes;
    if (convolves()) {
      if (window.pixel_step > 0) column.pitch = window.pixel_step;
      line_bytes += (window.patch_width - 1) * column.pitch;
      column.bytes = window.patch_height * line_bytes;
      first = taps_.first_line();
      lines = taps_.lines();
      taps_.set_pitches(column.pitch, line_bytes);
    }
    own_first_ = first * line_bytes;
    own_bytes_ = column.k_along_rows ? lines * line_bytes : column.bytes - own_first_;
    by_column_ = column;
    chunk_ = chunk;
    row_chunk_ = row_chunk;
  }

  // Goes on with the step as far as these bytes of the row allow, and says how many it took.
  GEMM_SHARED int add_slices(Tile &tile, int arrived) {
    const uint8_t *by_row = row_.buffer + row_.head + row_done_ * kInputBytes;
    const Shape shape = tile.shape;
    const int chunk = chunk_, k_step = by_row_.k_step;
    int taken = 0, place = place_, taps_left = taps_left_;
    int depth = lesser(chunk - place, kSliceDepth);
    GEMM_KEEP_LOOP
    while ((taps_left > 0) & (taken + depth * k_step <= arrived)) {
      if (shape.panels > 0) {
        if (convolves() && place == 0) taps_.find_next(tile.job.window, shape.row_blocks * kSide);
        ready_slice(tile, place, depth, by_row + taken);
        multiply(tile.slices.a, tile.slices.b(shape), tile.sums, shape);
        tile.end_slice();
      }
      taken += depth * k_step;
      const bool ends_tap = place + depth == chunk;
      place = ends_tap ? 0 : place + depth;
      taps_left -= ends_tap;
      depth = lesser(chunk - place, kSliceDepth);
    }
    place_ = place;
    taps_left_ = taps_left;
    return taken;
  }

  // The same for a convolution that needs no mask and no shift, and that takes objects in place.
  // Its sums have no totals.
  GEMM_INLINE void add_regular_slices(Tile &tile, const uint8_t *object) {
    const Shape shape = tile.shape;
    uint8_t *a_planes = tile.slices.a, *b_planes = tile.slices.b(shape);
    const int chunk = chunk_, pitch = by_row_.pitch;
    const uint8_t *end = object + kFeedBytes;
    int place = place_;
    GEMM_KEEP_LOOP
    do {
      if (place == 0) taps_.find_next(tile.job.window, shape.row_blocks * kSide);
      const blocks::ListedRows rows{column_.kept() + place * kInputBytes, taps_.offsets()};
      gather_units(true, rows, greater(shape.row_blocks, 4), blocks_for(tile, a_planes),
                   kBlockBytes, blocks::kUnitBytes);
      prepare<true>(tile, shape.row_blocks, kSliceDepth, true, a_planes);
      blocks::gather_across<kInputBytes>(object, pitch, shape.panels, blocks_for(tile, b_planes));
      prepare<false>(tile, shape.panels, kSliceDepth, false, b_planes);
      place = place + kSliceDepth == chunk ? 0 : place + kSliceDepth;
      object += kSliceDepth * pitch;
      multiply(a_planes, b_planes, tile.sums, shape);
    } while (object < end);
    place_ = place;
  }

  GEMM_INLINE void ready_slice(Tile &tile, int place, int depth, const uint8_t *by_row) {
    const auto [row_blocks, panels] = tile.shape;
    const uint8_t *by_column = column_.kept() + place * by_column_.k_step;
    const bool swaps = tile.job.b_by_column;
    const Piece &a = swaps ? by_row_ : by_column_, &b = swaps ? by_column_ : by_row_;
    uint8_t *a_planes = tile.slices.a, *b_planes = tile.slices.b(tile.shape);
    uint8_t *a_blocks = blocks_for(tile, a_planes), *b_blocks = blocks_for(tile, b_planes);
    if (convolves()) {
      // Overlapping pixels make lines of any length.
      gather_units(is_aligned(by_column, a.pitch) & (tile.job.window.pixel_step == 0),
                   blocks::ListedRows{by_column, taps_.offsets()}, greater(row_blocks, 4), a_blocks,
                   kBlockBytes, blocks::kUnitBytes);
    } else {
      gather(swaps ? by_row : by_column, a.pitch, a.k_along_rows, row_blocks, a_blocks);
    }
    prepare<true>(tile, row_blocks, depth, a.k_along_rows, a_planes);
    gather(swaps ? by_column : by_row, b.pitch, b.k_along_rows, panels, b_blocks);
    prepare<false>(tile, panels, depth, b.k_along_rows, b_planes);
  }

  static uint8_t *blocks_for(Tile &tile, uint8_t *planes) {
    return parts::kAsGathered ? planes : tile.slices.gathered;
  }

  template <bool kIsA>
  GEMM_INLINE static void prepare(Tile &tile, int lines, int depth, bool k_along_rows,
                                  uint8_t *planes) {
    uint8_t *slice = blocks_for(tile, planes);
    const Span span{0, depth};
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

  GEMM_SHARED static void gather(const uint8_t *first, int pitch, bool k_along_rows, int lines,
                                 uint8_t *to) {
    using blocks::EvenRows, blocks::kUnitBytes;
    const int eight_rows = kSide * pitch, units = steps_in<kSliceBlocks>(lines);
    const bool aligned = is_aligned(first, pitch);
    if (k_along_rows) {
      return gather_units(aligned & (lines >= 4), EvenRows{first, pitch, eight_rows}, lines, to,
                          kBlockBytes, kUnitBytes);
    }
    if (kHasDirectPaths && aligned & (units >= 2)) {
      return blocks::gather_across<kInputBytes>(first, pitch, lines, to);
    }
    GEMM_KEEP_LOOP
    for (int left = kSliceBlocks; left > 0; --left, first += eight_rows, to += kBlockBytes) {
      gather_units(!kHasDirectPaths && aligned & (units >= 4), EvenRows{first, pitch, kSliceBytes},
                   units, to, kUnitBytes, kSliceBlocks * kUnitBytes);
    }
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
      post::load_operand(from, operand_pitch_, panels, operand.element_bytes, scratch);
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
  bool convolves() const { return kHasTaps && convolves_; }

  Taps taps_;
  ColumnInbox column_;
  RowInbox row_;
  Piece by_column_, by_row_;
  int own_first_, own_bytes_;  // this core's part of the column's piece
  int operand_pitch_;
  int columns_below_, all_columns_;
  int done_, chunk_, place_;  // along K: before the step, in it, and done of this tap
  int row_done_, row_chunk_;  // of the row's piece
  int taps_left_, convolves_, multiplies_in_place_;
  int row_block_;
};

}  // namespace gemm
