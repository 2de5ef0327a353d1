// What the host tells a core about one job. designs/pool/header.py has the same fields.
//
// The header and its tables are copied to the start of each core's memory. An Address counts bytes
// from there, or else from the start of the link object that the core holds. When planes are
// small, a "row" below is a whole plane.
#pragma once

#include <stdint.h>

namespace pool {

using Address = int32_t;
constexpr Address kInLink = 1 << 16;

struct Space {
  uint8_t *memory;
  uint8_t *link;

  uint8_t *at(Address address) const {
    return (address & kInLink ? link : memory) + (address & (kInLink - 1));
  }
};

enum Format : int32_t { kF32, kF16, kBF16, kI8, kU8, kPartial, kIndex };

// Up to 64 bytes of a scattered copy, whose pieces lie back to back in the target.
struct Piece {
  uint16_t source;  // where its data starts, or ends if padding may follow
  uint16_t target_block;
  uint8_t room;   // from where the piece starts to the end of that block
  uint8_t bytes;
  uint8_t padding_bytes;  // in the vector, after the data
  uint8_t unused;
};

struct Pieces {
  Address table;
  int32_t leading;
  int32_t per_row;  // 0 if there is nothing to rearrange
};

enum PassKind : int32_t { kDense, kPerRow, kNeighbours, kFused2x2, kFused3x3 };

// One sweep of the window's taps over a buffer.
struct Pass {
  PassKind kind;
  Address source;
  Address target;
  int32_t taps;
  int32_t tap_bytes;        // from one tap to the next
  int32_t first_row_bytes;  // what one output row needs of the target
  int32_t row_bytes;        // from one output row to the next, in the source
  Address extra_tap;        // in another buffer, after an even number of taps; or 0
};

// Output rows that have the same number of taps in their divisor.
struct Run {
  int32_t end_row;
  uint32_t taps;
  int32_t reciprocal;
  int32_t exponent;
};

enum Picking : int32_t { kAsIs, kEveryOther, kCompress };
constexpr int kCompressStages = 5;

struct Job {
  int32_t table_objects;  // that follow the header's own
  int32_t second_table_bytes;  // the start of the header, which the second core needs too
  int32_t input_objects;
  int32_t tiles;
  int32_t output_objects;

  // The input stream.
  uint32_t first_plane_start;  // wraps below zero if the stream starts inside that plane
  uint32_t plane_bytes;
  uint32_t row_bytes;
  int32_t height;

  // The walk over output rows.
  int32_t first_row;
  int32_t first_run;
  int32_t total_rows;
  int32_t plane_rows;
  int32_t rows_per_tile;
  int32_t stride;
  int32_t top;
  int32_t span;   // input rows behind one output row, in one band
  int32_t bands;  // a window taller than a tile is accumulated over several
  int32_t last_band_taps;
  int32_t band_bytes;  // what the first pass writes; 0 without bands
  Address total;       // of the bands so far
  Address lost;        // what rounding has lost from a float total
  Address runs;

  // From the stream to the tile.
  Address staging;
  Address padded;
  Address tile;
  Address kept;  // the rows that the next tile shares
  int32_t rows_per_load;
  int32_t row_elements;
  Format source_format;
  int32_t source_item_bytes;
  uint32_t padding_word;
  Pieces padding;
  Address index_table;
  uint32_t first_index;
  uint32_t indices_per_row;

  // From the tile to one value for each window.
  Address identity[2];  // in each core
  Address passes;
  int32_t first_core_passes;
  int32_t pass_count;
  int32_t pixel_bytes;
  Address filtered;
  Address picked;
  Pieces picks;
  Picking picking;
  int32_t compress_shifts[kCompressStages];
  uint32_t compress_masks[kCompressStages][2];

  // From those values to the output.
  Address finished;
  int32_t out_row_elements;
  Format target_format;
  int32_t target_item_bytes;
  Address column_divisors;  // pairs of vectors
  int32_t column_divisor_step;  // 0 if all columns are alike
  int32_t empty_maximum;  // as the bits of an f32
};

template <typename T>
inline const T *table_at(const uint8_t *memory, Address address) {
  return reinterpret_cast<const T *>(memory + address);
}

}  // namespace pool
