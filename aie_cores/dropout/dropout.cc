// Grid dropout on a lane. A job's header ends in a table of holes, and image words follow it:
//
//   input -> rows -> pending -> a tile, shuffled if the order changes -> output
//
// Holes are painted on whichever side has whole pixels in order.

#include "dropout/painter.h"
#include "dropout/rows.h"
#include "dropout/shuffle.h"

namespace dropout {
namespace {

// As `Tiles` in designs/dropout/tiles.py lays it out; all zeros if the order does not change.
// An image is whole tiles on a planar side. On a side with pixels, its last tile may be shorter.
// Planes that are only mirrored count as images of one channel.
struct Tiles {
  uint32_t in_bytes, out_bytes, image_in_bytes, image_out_bytes;
  int32_t element_bytes, channels;
  int32_t plane_bytes;  // of one channel of a tile
  int32_t slots;        // elements in a source pixel, gaps included; 0 for a planar source
  int32_t first_slot, slot_step;
  uint32_t to_pixels;
  uint32_t mirrored_row_bytes;  // 0 unless the source's rows run backwards
};

// Where a tile starts: within its image, in the source's rows, and in the result.
struct TilePlace {
  uint32_t index, in_offset, out_offset;
};

// As `_Cutter._job` in designs/dropout/jobs.py lays it out.
struct Job {
  uint32_t out_start, out_end;  // in the whole result
  uint32_t in_position;         // of the first word after the header
  TilePlace first_tile;
  TableLayout table;
  Rows rows;
  Tiles tiles;
  Canvas canvas;
};

constexpr uint32_t kTableOffset = DROPOUT_JOB_BYTES;
// Less than a tile may be left when an object arrives, and padding can double an object.
constexpr int kPendingBytes = kTileRoom + 2 * lane::kInBytes + DROPOUT_MAX_GAP_BYTES;

struct State {
  lane::Control control;
  Job job;
  uint32_t table_filled;
  RowCursor cursor;
  uint32_t in_position;  // of the next input object
  uint32_t pending_start, pending_end;
  TilePlace unasked, unmade;        // the first tile whose input is not asked for, and not shuffled
  uint32_t ready_bench, ready_end;  // where the newest tile lies
  uint32_t out_offset, out_filled;  // of the output object in hand
  alignas(kBlock) uint8_t pending[kPendingBytes];
  alignas(kBlock) uint8_t benches[2][kTileRoom];
  Painter painter;
};
static_assert(sizeof(State) <= lane::kStateBytes && sizeof(Job) <= kTableOffset);
static_assert(lane::kOutBytes <= kTileBytes && lane::kOutBytes % kBlock == 0);

TilePlace after(const Tiles &tiles, const TilePlace &tile) {
  const uint32_t in_left = tiles.image_in_bytes - tile.index * tiles.in_bytes;
  const uint32_t out_left = tiles.image_out_bytes - tile.index * tiles.out_bytes;
  return {in_left > tiles.in_bytes ? tile.index + 1 : 0,
          tile.in_offset + lesser(tiles.in_bytes, in_left),
          tile.out_offset + lesser(tiles.out_bytes, out_left)};
}

uint32_t wanted_bytes(const State &s) {
  return lesser(lane::kOutBytes, s.job.out_end - s.out_offset);
}

// Asks for just the inputs that the next output needs, which bounds what is pending.
void request_inputs(State &s) {
  uint32_t end = s.out_offset + wanted_bytes(s);
  if (s.job.tiles.in_bytes) {
    while (s.unasked.out_offset < end) s.unasked = after(s.job.tiles, s.unasked);
    end = s.unasked.in_offset;
  }
  const uint32_t last = position_of(s.job.rows, end - 1);
  s.control.inputs = (last + lane::kInBytes - s.in_position) / lane::kInBytes;
}

// Paints and reorders the tile at the head of the pending bytes, and returns the bench it is on.
const uint8_t *shuffled_tile(State &s, int in_bytes, int out_bytes) {
  const Tiles &tiles = s.job.tiles;
  const int size = tiles.element_bytes;
  Bench bench = {s.pending + block_of(s.pending_start), s.benches[0], s.benches[1]};
  int lead = within_block(s.pending_start);
  if (tiles.mirrored_row_bytes) {
    mirror_rows(bench, lead, in_bytes, tiles.mirrored_row_bytes, size);
    lead = 0;
  }
  Runs planes = {lead, tiles.plane_bytes, tiles.plane_bytes, tiles.channels};
  if (tiles.slots) {
    line_up(bench, {lead, in_bytes, in_bytes, 1}, in_bytes);
    s.painter.paint(bench.spare, bench.tile, in_bytes);
    bench.swap();
    if (tiles.slots == 3 && tiles.channels == 3 && tiles.slot_step < 0 && tiles.to_pixels) {
      by_size(size, [&](auto fixed) { reverse_threes<fixed>(bench.spare, bench.tile, in_bytes); });
      return bench.spare;
    }
    const int pitch = to_planes(bench, tiles.slots, tiles.plane_bytes, size);
    planes.first = tiles.first_slot * pitch, planes.step = tiles.slot_step * pitch;
  }
  if (tiles.to_pixels) {
    to_pixels(bench, planes, size);
  } else {
    line_up(bench, planes, tiles.plane_bytes);
  }
  if (!tiles.slots) {
    s.painter.paint(bench.spare, bench.tile, out_bytes);
    bench.swap();
  }
  return bench.tile;
}

// Makes the next tile ready, if all of it is pending.
bool make_tile(State &s) {
  const TilePlace next = after(s.job.tiles, s.unmade);
  const uint32_t in_bytes = next.in_offset - s.unmade.in_offset;
  const uint32_t out_bytes = next.out_offset - s.unmade.out_offset;
  if (s.pending_end - s.pending_start < in_bytes) return false;
  s.ready_bench = shuffled_tile(s, in_bytes, out_bytes) == s.benches[1];
  s.ready_end = out_bytes;
  s.pending_start += in_bytes;
  s.unmade = next;
  return true;
}

// Fills the output as far as the pending bytes allow.
[[gnu::noinline]] void output_tiles(State &s, uint8_t *output) {
  const uint32_t wanted = wanted_bytes(s);
  while (s.out_filled < wanted) {
    const uint32_t offset = s.out_offset + s.out_filled;
    if (s.unmade.out_offset <= offset && !make_tile(s)) return;
    const uint32_t ready = s.unmade.out_offset - offset;
    const uint32_t count = lesser(ready, wanted - s.out_filled);
    copy(output, s.out_filled, s.benches[s.ready_bench], s.ready_end - ready, count);
    s.out_filled += count;
  }
}

// Moves the pending bytes down by whole blocks, so that the next object has room.
void compact_pending(State &s) {
  const uint32_t distance = block_of(s.pending_start);
  if (!distance) return;
  s.pending_start -= distance;
  s.pending_end -= distance;
  for (uint32_t done = 0; done < s.pending_end; done += distance) {
    copy(s.pending, done, s.pending, done + distance, lesser(distance, s.pending_end - done));
  }
}

void take_table(State &s, const uint8_t *object, uint32_t first) {
  const uint32_t count = lesser(lane::kInBytes - first, s.job.table.bytes - s.table_filled);
  copy(reinterpret_cast<uint8_t *>(s.painter.table), s.table_filled, object, first, count);
  s.table_filled += count;
}

}  // namespace
}  // namespace dropout

using namespace dropout;

void lane_start(const int32_t *__restrict header, int32_t *__restrict state) {
  State &s = *reinterpret_cast<State *>(state);
  const auto *bytes = reinterpret_cast<const uint8_t *>(header);
  copy(reinterpret_cast<uint8_t *>(state), sizeof(lane::Control), bytes, 0, sizeof(Job));
  s.table_filled = s.pending_start = s.out_filled = 0;
  take_table(s, bytes, kTableOffset);
  s.painter.start(s.job.canvas, s.job.table);
  s.cursor = seek(s.job.rows, s.job.first_tile.in_offset);
  s.pending_end = skip_padding(s.job.rows, s.cursor);
  s.in_position = s.job.in_position;
  s.unasked = s.unmade = s.job.first_tile;
  s.out_offset = s.job.out_start;
  s.control.outputs = (s.job.out_end - s.job.out_start + lane::kOutBytes - 1) / lane::kOutBytes;
  request_inputs(s);
  s.control.inputs += (kTableOffset + s.job.table.bytes - 1) / lane::kInBytes;
}

void lane_take(const int32_t *__restrict input, int32_t *__restrict output,
               int32_t *__restrict state) {
  State &s = *reinterpret_cast<State *>(state);
  const auto *bytes = reinterpret_cast<const uint8_t *>(input);
  if (s.table_filled < s.job.table.bytes) return take_table(s, bytes, 0);
  // Many tiles may go into one output, so they cannot all wait for it.
  if (s.job.tiles.in_bytes && s.pending_end - s.pending_start >= kTileBytes) {
    output_tiles(s, reinterpret_cast<uint8_t *>(output));
  }
  compact_pending(s);
  s.pending_end = append_rows(s.job.rows, s.cursor, bytes, s.in_position, s.pending, s.pending_end);
  s.in_position += lane::kInBytes;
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
