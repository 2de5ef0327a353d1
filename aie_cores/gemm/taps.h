// Finds, for one tap of a convolution, the pixel of the patch that each row of the tile reads.
#pragma once

#include "gemm/job.h"

namespace gemm {

class Taps {
 public:
  void start_job(const Window &window, int first_row, int rows) {
    int y = window.top, across = first_row;
    GEMM_KEEP_LOOP
    for (; across >= window.tile_width; across -= window.tile_width) y += window.stride_down;
    int x = window.left + across * window.stride_across;
    // Two 16-bit places to a word, as narrower stores are not safe.
    uint32_t ys = 0, xs = 0;
    GEMM_KEEP_LOOP
    for (int row = 0; row < round_up(rows, 2); ++row) {
      ys = ys >> 16 | uint32_t(y) << 16;
      xs = xs >> 16 | uint32_t(x) << 16;
      ys_[row >> 1] = ys;
      xs_[row >> 1] = xs;
      x += window.stride_across;
      if (++across == window.tile_width) {
        across = 0;
        x = window.left;
        y += window.stride_down;
      }
    }
  }

  // Offsets in bytes from the start of the patch. A tap outside the image reads from `zeros`.
  const int16_t *offsets(const Window &window, int down, int across, int rows, int pitch,
                         int zeros) {
    find(window, ys_, xs_, offsets_, down, across, rows, pitch, zeros);
    return offsets_;
  }

 private:
  static constexpr int kPlaces = 2 * kLanes;

  GEMM_SHARED static void find(const Window &window, const int32_t *__restrict ys,
                               const int32_t *__restrict xs, int16_t *__restrict offsets, int down,
                               int across, int rows, int pitch, int zeros) {
    const auto tap_y = int16_t(down * window.dilation_down);
    const auto tap_x = int16_t(across * window.dilation_across);
    const auto height = uint16_t(window.patch_height), width = uint16_t(window.patch_width);
    const auto line = int16_t(window.patch_width * pitch);
    // A few rows too many cost less than trips that do not overlap.
    constexpr int kLeast = lesser(4, kMaxRows / kPlaces);
    repeat_at_least<kLeast>(greater(steps_in<kPlaces>(rows), kLeast), [&] {
      const auto y = aie::add(aie::vector_cast<int16_t>(load_words(ys)), tap_y);
      const auto x = aie::add(aie::vector_cast<int16_t>(load_words(xs)), tap_x);
      const auto inside = aie::lt(aie::vector_cast<uint16_t>(y), height) &
                          aie::lt(aie::vector_cast<uint16_t>(x), width);
      const auto within = aie::mac(aie::mul(y, line), x, int16_t(pitch)).to_vector<int16_t>();
      aie::store_v(offsets, aie::select(int16_t(zeros), within, inside));
      ys += kLanes;
      xs += kLanes;
      offsets += kPlaces;
    });
  }

  alignas(kVectorBytes) int32_t ys_[kMaxRows / 2];
  alignas(kVectorBytes) int32_t xs_[kMaxRows / 2];
  alignas(kVectorBytes) int16_t offsets_[kMaxRows];
};

}  // namespace gemm
