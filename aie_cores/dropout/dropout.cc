// Grid dropout on a lane. A job's header ends in a table of holes, and image words follow it:
//
//   input objects -> rows -> pending bytes -> [a shuffled tile] -> output objects
//
// A tile's holes are filled before the shuffle if it starts as pixels, and otherwise after it.

#include "dropout/hole_filler.h"
#include "dropout/rows.h"
#include "dropout/shuffle.h"

namespace dropout {
namespace {

// Less than a tile may be left when an object arrives, and padding can double an object.
constexpr int kPendingBytes = kTileRoom + 2 * lane::kInBytes + DROPOUT_MAX_GAP_BYTES;

struct State {
  lane::Control control;
  Job job;
  uint32_t table_filled;
  RowCursor cursor;
  uint32_t in_position;  // of the next input object
  uint32_t pending_start, pending_end;
  TileStart to_request, to_shuffle;  // the next tile for each
  uint32_t ready_buffer, ready_end;  // where the newest shuffled tile lies
  uint32_t out_offset, out_filled;   // of the output object in hand
  alignas(kBlock) uint8_t pending[kPendingBytes];
  alignas(kBlock) uint8_t buffers[2][kTileRoom];
  HoleFiller holes;
};
static_assert(sizeof(State) <= lane::kStateBytes);
static_assert(lane::kOutBytes <= kTileBytes && lane::kOutBytes % kBlock == 0);

TileStart after(const Tiling &tiles, const TileStart &tile) {
  const uint32_t in_left = tiles.image_in_bytes - tile.number * tiles.in_bytes;
  const uint32_t out_left = tiles.image_out_bytes - tile.number * tiles.out_bytes;
  return {in_left > tiles.in_bytes ? tile.number + 1 : 0,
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
    while (s.to_request.out_offset < end) s.to_request = after(s.job.tiles, s.to_request);
    end = s.to_request.in_offset;
  }
  const uint32_t last = position_of(s.job.rows, end - 1);
  s.control.inputs = (last + lane::kInBytes - s.in_position) / lane::kInBytes;
}

// Fills and reorders the tile at the head of the pending bytes, and returns where it then lies.
const uint8_t *shuffled_tile(State &s, int in_bytes, int out_bytes) {
  const Tiling &tiles = s.job.tiles;
  const int size = tiles.element_bytes, step = tiles.channel_step;
  PingPong data = {s.pending + block_of(s.pending_start), s.buffers[0], s.buffers[1]};
  int lead = within_block(s.pending_start);
  if (tiles.mirrored_row_bytes) {
    mirror_rows(data, lead, in_bytes, tiles.mirrored_row_bytes, size);
    lead = 0;
  }
  Runs planes = {lead, tiles.plane_bytes, tiles.plane_bytes, tiles.channels};
  if (tiles.pixel_elements) {
    repack(data, {lead, in_bytes, in_bytes, 1}, in_bytes);
    s.holes.copy_filled(data.spare, data.tile, in_bytes);
    data.swap();
    if (tiles.pixel_elements * size == 3 && tiles.channels == 3 && step < 0 && tiles.to_pixels) {
      swap_red_and_blue(data.spare, data.tile, in_bytes);
      return data.spare;
    }
    const int pitch = to_planes(data, tiles.pixel_elements, tiles.plane_bytes, size);
    planes.first = tiles.first_channel * pitch, planes.step = step * pitch;
  }
  if (tiles.to_pixels) {
    to_pixels(data, planes, size);
  } else {
    repack(data, planes, tiles.plane_bytes);
  }
  if (!tiles.pixel_elements) {
    s.holes.copy_filled(data.spare, data.tile, out_bytes);
    data.swap();
  }
  return data.tile;
}

// Makes the next tile ready, if all of it is pending.
bool shuffle_next_tile(State &s) {
  const TileStart next = after(s.job.tiles, s.to_shuffle);
  const uint32_t in_bytes = next.in_offset - s.to_shuffle.in_offset;
  const uint32_t out_bytes = next.out_offset - s.to_shuffle.out_offset;
  if (s.pending_end - s.pending_start < in_bytes) return false;
  s.ready_buffer = shuffled_tile(s, in_bytes, out_bytes) == s.buffers[1];
  s.ready_end = out_bytes;
  s.pending_start += in_bytes;
  s.to_shuffle = next;
  return true;
}

// Fills the output as far as the pending bytes allow.
[[gnu::noinline]] void output_tiles(State &s, uint8_t *output) {
  const uint32_t wanted = wanted_bytes(s);
  while (s.out_filled < wanted) {
    const uint32_t offset = s.out_offset + s.out_filled;
    if (s.to_shuffle.out_offset <= offset && !shuffle_next_tile(s)) return;
    const uint32_t ready = s.to_shuffle.out_offset - offset;
    const uint32_t count = lesser(ready, wanted - s.out_filled);
    copy(output, s.out_filled, s.buffers[s.ready_buffer], s.ready_end - ready, count);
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
  copy(reinterpret_cast<uint8_t *>(s.holes.table), s.table_filled, object, first, count);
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
  take_table(s, bytes, sizeof(Job));
  s.holes.start(s.job.mask, s.job.fill, s.job.table);
  s.cursor = seek(s.job.rows, s.job.first_tile.in_offset);
  s.pending_end = skip_padding(s.job.rows, s.cursor);
  s.in_position = s.job.in_position;
  s.to_request = s.to_shuffle = s.job.first_tile;
  s.out_offset = s.job.out_start;
  s.control.outputs = (s.job.out_end - s.job.out_start + lane::kOutBytes - 1) / lane::kOutBytes;
  request_inputs(s);
  s.control.inputs += (sizeof(Job) + s.job.table.bytes - 1) / lane::kInBytes;
}

void lane_take(const int32_t *__restrict input, int32_t *__restrict output,
               int32_t *__restrict state) {
  State &s = *reinterpret_cast<State *>(state);
  const auto *bytes = reinterpret_cast<const uint8_t *>(input);
  if (s.table_filled < s.job.table.bytes) return take_table(s, bytes, 0);
  // One output object may take more small tiles than can be pending, so they go in as they come.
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
    s.holes.copy_filled(bytes, s.pending + s.pending_start, wanted);
    s.pending_start += wanted;
  }
  s.out_offset += wanted;
  s.out_filled = 0;
  if (s.out_offset < s.job.out_end) request_inputs(s);
}
