// Finds, for one tap of a convolution, the pixel of the patch that each row of the tile reads.
#pragma once

#include "gemm/job.h"

namespace gemm {

class Taps {
 public:
  // Zeros lie just before the patch. They stand for its padding, a chunk of channels long.
  static constexpr int kZeroBytes = 512;
  static_assert(GEMM_PIXEL_CHUNK_BYTES + 2 * kVectorBytes <= kZeroBytes);

  void start_job(const Window window, int first_row, int rows) {
    down_ = across_ = 0;
    int y = window.top, across = first_row;
    GEMM_KEEP_LOOP
    for (; across >= window.tile_width; across -= window.tile_width) y += window.stride_down;
    first_line_ = greater(y, 0);
    y -= first_line_;
    int x = window.left + across * window.stride_across;
    // Two 16-bit places to a word, as narrower stores are not safe.
    uint32_t ys = 0, xs = 0;
    int last_y = y;
    GEMM_KEEP_LOOP
    for (int row = 0; row < round_up(rows, 2); ++row) {
      ys = ys >> 16 | uint32_t(y) << 16;
      xs = xs >> 16 | uint32_t(x) << 16;
      ys_[row >> 1] = ys;
      xs_[row >> 1] = xs;
      last_y = row < rows ? y : last_y;
      const bool ends_row = ++across == window.tile_width;
      across = ends_row ? 0 : across;
      x = ends_row ? window.left : x + window.stride_across;
      y += ends_row ? window.stride_down : 0;
    }
    const int reached = last_y + (window.taps_down - 1) * window.dilation_down + 1;
    lines_ = greater(lesser(reached, window.patch_height - first_line_), 0);
  }

  // The rows of the column's patch that this core reads. Its own patch is only those.
  int first_line() const { return first_line_; }
  int lines() const { return lines_; }

  // In bytes from the start of the patch.
  const int16_t *offsets() const { return offsets_; }

  void set_pitches(int pixel, int line) { pitch_ = pixel, line_ = line; }

  // Goes round the window, row by row.
  GEMM_INLINE void find_next(const Window &window, int rows) {
    find_next(window, rows, ys_, xs_, offsets_);
  }

 private:
  static constexpr int kPlaces = 2 * kLanes;

  GEMM_SHARED void find_next(const Window &window, int rows, const int32_t *__restrict ys,
                             const int32_t *__restrict xs, int16_t *__restrict offsets) {
    const int down = down_, across = across_;
    const auto tap_y = int16_t(down * window.dilation_down);
    const auto tap_x = int16_t(across * window.dilation_across);
    const auto height = uint16_t(lines_), width = uint16_t(window.patch_width);
    const auto pitch = int16_t(pitch_), line = int16_t(line_), zeros = int16_t(-kZeroBytes);
    const bool ends_row = across + 1 == window.taps_across;
    across_ = ends_row ? 0 : across + 1;
    down_ = down + ends_row == window.taps_down ? 0 : down + ends_row;
    // A few rows too many cost less than trips that do not overlap.
    constexpr int kLeast = lesser(4, kMaxRows / kPlaces);
    repeat_at_least<kLeast>(greater(steps_in<kPlaces>(rows), kLeast), [&] {
      const auto y = aie::add(aie::vector_cast<int16_t>(load_words(ys)), tap_y);
      const auto x = aie::add(aie::vector_cast<int16_t>(load_words(xs)), tap_x);
      const auto inside = aie::lt(aie::vector_cast<uint16_t>(y), height) &
                          aie::lt(aie::vector_cast<uint16_t>(x), width);
      const auto within = aie::mac(aie::mul(y, line), x, pitch).to_vector<int16_t>();
      aie::store_v(offsets, aie::select(zeros, within, inside));
      ys += kLanes;
      xs += kLanes;
      offsets += kPlaces;
    });
  }

  alignas(kVectorBytes) int32_t ys_[kMaxRows / 2];
  alignas(kVectorBytes) int32_t xs_[kMaxRows / 2];
  alignas(kVectorBytes) int16_t offsets_[kMaxRows];
  int down_, across_;
  int first_line_, lines_;
  int pitch_, line_;  // in bytes
};

}  // namespace gemm
