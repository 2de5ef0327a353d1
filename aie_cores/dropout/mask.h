// A mask with one bit to each byte of an image: drawing rectangles in it, and filling under it.
#pragma once

#include "dropout/basics.h"

namespace dropout {

constexpr uint32_t kWordBits = 32, kStripBits = 64;
// Up to this width, drawing strips of 64 bits is quicker than storing vectors.
constexpr uint32_t kMostStripedBits = 5 * kStripBits;

// Sets `width` bits, which round up to `kWords` words, in one or more rows `pitch` bits apart.
template <int kWords>
void draw_strip(uint32_t *mask, uint32_t bit, uint32_t width, uint32_t rows, uint32_t pitch) {
  const uint32_t last = ~0u >> -width % kWordBits, first = kWords == 1 ? last : ~0u;
  // A lone row is drawn twice.
  if (rows == 1) rows = 2, pitch = 0;
  LOOP_AT_LEAST(2)
  for (; rows > 0; --rows, bit += pitch) {
    uint32_t *words = mask + bit / kWordBits;
    // Shifting down in two steps keeps each under 32.
    const uint32_t up = bit % kWordBits, down = kWordBits - 1 - up;
    words[0] |= first << up;
    if constexpr (kWords == 2) words[1] |= first >> 1 >> down | last << up;
    words[kWords] |= last >> 1 >> down;
  }
}

// Sets the bytes that lie wholly inside each row, and so leaves up to 7 bits at each end.
[[gnu::noinline]] inline void draw_bytes(uint32_t *mask, uint32_t bit, uint32_t width,
                                         uint32_t rows, uint32_t pitch) {
  const Bytes ones = aie::broadcast<uint8_t, kBlock>(0xff);
  for (; rows > 0; --rows, bit += pitch) {
    const uint32_t end = (bit + width) / 8;
    for (uint32_t first = (bit + 7) / 8; first < end; first += kBlock) {
      unaligned::store(reinterpret_cast<uint8_t *>(mask), first, ones, lesser(end - first, kBlock));
    }
  }
}

inline void draw(uint32_t *mask, uint32_t bit, uint32_t width, uint32_t rows, uint32_t pitch) {
  if (width <= kWordBits) return draw_strip<1>(mask, bit, width, rows, pitch);
  const bool striped = width <= kMostStripedBits;
  if (!striped) draw_bytes(mask, bit, width, rows, pitch);
  // The last strip overlaps the one before it.
  const uint32_t strip = lesser(width, kStripBits), last = bit + width - strip;
  for (;; bit = striped ? lesser(bit + strip, last) : last) {
    draw_strip<2>(mask, bit, strip, rows, pitch);
    if (bit == last) return;
  }
}

// A box whose bits span less than a vector, drawn beforehand at each of the eight shifts within a
// byte. Copying it into a mask is four times as quick as drawing it there.
class Sprite {
 public:
  void prepare(uint32_t width, uint32_t rows, uint32_t pitch) {
#pragma GCC unroll 1
    for (uint32_t bit = 0; bit < 8; ++bit) {
      aie::store_v(words_[bit], aie::zeros<uint32_t, kBlock / 4>());
      draw_strip<1>(words_[bit], bit, width, rows, pitch);
    }
  }

  // It touches the block that holds `bit`, and the next.
  void blit(uint32_t *mask, uint32_t bit) const {
    const Bytes bits = load_block(reinterpret_cast<const uint8_t *>(words_[bit % 8]));
    const Bytes none = aie::zeros<uint8_t, kBlock>();
    uint8_t *block = reinterpret_cast<uint8_t *>(mask) + block_of(bit / 8);
    const int lead = within_block(bit / 8);
    const Bytes low = load_block(block), high = load_block(block + kBlock);
    aie::store_v(block, aie::bit_or(low, aie::shuffle_up_fill(bits, none, lead)));
    aie::store_v(block + kBlock, aie::bit_or(high, aie::shuffle_up_fill(none, bits, lead)));
  }

 private:
  alignas(kBlock) uint32_t words_[8][kBlock / 4];
};

// What a hole becomes. `gaps` is 255 at the bytes between channels, which stay, and 0 elsewhere.
struct Fill {
  Bytes value, gaps;
};

// Copies every `step`-th vector, filled where the mask, from `bit` on, is set.
inline void fill_under(uint8_t *__restrict target, const uint8_t *__restrict source,
                       const uint32_t *__restrict mask, uint32_t bit, uint32_t count, uint32_t step,
                       const Fill &fill) {
  const auto as_bytes = [](const uint32_t *words) {
    const auto bits = aie::mask<kBlock>::from_uint32(words[0], words[1]);
    return aie::select(uint8_t(0), uint8_t(255), bits);
  };
  constexpr uint32_t kLeastTrips = 4;  // the target has no slack to run on into
  mask += bit / kBlock * 2;
  const auto fill_vector = [&] {
    // Shifting the mask as bytes takes one instruction, and as bits eight.
    const Bytes holes = aie::shuffle_down_fill(as_bytes(mask), as_bytes(mask + 2), bit % kBlock);
    aie::store_v(target, aie::select(load_block(source), fill.value, aie::lt(fill.gaps, holes)));
    source += step * kBlock, target += step * kBlock, mask += 2 * step;
  };
  if (count < kLeastTrips) {
    for (; count > 0; --count) fill_vector();
    return;
  }
  LOOP_AT_LEAST(kLeastTrips)
  for (; count > 0; --count) fill_vector();
}

}  // namespace dropout
