// Fills the holes in a stream of image bytes.
//
// The boxes are drawn into a mask for a window of whole rows at a time, and vectors are then
// selected under it. A plane that fits the window keeps its mask for the next plane with the same
// holes, so short rows and many holes cost little.
#pragma once

#include <utility>

#include "dropout/mask.h"

namespace dropout {

constexpr uint32_t kWindowBytes = DROPOUT_WINDOW_BYTES;
constexpr int kTableBytes = DROPOUT_TABLE_BYTES;
// Stamps and vectors that straddle an end of the window reach bits outside it, which are ignored.
constexpr uint32_t kMaskLeadBits = 8 * kBlock;
constexpr int kMaskWords = (kWindowBytes / 8 + 3 * kBlock) / 4;

// As `Canvas.header` in designs/dropout/canvas.py lays it out.
struct Canvas {
  uint32_t pitch_bytes, height, planes_per_image;
  uint32_t box_rows_per_image;  // 0 if all images have the same holes
  uint32_t window_rows;
  uint32_t stamp_bytes, stamp_rows;  // the size of every box, if one stamp will do; otherwise 0
  uint32_t fill_step_words;   // from one plane's fill word to the next one's
  uint32_t pattern_bytes;     // a pixel, if its bytes are not all filled alike; otherwise 0
  uint32_t pattern_blocks;    // after this many vectors, the pattern lines up again
  uint32_t pattern_advance;   // how far one vector moves it on
  uint32_t pattern_restarts;  // at each row, as the pitch is not whole pixels
  uint32_t spared_offset;     // in the table, of the pattern that marks the gaps in a pixel
};

// Columns count bytes, and rows run on from image to image. Boxes are sorted by their tops, and
// the last lies below every image.
struct Box {
  uint32_t left, top, right, bottom;
};

// A box that is stamped is one word, `top * pitch_bytes + left`. That last Box ends these too.
struct Stamps {
  uint32_t places[sizeof(Box) / sizeof(uint32_t)];
};

// A stretch of the stream, and where in the batch it starts. It is used up as it is painted. The
// last starts after the stream.
struct Segment {
  uint32_t start, bytes, image, plane, offset;
};

// The table holds the fill, then segments, then boxes.
struct TableLayout {
  uint32_t segments_offset, boxes_offset, bytes;
};

class Painter {
 public:
  alignas(kBlock) uint32_t table[kTableBytes / 4];

  void start(const Canvas &canvas, const TableLayout &layout) {
    canvas_ = canvas;
    if (canvas.stamp_bytes) stamp_.cut(canvas.stamp_bytes, canvas.stamp_rows, canvas.pitch_bytes);
    next_segment_ = layout.segments_offset;
    boxes_offset_ = first_box_ = next_box_ = layout.boxes_offset;
    painted_ = window_image_row_ = window_.top = window_start_ = window_end_ = 0;
  }

  // Copies the next `count` bytes of the stream, with their holes filled. A loop that loads from
  // the buffer that it stores to is not pipelined, so this is quicker than painting in place.
  [[gnu::noinline]] void paint(uint8_t *target, const uint8_t *source, uint32_t count) {
    uint32_t done = 0;
    while (done < count) {
      Segment &segment = entry<Segment>(next_segment_);
      if (const uint32_t gap = lesser(segment.start - painted_, count) - done) {
        copy(target, done, source, done, gap);
        done += gap;
      } else {
        done += paint_piece(target, source, done, lesser(segment.bytes, count - done), segment);
      }
    }
    painted_ += count;
  }

 private:
  template <typename Entry>
  Entry &entry(uint32_t offset) {
    return *reinterpret_cast<Entry *>(reinterpret_cast<uint8_t *>(table) + offset);
  }

  // Paints as much of a segment as one window and one phase of the pattern cover, and returns how
  // much. It spoils the rest of the last vector, which is written again with what follows.
  uint32_t paint_piece(uint8_t *target, const uint8_t *source, uint32_t first, uint32_t bytes,
                       Segment &at) {
    const uint32_t image_row = at.image * canvas_.box_rows_per_image;
    const bool outside = at.offset - window_start_ >= window_end_ - window_start_;
    if (outside || image_row != window_image_row_) open_window(image_row, at.offset);
    bytes = lesser(bytes, window_end_ - at.offset);
    uint32_t pattern_offset = at.offset;
    if (canvas_.pattern_restarts) {
      pattern_offset = divide(at.offset, canvas_.pitch_bytes).remainder;
      bytes = lesser(bytes, canvas_.pitch_bytes - pattern_offset);
    }
    const uint32_t in_window = at.offset - window_start_;
    // Boxes are drawn as they are reached: a whole window's at once would leave the DMA idle.
    if (const uint32_t needed = in_window + bytes; needed > drawn_bytes_) {
      canvas_.stamp_bytes ? stamp_until(needed) : draw_until(needed);
    }

    const uint32_t lead = within_block(first), blocks = blocks_for(lead + bytes);
    const uint32_t bit = kMaskLeadBits + in_window - lead;
    target += first - lead, source += first - lead;
    const Bytes before = load_block(target);
    if (canvas_.pattern_bytes) {
      pattern_offset += kBlock * canvas_.pattern_bytes - lead;
      fill_pattern(target, source, bit, blocks, pattern_offset);
    } else {
      const uint32_t word = table[at.plane * canvas_.fill_step_words];
      const Fill fill = {aie::broadcast<uint32_t, kBlock / 4>(word).cast_to<uint8_t>(),
                         aie::zeros<uint8_t, kBlock>()};
      fill_under(target, source, mask_, bit, blocks, 1, fill);
    }
    unaligned::store_masked(target, before, first_bytes(lead));
    advance(at, bytes);
    return bytes;
  }

  void advance(Segment &segment, uint32_t count) {
    segment.start += count;
    segment.bytes -= count;
    segment.offset += count;
    next_segment_ += segment.bytes ? 0 : sizeof(Segment);
    if (segment.offset < canvas_.height * canvas_.pitch_bytes) return;
    segment.offset = 0;
    if (++segment.plane < canvas_.planes_per_image) return;
    segment.plane = 0;
    ++segment.image;
  }

  // Vectors at the same phase of the pattern go together, so that the fill stays in a register.
  void fill_pattern(uint8_t *target, const uint8_t *source, uint32_t bit, uint32_t blocks,
                    uint32_t pattern_offset) {
    const auto *patterns = reinterpret_cast<const uint8_t *>(table);
    const Canvas canvas = canvas_;
    uint32_t phase = divide(pattern_offset, canvas.pattern_bytes).remainder;
    const auto [rounds, longer] = divide(blocks, canvas.pattern_blocks);
    for (uint32_t block = 0; block < lesser(blocks, canvas.pattern_blocks); ++block) {
      const Fill fill = {unaligned::load(patterns, phase),
                         unaligned::load(patterns, canvas.spared_offset + phase)};
      const uint32_t skipped = block * kBlock;
      fill_under(target + skipped, source + skipped, mask_, bit + skipped,
                 rounds + (block < longer), canvas.pattern_blocks, fill);
      phase += canvas.pattern_advance;
      if (phase >= canvas.pattern_bytes) phase -= canvas.pattern_bytes;
    }
  }

  // The window is as many rows as fit, from the one that holds `offset`, or part of a wider row.
  void open_window(uint32_t image_row, uint32_t offset) {
    const uint32_t pitch = canvas_.pitch_bytes;
    const auto [row, column] = divide(offset, pitch);
    const uint32_t top = image_row + row, rows = lesser(canvas_.height - row, canvas_.window_rows);
    const uint32_t left = pitch > kWindowBytes ? column : 0;
    const uint32_t width = lesser(pitch - left, kWindowBytes);

    first_box_ = next_box_ = canvas_.stamp_bytes ? first_stamp(top) : first_box(top);
    window_ = {left, top, left + width, top + rows};
    window_image_row_ = image_row;
    window_start_ = row * pitch + left;
    window_end_ = window_start_ + rows * width;
    drawn_bytes_ = 0;
    const uint32_t blocks = rows * width / (8 * kBlock) + 2;
    for (uint32_t block = 0; block < blocks; ++block) {
      aie::store_v(mask_ + block * (kBlock / 4), aie::zeros<uint32_t, kBlock / 4>());
    }
  }

  // Where the first box that reaches a row is in the table.
  uint32_t first_box(uint32_t row) {
    uint32_t first = row < window_.top ? boxes_offset_ : first_box_;
    while (entry<Box>(first).bottom <= row) first += sizeof(Box);
    return first;
  }

  // A window has thousands of stamps, and the next window's first is near the last one pressed.
  uint32_t first_stamp(uint32_t row) {
    constexpr uint32_t kStep = sizeof(uint32_t);
    const uint32_t least = (row - lesser(row, canvas_.stamp_rows - 1)) * canvas_.pitch_bytes;
    uint32_t first = row <= window_.top ? boxes_offset_ : next_box_;
    while (first > boxes_offset_ && entry<uint32_t>(first - kStep) >= least) first -= kStep;
    while (entry<uint32_t>(first) < least) first += kStep;
    return first;
  }

  // Stamps in one row come in any order, so this goes on for a row. Those that lie below the window
  // are pressed just after its end.
  [[gnu::noinline]] void stamp_until(uint32_t bytes) {
    const uint32_t start = window_.top * canvas_.pitch_bytes, size = window_end_ - window_start_;
    const uint32_t end = start + lesser(bytes + canvas_.pitch_bytes, size);
    const Stamps *const first = &entry<Stamps>(next_box_), *next = first;
    for (Stamps stamps = *next; stamps.places[0] < end;) {
      // The next are loaded early, so that the branch need not wait for them.
      const Stamps pressed = std::exchange(stamps, *++next);
#pragma GCC unroll 4
      for (const uint32_t place : pressed.places) {
        stamp_.press(mask_, kMaskLeadBits + lesser(place, start + size) - start);
      }
    }
    next_box_ += (next - first) * sizeof(Stamps);
    drawn_bytes_ = bytes;
  }

  [[gnu::noinline]] void draw_until(uint32_t bytes) {
    const Box window = window_;
    const uint32_t width = window.right - window.left;
    const Box *const first = &entry<Box>(next_box_), *next = first;
    for (;; ++next) {
      const Box box = *next;
      const uint32_t top = lesser(greater(box.top, window.top), window.bottom);
      const uint32_t left = greater(box.left, window.left), right = lesser(box.right, window.right);
      const uint32_t bottom = lesser(box.bottom, window.bottom), row = (top - window.top) * width;
      // With `&` these take one branch, and not three.
      if ((row < bytes) & (top < bottom) & (left < right)) {
        draw(mask_, kMaskLeadBits + row + left - window.left, right - left, bottom - top, width);
      } else if (row >= bytes) {
        drawn_bytes_ = row;
        break;
      }
    }
    next_box_ += (next - first) * sizeof(Box);
  }

  alignas(kBlock) uint32_t mask_[kMaskWords];
  Stamp stamp_;
  Canvas canvas_;
  Box window_;
  uint32_t painted_, next_segment_;
  uint32_t boxes_offset_;
  uint32_t first_box_, next_box_;  // the first that reaches the window, and the first not drawn
  uint32_t window_image_row_;
  uint32_t window_start_, window_end_;  // offsets in a plane
  uint32_t drawn_bytes_;                // of the window
};

}  // namespace dropout
