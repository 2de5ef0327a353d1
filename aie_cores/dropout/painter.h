// Fills the holes in a stream of image bytes.
//
// The boxes are drawn into a mask, one bit to a byte, for a window of whole rows at a time, and
// vectors are then selected under it. A plane that fits the window keeps its mask for the next
// plane with the same holes, so short rows and many holes cost little.
#pragma once

#include "dropout/bytes.h"

namespace dropout {

constexpr uint32_t kWindowBytes = DROPOUT_WINDOW_BYTES;
constexpr int kTableBytes = DROPOUT_TABLE_BYTES;
// A vector that straddles an end of the window reads bits outside it, which are then ignored.
constexpr uint32_t kMaskLeadBits = kBlock;
constexpr uint32_t kStripBits = 64;
constexpr int kMaskWords = (kWindowBytes / 8 + kBlock) / 4;

// As `Canvas.header` in designs/dropout/canvas.py lays it out.
struct Canvas {
  uint32_t pitch_bytes, height, planes_per_image;
  uint32_t box_rows_per_image;  // 0 if all images have the same holes
  uint32_t fill_step_words;     // from one plane's fill word to the next one's
  uint32_t pattern_bytes;       // a pixel, if its bytes are not all filled alike; otherwise 0
  uint32_t pattern_blocks;      // after this many vectors, the pattern lines up again
  uint32_t pattern_advance;     // how far one vector moves it on
  uint32_t pattern_restarts;    // at each row, as the pitch is not whole pixels
  uint32_t writable_offset;     // in the table, of the pattern that marks the bytes of the view
};

// Columns count bytes, and rows run on from image to image. Boxes are sorted by their tops.
struct Box {
  uint32_t left, top, right, bottom;
};

// A stretch of the stream, and where in the batch it starts. It is used up as it is painted.
struct Segment {
  uint32_t start, bytes, image, plane, offset;
};

// The table holds the fill, then segments, then boxes.
struct TableLayout {
  uint32_t segments_offset, boxes_offset, bytes;
};

// Copies vectors, taking the bytes of `filled(vector)` where the mask, from `bit` on, is set.
template <typename Filled>
void apply(uint8_t *__restrict target, const uint8_t *__restrict source,
           const uint32_t *__restrict mask, uint32_t bit, uint32_t count, uint32_t step_blocks,
           Filled filled) {
  const uint32_t down = bit % 32, up = 31 - down;
  mask += bit / 32;
  const auto step = [&] {
    // Shifting in two steps keeps each under 32.
    const uint32_t low = mask[0] >> down | mask[1] << 1 << up;
    const uint32_t high = mask[1] >> down | mask[2] << 1 << up;
    const Bytes old = load_block(source);
    aie::store_v(target, aie::select(old, filled(old), aie::mask<kBlock>::from_uint32(low, high)));
    source += step_blocks * kBlock, target += step_blocks * kBlock, mask += 2 * step_blocks;
  };
  if (count < kPipelinedTrips) {
    for (; count > 0; --count) step();
    return;
  }
  LOOP_AT_LEAST(kPipelinedTrips)
  for (; count > 0; --count) step();
}

inline uint32_t low_ones(uint32_t count) { return count < 32 ? (1u << count) - 1 : ~0u; }

// Sets from 1 to kStripBits bits in each of some rows of a mask.
inline void draw_strip(uint32_t *mask, uint32_t bit, uint32_t bits, uint32_t rows,
                       uint32_t row_bits) {
  const uint32_t low = low_ones(bits), high = low_ones(greater(bits, 32) - 32);
  for (; rows > 0; --rows, bit += row_bits) {
    uint32_t *words = mask + bit / 32;
    const uint32_t up = bit % 32, down = 31 - up;
    words[0] |= low << up;
    words[1] |= low >> 1 >> down | high << up;
    words[2] |= high >> 1 >> down;
  }
}

class Painter {
 public:
  alignas(kBlock) uint32_t table[kTableBytes / 4];

  void start(const Canvas &canvas, const TableLayout &layout) {
    canvas_ = canvas;
    layout_ = layout;
    next_segment_ = layout.segments_offset;
    first_box_ = layout.boxes_offset;
    painted_ = window_image_row_ = window_top_ = window_start_ = window_end_ = 0;
  }

  // Copies the next `count` bytes of the stream, with their holes filled. A loop that loads from
  // the buffer that it stores to is not pipelined, so this is quicker than painting in place.
  [[gnu::noinline]] void paint(uint8_t *target, const uint8_t *source, uint32_t count) {
    const uint32_t end = painted_ + count;
    uint32_t copied = 0;
    while (next_segment_ < layout_.boxes_offset) {
      Segment &segment = entry<Segment>(next_segment_);
      if (segment.start >= end) break;
      const Piece piece = next_piece(segment, lesser(segment.bytes, end - segment.start));
      if (window_has_holes_) {
        if (copied < piece.first) copy(target, copied, source, copied, piece.first - copied);
        paint_piece(target, source, piece, segment);
        copied = piece.first + piece.bytes;
      }
      advance(segment, piece.bytes);
      if (segment.bytes == 0) next_segment_ += sizeof(Segment);
    }
    if (copied < count) copy(target, copied, source, copied, count - copied);
    painted_ = end;
  }

 private:
  // As much of a segment as one window and one phase of the pattern cover.
  struct Piece {
    uint32_t first, bytes, pattern_offset;
  };

  template <typename Entry>
  Entry &entry(uint32_t offset) {
    return *reinterpret_cast<Entry *>(reinterpret_cast<uint8_t *>(table) + offset);
  }

  void advance(Segment &segment, uint32_t count) const {
    segment.start += count;
    segment.bytes -= count;
    segment.offset += count;
    if (segment.offset < canvas_.height * canvas_.pitch_bytes) return;
    segment.offset = 0;
    if (++segment.plane < canvas_.planes_per_image) return;
    segment.plane = 0;
    ++segment.image;
  }

  // Opens the window that the segment has reached.
  Piece next_piece(const Segment &at, uint32_t most) {
    const uint32_t image_row = at.image * canvas_.box_rows_per_image;
    if (image_row != window_image_row_ || at.offset < window_start_ || at.offset >= window_end_) {
      open_window(image_row, at.offset);
    }
    Piece piece = {at.start - painted_, lesser(most, window_end_ - at.offset), at.offset};
    if (canvas_.pattern_restarts) {
      piece.pattern_offset = divide(at.offset, canvas_.pitch_bytes).remainder;
      piece.bytes = lesser(piece.bytes, canvas_.pitch_bytes - piece.pattern_offset);
    }
    return piece;
  }

  // Also spoils the rest of the piece's last vector, which is written again with what follows.
  void paint_piece(uint8_t *target, const uint8_t *source, const Piece &piece, const Segment &at) {
    const uint32_t lead = unaligned::within_block(piece.first);
    const uint32_t blocks = blocks_for(lead + piece.bytes);
    const uint32_t bit = kMaskLeadBits + at.offset - window_start_ - lead;
    target += piece.first - lead;
    source += piece.first - lead;
    const Bytes before = load_block(target);
    if (canvas_.pattern_bytes) {
      const uint32_t pattern_offset = piece.pattern_offset + kBlock * canvas_.pattern_bytes - lead;
      apply_pattern(target, source, blocks, bit, pattern_offset);
    } else {
      const uint32_t word = table[at.plane * canvas_.fill_step_words];
      const Bytes fill = aie::broadcast<uint32_t, kBlock / 4>(word).cast_to<uint8_t>();
      apply(target, source, mask_, bit, blocks, 1, [&](Bytes) { return fill; });
    }
    unaligned::store_masked(target, before, unaligned::first_bytes(lead));
  }

  // Vectors at the same phase of the pattern go together, so that the fill stays in a register.
  void apply_pattern(uint8_t *target, const uint8_t *source, uint32_t blocks, uint32_t bit,
                     uint32_t pattern_offset) {
    const auto *patterns = reinterpret_cast<const uint8_t *>(table);
    uint32_t phase = divide(pattern_offset, canvas_.pattern_bytes).remainder;
    const auto [rounds, longer] = divide(blocks, canvas_.pattern_blocks);
    for (uint32_t block = 0; block < lesser(blocks, canvas_.pattern_blocks); ++block) {
      const Bytes fill = unaligned::load(patterns, phase);
      const auto writable =
          aie::neq(unaligned::load(patterns, canvas_.writable_offset + phase), uint8_t(0));
      const uint32_t skipped = block * kBlock;
      apply(target + skipped, source + skipped, mask_, bit + skipped, rounds + (block < longer),
            canvas_.pattern_blocks, [&](Bytes old) { return aie::select(old, fill, writable); });
      phase += canvas_.pattern_advance;
      if (phase >= canvas_.pattern_bytes) phase -= canvas_.pattern_bytes;
    }
  }

  // The window is as many rows as fit, from the one that holds `offset`, or part of a wider row.
  void open_window(uint32_t image_row, uint32_t offset) {
    const uint32_t pitch = canvas_.pitch_bytes;
    const auto [row, column] = divide(offset, pitch);
    uint32_t rows = canvas_.height - row;
    if (rows * pitch > kWindowBytes) rows = greater(1, kWindowBytes / pitch);
    const uint32_t left = pitch > kWindowBytes ? column : 0;
    const uint32_t width = lesser(pitch - left, kWindowBytes);
    const Box window = {left, image_row + row, left + width, image_row + row + rows};

    if (window.top < window_top_) first_box_ = layout_.boxes_offset;
    while (first_box_ < layout_.bytes && entry<Box>(first_box_).bottom <= window.top) {
      first_box_ += sizeof(Box);
    }
    window_image_row_ = image_row;
    window_top_ = window.top;
    window_start_ = row * pitch + left;
    window_end_ = window_start_ + rows * width;
    window_has_holes_ = first_box_ < layout_.bytes && entry<Box>(first_box_).top < window.bottom;
    if (window_has_holes_) draw_mask(window);
  }

  void draw_mask(const Box &window) {
    const uint32_t width = window.right - window.left;
    const uint32_t blocks = (window_end_ - window_start_) / (8 * kBlock) + 2;
    for (uint32_t block = 0; block < lesser(blocks, sizeof(mask_) / kBlock); ++block) {
      aie::store_v(mask_ + block * (kBlock / 4), aie::zeros<uint32_t, kBlock / 4>());
    }
    const Box *const end = &entry<Box>(layout_.bytes);
    for (const Box *box = &entry<Box>(first_box_); box < end && box->top < window.bottom; ++box) {
      const uint32_t top = greater(box->top, window.top), right = lesser(box->right, window.right);
      const uint32_t bottom = lesser(box->bottom, window.bottom);
      if (bottom <= top) continue;
      const uint32_t row_bit = kMaskLeadBits + (top - window.top) * width - window.left;
      for (uint32_t left = greater(box->left, window.left); left < right; left += kStripBits) {
        draw_strip(mask_, row_bit + left, lesser(right - left, kStripBits), bottom - top, width);
      }
    }
  }

  alignas(kBlock) uint32_t mask_[kMaskWords];
  Canvas canvas_;
  TableLayout layout_;
  uint32_t painted_, next_segment_, first_box_;
  uint32_t window_image_row_, window_top_, window_has_holes_;
  uint32_t window_start_, window_end_;  // offsets in a plane
};

}  // namespace dropout
