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
  int32_t first_slot, slot_step;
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
// Mirroring a small tile reads past its end.
constexpr int kPendingBytes =
    kTileBytes + 2 * lane::kInBytes + DROPOUT_MAX_GAP_BYTES + kPipelinedTrips * kBlock;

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

void shuffle_tile(State &s, uint32_t in_bytes, uint32_t out_bytes) {
  const Tiles &tiles = s.job.tiles;
  Bench bench = {s.benches[0], s.benches[1]};
  if (tiles.mirrored_row_bytes) {
    mirror_rows(bench, s.pending, s.pending_start, in_bytes, tiles.mirrored_row_bytes,
                tiles.element_bytes);
  }
  if (tiles.slots) {
    copy(bench.spare, 0, s.pending, s.pending_start, in_bytes);
    s.painter.paint(bench.tile, bench.spare, in_bytes);
    pixels_to_planes(bench, tiles.element_bytes, tiles.bench_plane_bytes, tiles.slots);
  }
  const uint8_t *planes = tiles.slots ? bench.tile : s.pending;
  const uint32_t step = tiles.slots ? tiles.slot_step * tiles.bench_plane_bytes : tiles.plane_bytes;
  const uint32_t pitch = tiles.to_pixels ? tiles.bench_plane_bytes : tiles.plane_bytes;
  uint32_t from = tiles.slots ? tiles.first_slot * tiles.bench_plane_bytes : s.pending_start;
  for (uint32_t channel = 0; channel < tiles.channels; ++channel, from += step) {
    copy(bench.spare, channel * pitch, planes, from, lesser(tiles.plane_bytes, in_bytes));
  }
  bench.swap();
  if (tiles.to_pixels) {
    planes_to_pixels(bench, tiles.element_bytes, tiles.bench_plane_bytes, tiles.channels);
  }
  if (!tiles.slots) {
    s.painter.paint(bench.spare, bench.tile, out_bytes);
    bench.swap();
  }
  s.ready_bench = bench.tile == s.benches[1];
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
  shuffle_tile(s, in_bytes, s.ready_end);
  s.pending_start += in_bytes;
  s.tile = in_bytes == in_left ? 0 : s.tile + 1;
  return true;
}

// Moves what fits of a range to the output, and returns how much that is.
uint32_t put(State &s, uint8_t *output, const uint8_t *source, uint32_t start, uint32_t end) {
  const uint32_t count = lesser(end - start, wanted_bytes(s) - s.out_filled);
  if (count) copy(output, s.out_filled, source, start, count);
  s.out_filled += count;
  return count;
}

[[gnu::noinline]] void fill_output(State &s, uint8_t *output) {
  if (!s.job.tiles.in_bytes) {
    // With no tiles a bench is free, and the output waits there to be painted.
    s.pending_start += put(s, s.benches[0], s.pending, s.pending_start, s.pending_end);
    return;
  }
  while (s.out_filled < wanted_bytes(s) && (s.ready_start < s.ready_end || next_tile(s))) {
    s.ready_start += put(s, output, s.benches[s.ready_bench], s.ready_start, s.ready_end);
  }
}

// Moves the pending bytes down by whole blocks, so that the next object has room.
void compact_pending(State &s) {
  if (s.pending_start == s.pending_end) s.pending_start = s.pending_end = 0;
  const uint32_t distance = unaligned::block_of(s.pending_start);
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
  s.tile = first.index;
  s.ready_start = first.bytes_before;
  s.taken_bytes = s.pending_start = s.pending_end = s.ready_end = s.out_filled = 0;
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
  fill_output(s, reinterpret_cast<uint8_t *>(output));
  compact_pending(s);
  const uint32_t position = s.job.in_position - s.job.table.bytes + s.taken_bytes;
  s.pending_end = append_rows(s.job.rows, s.cursor, bytes, position, s.pending, s.pending_end);
  s.taken_bytes += lane::kInBytes;
}

void lane_emit(int32_t *__restrict output, int32_t *__restrict state) {
  State &s = *reinterpret_cast<State *>(state);
  auto *bytes = reinterpret_cast<uint8_t *>(output);
  fill_output(s, bytes);
  if (!s.job.tiles.in_bytes) s.painter.paint(bytes, s.benches[0], s.out_filled);
  s.out_offset += s.out_filled;
  s.out_filled = 0;
  if (s.out_offset < s.job.out_end) request_inputs(s);
}
