// Grid dropout on a lane. A job's input is a table of holes, then image words:
//
//   input -> rows -> pending -> a tile, shuffled if the order changes -> output
//
// Holes are painted on whichever side has whole pixels in order.

#include "dropout/painter.h"
#include "dropout/rows.h"
#include "dropout/shuffle.h"

namespace dropout {
namespace {

// As `Tiles` in designs/dropout/passes.py lays it out; all zeros if the order does not change.
// An image is whole tiles on a planar side. On a side with pixels, its last tile may be shorter.
// Planes that are only mirrored count as images of one channel.
struct Tiles {
  uint32_t in_bytes, out_bytes, image_in_bytes, image_out_bytes;
  uint32_t element_bytes, channels;
  uint32_t plane_bytes;        // of one channel of a tile
  uint32_t bench_plane_bytes;  // the power of two that holds it
  uint32_t slots;              // elements in a source pixel, gaps included; 0 for a planar source
  // Where the planes to keep lie, and how far apart they are to be; 0 if they are so already.
  int32_t first_picked, picked_step, picked_pitch;
  uint32_t to_pixels;
  uint32_t mirrored_row_bytes;  // 0 unless the source's rows run backwards
};

// As `_Cutter._job` in designs/dropout/jobs.py lays it out.
struct Job {
  uint32_t out_start, out_end;  // in the whole result
  uint32_t in_position;         // of the first word after the table
  TableLayout table;
  Rows rows;
  Tiles tiles;
  Canvas canvas;
};

// Less than a tile may be left when an object arrives, and padding can double an object.
constexpr int kPendingBytes = kTileRoom + 2 * lane::kInBytes + DROPOUT_MAX_GAP_BYTES;

struct State {
  lane::Control control;
  Job job;
  RowCursor cursor;
  uint32_t taken_bytes;
  uint32_t pending_start, pending_end;
  uint32_t tile;                    // the next one, within its image
  uint32_t ready_start, ready_end;  // what is left of the last tile
  uint32_t ready_bench;
  uint32_t out_offset, out_filled;  // of the output object in hand
  alignas(kBlock) uint8_t pending[kPendingBytes];
  alignas(kBlock) uint8_t benches[2][kTileRoom];
  Painter painter;
};
static_assert(sizeof(State) <= lane::kStateBytes && lane::kOutBytes <= kTileBytes);

// The tile that holds a byte of the result.
struct TilePlace {
  uint32_t index, in_start, in_end, bytes_before;
};

TilePlace place_of(const Tiles &tiles, uint32_t out_offset) {
  if (!tiles.in_bytes) return {0, out_offset, out_offset + 1, 0};
  const auto [image, within] = divide(out_offset, tiles.image_out_bytes);
  const auto [index, before] = divide(within, tiles.out_bytes);
  const uint32_t base = image * tiles.image_in_bytes, start = index * tiles.in_bytes;
  return {index, base + start, base + lesser(start + tiles.in_bytes, tiles.image_in_bytes), before};
}

uint32_t wanted_bytes(const State &s) {
  return lesser(lane::kOutBytes, s.job.out_end - s.out_offset);
}

// Asks for just the inputs that the next output needs, which bounds what is pending.
void request_inputs(State &s) {
  const uint32_t in_end = place_of(s.job.tiles, s.out_offset + wanted_bytes(s) - 1).in_end;
  const uint32_t last = s.job.table.bytes + position_of(s.job.rows, in_end - 1) - s.job.in_position;
  s.control.inputs = last / lane::kInBytes + 1 - s.taken_bytes / lane::kInBytes;
}

template <int kElementBytes>
const uint8_t *shuffled_tile(State &s, uint32_t in_bytes, uint32_t out_bytes) {
  const Tiles &tiles = s.job.tiles;
  Bench bench = {s.pending + s.pending_start, s.benches[0], s.benches[1]};
  if (within_block(s.pending_start)) {
    copy(bench.spare, 0, s.pending, s.pending_start, in_bytes);
    bench.swap();
  }
  if (tiles.mirrored_row_bytes) mirror_rows<kElementBytes>(bench, in_bytes, tiles.mirrored_row_bytes);
  if (tiles.slots) {
    s.painter.paint(bench.spare, bench.tile, in_bytes);
    bench.swap();
    transpose<kElementBytes, true>(bench, tiles.slots, tiles.plane_bytes, tiles.bench_plane_bytes);
  }
  if (tiles.picked_pitch) {
    pick_rows(bench, tiles.first_picked, tiles.picked_step, tiles.picked_pitch, tiles.plane_bytes,
              tiles.channels * tiles.picked_pitch);
  }
  if (tiles.to_pixels) {
    transpose<kElementBytes, false>(bench, tiles.channels, tiles.plane_bytes, tiles.bench_plane_bytes);
  }
  if (!tiles.slots) {
    s.painter.paint(bench.spare, bench.tile, out_bytes);
    bench.swap();
  }
  return bench.tile;
}

// Makes the next tile ready, if all of it is pending.
bool next_tile(State &s) {
  const Tiles &tiles = s.job.tiles;
  const uint32_t in_left = tiles.image_in_bytes - s.tile * tiles.in_bytes;
  const uint32_t out_left = tiles.image_out_bytes - s.tile * tiles.out_bytes;
  const uint32_t in_bytes = lesser(tiles.in_bytes, in_left);
  if (s.pending_end - s.pending_start < in_bytes) return false;
  s.ready_start -= s.ready_end;  // all but a job's first tile start at 0
  s.ready_end = lesser(tiles.out_bytes, out_left);
  const auto shuffled = tiles.element_bytes == 1   ? shuffled_tile<1>(s, in_bytes, s.ready_end)
                        : tiles.element_bytes == 2 ? shuffled_tile<2>(s, in_bytes, s.ready_end)
                                                   : shuffled_tile<4>(s, in_bytes, s.ready_end);
  s.ready_bench = shuffled == s.benches[1];
  s.pending_start += in_bytes;
  s.tile = in_bytes == in_left ? 0 : s.tile + 1;
  return true;
}

[[gnu::noinline]] void output_tiles(State &s, uint8_t *output) {
  const uint32_t wanted = wanted_bytes(s);
  while (s.out_filled < wanted && (s.ready_start < s.ready_end || next_tile(s))) {
    const uint32_t count = lesser(s.ready_end - s.ready_start, wanted - s.out_filled);
    copy(output, s.out_filled, s.benches[s.ready_bench], s.ready_start, count);
    s.out_filled += count;
    s.ready_start += count;
  }
}

// Moves the pending bytes down by whole blocks, so that the next object has room.
void compact_pending(State &s) {
  if (s.pending_start == s.pending_end) s.pending_start = s.pending_end = 0;
  const uint32_t distance = block_of(s.pending_start);
  if (!distance) return;
  s.pending_start -= distance;
  s.pending_end -= distance;
  for (uint32_t done = 0; done < s.pending_end; done += distance) {
    copy(s.pending, done, s.pending, done + distance, lesser(distance, s.pending_end - done));
  }
}

}  // namespace
}  // namespace dropout

using namespace dropout;

void lane_start(const int32_t *__restrict header, int32_t *__restrict state) {
  State &s = *reinterpret_cast<State *>(state);
  static_assert(sizeof(Job) % sizeof(int32_t) == 0);
  copy(reinterpret_cast<uint8_t *>(state), sizeof(lane::Control),
       reinterpret_cast<const uint8_t *>(header), 0, sizeof(Job));
  const TilePlace first = place_of(s.job.tiles, s.job.out_start);
  s.cursor = seek(s.job.rows, first.in_start);
  s.pending_end = skip_padding(s.job.rows, s.cursor);
  s.tile = first.index;
  s.ready_start = first.bytes_before;
  s.taken_bytes = s.pending_start = s.ready_end = s.out_filled = 0;
  s.out_offset = s.job.out_start;
  s.painter.start(s.job.canvas, s.job.table);
  s.control.outputs = (s.job.out_end - s.job.out_start + lane::kOutBytes - 1) / lane::kOutBytes;
  request_inputs(s);
}

void lane_take(const int32_t *__restrict input, int32_t *__restrict output,
               int32_t *__restrict state) {
  State &s = *reinterpret_cast<State *>(state);
  const auto *bytes = reinterpret_cast<const uint8_t *>(input);
  if (s.taken_bytes < s.job.table.bytes) {
    copy(reinterpret_cast<uint8_t *>(s.painter.table), s.taken_bytes, bytes, 0,
         lesser(lane::kInBytes, s.job.table.bytes - s.taken_bytes));
  }
  if (s.job.tiles.in_bytes) output_tiles(s, reinterpret_cast<uint8_t *>(output));
  compact_pending(s);
  const uint32_t position = s.job.in_position - s.job.table.bytes + s.taken_bytes;
  s.pending_end = append_rows(s.job.rows, s.cursor, bytes, position, s.pending, s.pending_end);
  s.taken_bytes += lane::kInBytes;
}

void lane_emit(int32_t *__restrict output, int32_t *__restrict state) {
  State &s = *reinterpret_cast<State *>(state);
  auto *bytes = reinterpret_cast<uint8_t *>(output);
  const uint32_t wanted = wanted_bytes(s);
  if (s.job.tiles.in_bytes) {
    output_tiles(s, bytes);
  } else {
    s.painter.paint(bytes, s.pending + s.pending_start, wanted);
    s.pending_start += wanted;
  }
  s.out_offset += wanted;
  s.out_filled = 0;
  if (s.out_offset < s.job.out_end) request_inputs(s);
}
