// Fills the holes in a job's image bytes as they pass.
//
// Boxes are drawn into a mask that covers a window of whole rows, and the fill is then selected
// under the mask. A plane that fits one window keeps its mask for the next plane with the same
// holes. Where a job has more boxes than its table holds, the host sends the finished mask instead.
#pragma once

#include <utility>

#include "dropout/mask.h"

namespace dropout {

constexpr uint32_t kWindowBytes = DROPOUT_WINDOW_BYTES;
constexpr int kTableBytes = DROPOUT_TABLE_BYTES;
// Sprites and vectors that straddle an end of the window reach bits outside it, which are ignored.
constexpr uint32_t kMaskLeadBits = 8 * kBlock;
constexpr int kMaskWords = (kWindowBytes / 8 + 3 * kBlock) / 4;

// A box that is drawn as a sprite is one word of the table: `top * pitch_bytes + left`.
struct FourSprites {
  uint32_t corners[sizeof(Box) / sizeof(uint32_t)];
};

class HoleFiller {
 public:
  alignas(kBlock) uint32_t table[kTableBytes / 4];

  void start(const MaskLayout &planes, const FillLayout &fills, const TableLayout &layout) {
    planes_ = planes, fill_ = fills, bitmap_offset_ = layout.bitmap_offset;
    if (planes.sprite_bytes) {
      sprite_.prepare(planes.sprite_bytes, planes.sprite_rows, planes.pitch_bytes);
    }
    next_segment_ = layout.segments_offset;
    boxes_offset_ = first_box_ = next_box_ = layout.boxes_offset;
    position_ = window_image_row_ = window_.top = window_start_ = window_end_ = 0;
  }

  // Copies the job's next `count` bytes, with their holes filled. A loop that loads from the buffer
  // that it stores to is not pipelined, so this is quicker than filling in place.
  [[gnu::noinline]] void copy_filled(uint8_t *target, const uint8_t *source, uint32_t count) {
    uint32_t done = 0;
    while (done < count) {
      Segment &segment = entry<Segment>(next_segment_);
      if (const uint32_t gap = lesser(segment.start - position_, count) - done) {
        copy(target, done, source, done, gap);
        done += gap;
      } else {
        done += fill_piece(target, source, done, lesser(segment.bytes, count - done), segment);
      }
    }
    position_ += count;
  }

 private:
  template <typename Entry>
  Entry &entry(uint32_t offset) {
    return *reinterpret_cast<Entry *>(reinterpret_cast<uint8_t *>(table) + offset);
  }

  // Fills as much of a segment as one window and one phase of the pattern cover, and returns how
  // much. It overwrites the rest of the last vector, which the next piece writes again.
  uint32_t fill_piece(uint8_t *target, const uint8_t *source, uint32_t first, uint32_t bytes,
                      Segment &at) {
    const uint32_t image_row = at.image * planes_.box_rows_per_image;
    const bool outside = at.offset - window_start_ >= window_end_ - window_start_;
    if (outside || image_row != window_image_row_) open_window(image_row, at.offset);
    bytes = lesser(bytes, window_end_ - at.offset);
    uint32_t pattern_offset = at.offset;
    if (fill_.pattern_restarts) {
      pattern_offset = divide(at.offset, planes_.pitch_bytes).remainder;
      bytes = lesser(bytes, planes_.pitch_bytes - pattern_offset);
    }
    const uint32_t in_window = at.offset - window_start_;
    // Boxes are drawn as they are reached: a whole window's at once would leave the DMA idle.
    if (const uint32_t needed = in_window + bytes; needed > drawn_bytes_) {
      planes_.sprite_bytes ? blit_until(needed) : draw_until(needed);
    }

    const uint32_t lead = within_block(first), blocks = blocks_for(lead + bytes);
    const uint32_t *mask = bitmap_offset_ ? &entry<uint32_t>(bitmap_offset_) : mask_;
    const uint32_t bit = kMaskLeadBits + (bitmap_offset_ ? at.start : in_window) - lead;
    target += first - lead, source += first - lead;
    const Bytes before = load_block(target);
    if (fill_.pattern_bytes) {
      pattern_offset += kBlock * fill_.pattern_bytes - lead;
      fill_pattern(target, source, mask, bit, blocks, pattern_offset);
    } else {
      const uint32_t word = table[at.plane * fill_.words_per_plane];
      const Fill fill = {aie::broadcast<uint32_t, kBlock / 4>(word).cast_to<uint8_t>(),
                         aie::zeros<uint8_t, kBlock>()};
      fill_under(target, source, mask, bit, blocks, 1, fill);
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
    if (segment.offset < planes_.height * planes_.pitch_bytes) return;
    segment.offset = 0;
    if (++segment.plane < planes_.planes_per_image) return;
    segment.plane = 0;
    ++segment.image;
  }

  // Vectors at the same phase of the pattern go together, so that the fill stays in a register.
  void fill_pattern(uint8_t *target, const uint8_t *source, const uint32_t *mask, uint32_t bit,
                    uint32_t blocks, uint32_t pattern_offset) {
    const auto *patterns = reinterpret_cast<const uint8_t *>(table);
    const FillLayout layout = fill_;
    uint32_t phase = divide(pattern_offset, layout.pattern_bytes).remainder;
    const auto [rounds, longer] = divide(blocks, layout.pattern_blocks);
    for (uint32_t block = 0; block < lesser(blocks, layout.pattern_blocks); ++block) {
      const Fill fill = {unaligned::load(patterns, phase),
                         unaligned::load(patterns, layout.gaps_offset + phase)};
      const uint32_t skipped = block * kBlock;
      fill_under(target + skipped, source + skipped, mask, bit + skipped,
                 rounds + (block < longer), layout.pattern_blocks, fill);
      phase += layout.pattern_advance;
      if (phase >= layout.pattern_bytes) phase -= layout.pattern_bytes;
    }
  }

  // The window is as many rows as fit, from the one that holds `offset`, or part of a wider row.
  void open_window(uint32_t image_row, uint32_t offset) {
    const uint32_t pitch = planes_.pitch_bytes;
    const auto [row, column] = divide(offset, pitch);
    const uint32_t top = image_row + row, rows = lesser(planes_.height - row, planes_.window_rows);
    const uint32_t left = pitch > kWindowBytes ? column : 0;
    const uint32_t width = lesser(pitch - left, kWindowBytes);

    first_box_ = next_box_ = planes_.sprite_bytes ? first_sprite(top) : first_box(top);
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

  // A window has thousands of sprites, so the search starts from the last one that was drawn.
  uint32_t first_sprite(uint32_t row) {
    constexpr uint32_t kStep = sizeof(uint32_t);
    const uint32_t least = (row - lesser(row, planes_.sprite_rows - 1)) * planes_.pitch_bytes;
    uint32_t first = row <= window_.top ? boxes_offset_ : next_box_;
    while (first > boxes_offset_ && entry<uint32_t>(first - kStep) >= least) first -= kStep;
    while (entry<uint32_t>(first) < least) first += kStep;
    return first;
  }

  // Sprites in one row come in any order, so this goes on for one more row. They are drawn four at
  // a time, and any of those that lie below the window land just after its end.
  [[gnu::noinline]] void blit_until(uint32_t bytes) {
    const uint32_t start = window_.top * planes_.pitch_bytes, size = window_end_ - window_start_;
    const uint32_t end = start + lesser(bytes + planes_.pitch_bytes, size);
    const FourSprites *const first = &entry<FourSprites>(next_box_), *next = first;
    for (FourSprites four = *next; four.corners[0] < end;) {
      // The next are loaded early, so that the branch need not wait for them.
      const FourSprites current = std::exchange(four, *++next);
#pragma GCC unroll 4
      for (const uint32_t corner : current.corners) {
        sprite_.blit(mask_, kMaskLeadBits + lesser(corner, start + size) - start);
      }
    }
    next_box_ += (next - first) * sizeof(FourSprites);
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
  Sprite sprite_;
  MaskLayout planes_;
  FillLayout fill_;
  Box window_;
  uint32_t position_, next_segment_;
  uint32_t boxes_offset_, bitmap_offset_;
  uint32_t first_box_, next_box_;  // the first that reaches the window, and the first not drawn
  uint32_t window_image_row_;
  uint32_t window_start_, window_end_;  // offsets in a plane
  uint32_t drawn_bytes_;                // of the window
};

}  // namespace dropout
