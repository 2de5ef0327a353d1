// Pooling on one lane. POOL_REDUCTION names the arithmetic; the rest is the same for all.
//
// Input objects collect in a staging buffer. Their rows are padded and converted into a tile,
// which keeps the rows that the next tile shares. The window is applied at every position of the
// tile, the wanted positions are picked out and finished, and the result fills output objects.
#include <type_traits>

#include "common/floats.h"
#include "lane.h"
#include "pool/filters.h"
#include "pool/maxima.h"
#include "pool/pieces.h"
#include "pool/sums.h"
#include "pool/walk.h"

namespace pool {
namespace {

using Reduction = POOL_REDUCTION;
using Vector = Reduction::Vector;
constexpr int kItemBytes = Reduction::kItemBytes;

// Positions count bytes from the start of the job's input data.
struct State {
  lane::Control control;
  int table_objects_taken;
  int staged_from;  // the position of the staging buffer's first byte
  int staged_to;
  int wanted_from;
  Walk walk;
  int tile_rows;
  Address pending;  // finished bytes that have yet to reach an output object
  int pending_bytes;
  int output_bytes;

  // A second walk runs ahead, to tell how much input each output object needs.
  Walk scout;
  int scouted_output_bytes;
  int scouted_input_bytes;
  int inputs_requested;
  int outputs_left;

  alignas(kBlock) uint8_t memory[POOL_MEMORY_BYTES];

  const Job &job() const { return *table_at<Job>(memory, 0); }
  const Run *runs() const { return table_at<Run>(memory, job().runs); }
};
static_assert(sizeof(State) <= lane::kStateBytes);

// Appends rows to the tile: padding if `source` is negative, and otherwise the input there.
void append_rows(State &state, Address source, int first_row, int rows) {
  const Job &job = state.job();
  uint8_t *memory = state.memory;
  const Address start = job.tile + state.tile_rows * job.row_elements * kItemBytes;
  const int lead = unsigned(within_block(start)) / kItemBytes;
  const int elements = lead + rows * job.row_elements;
  uint8_t *first_block = memory + block_of(start);
  const Vector earlier = Vector::load(first_block);

  if (source < 0) {
    const Vector padding = Vector::load(memory + job.identity);
    for_each_target(first_block, kBlock, blocks_for(elements * kItemBytes),
                    [&](uint8_t *block) { padding.store(block); });
  } else {
    if (job.padding.per_row) {
      pad_rows(job, memory, source, rows);
      source = job.padded;
    }
    const Load load{source - lead * job.source_item_bytes, block_of(start), elements, lead,
                    first_row};
    if (job.source_format == kPartial) {
      load_partials<Vector>(memory, load, kItemBytes);
    } else {
      Reduction::load(job, memory, load);
    }
  }
  const auto kept = unaligned::first_bytes(within_block(start));
  const Vector written = Vector::load(first_block);
  Vector::each([&](int i) {
    return aie::select(written.plane[i], earlier.plane[i], kept);
  }).store(first_block);
  state.tile_rows += rows;
}

// Returns whether the input has sufficed to complete the tile.
bool fill_tile(State &state, const Tile &tile) {
  const Job &job = state.job();
  for (int row; (row = tile.first_row + state.tile_rows) < tile.end_row;) {
    int end = tile.end_row;
    Address source = -1;
    if (row < 0) {
      end = least(end, 0);
    } else if (row < job.height) {
      end = least(least(end, job.height), row + job.rows_per_load);
      state.wanted_from = state.walk.position_of(job, row);
      if (state.walk.position_of(job, end) > state.staged_to) return false;
      source = job.staging + state.wanted_from - state.staged_from;
    }
    append_rows(state, source, row, end - row);
  }
  return true;
}

// A global mean adds thousands of bands, so float sums carry their rounding error along (Kahan).
void add_band(const Job &job, uint8_t *memory, Address total, Address band, bool is_second) {
  const uint8_t *so_far = memory + total, *more = memory + band;
  const int to_lost = job.lost - total;
  const auto forget = aie::mask<16>(is_second);
  for_each_target(memory + total, kBlock, blocks_for(job.band_bytes), [&](uint8_t *to) {
    if constexpr (std::is_same_v<Reduction, FloatSum>) {
      const Words lost = aie::select(load_as<int32_t>(so_far + to_lost), int32_t(0), forget);
      const auto before = load_as<float>(so_far);
      const auto term = aie::add(load_as<float>(more), as<float>(lost));
      const auto after = aie::add(before, term);
      const Words error = as<int32_t>(aie::sub(term, aie::sub(after, before)));
      const auto not_finite = aie::ge(mantissas::exponent_of(error), floats::F32::kInfinity);
      store_bytes(to, after);
      store_bytes(to + to_lost, aie::select(error, int32_t(0), not_finite));
    } else {
      Reduction::combine(Vector::load(so_far), Vector::load(more)).store(to);
    }
    so_far += kBlock;
    more += kBlock;
  });
}

void reduce_tile(State &state, const Tile &tile) {
  const Job &job = state.job();
  uint8_t *memory = state.memory;
  const Pass *passes = table_at<Pass>(memory, job.passes);
  const bool last_band = state.walk.in_last_band(job);
  // Only the first pass sees every band. The others start from the total.
  for (int number = 0; number < (last_band ? job.pass_count : 1); ++number) {
    Pass pass = passes[number];
    const bool adds = number == 0 && state.walk.band > 0;
    if (adds) pass.target = job.padded;
    if (adds && last_band) pass.taps = job.last_band_taps;
    apply_pass<Reduction>(job, memory, pass, tile.out_rows);
    if (adds) add_band(job, memory, passes[0].target, pass.target, state.walk.band == 1);
  }
  if (!last_band) return;

  for (int plane = 0; job.picks.per_row && plane < Vector::kPlanes; ++plane) {
    pick_windows(job, memory, plane, tile.out_rows);
  }
  const int elements = tile.out_rows * job.out_row_elements;
  state.pending = job.target_format == kPartial
                      ? store_partials<Vector>(job, memory, elements)
                      : Reduction::finish(job, memory, state.runs()[state.walk.run], elements);
  state.pending_bytes = elements * job.target_item_bytes;
}

void start_next_tile(State &state, const Tile &done) {
  const Job &job = state.job();
  state.tile_rows = 0;
  if (!state.walk.pass(job, state.runs(), done)) return;
  const int first_row = state.walk.tile(job, state.runs()).first_row;
  if (first_row >= done.end_row) return;
  state.tile_rows = done.end_row - first_row;
  const int row_bytes = job.row_elements * kItemBytes;
  for (int plane = 0; plane < Vector::kPlanes; ++plane) {
    move_down(state.memory, job.tile + plane * kPlaneDistance,
              (first_row - done.first_row) * row_bytes, state.tile_rows * row_bytes);
  }
}

// Works until the input runs out, the output object is full or the job is done.
[[gnu::noinline]] void work(State &state, uint8_t *output) {
  floats::set_modes();
  Reduction::identity().store(state.memory + state.job().identity);
  Reduction::identity().store(state.memory + state.job().identity + kBlock);
  for (;;) {
    if (const int bytes = least(state.pending_bytes, lane::kOutBytes - state.output_bytes)) {
      copy(output, state.output_bytes, state.memory, state.pending, bytes);
      state.output_bytes += bytes;
      state.pending += bytes;
      state.pending_bytes -= bytes;
    }
    if (state.pending_bytes > 0 || state.walk.rows_left == 0) return;
    const Tile tile = state.walk.tile(state.job(), state.runs());
    if (!fill_tile(state, tile)) return;
    reduce_tile(state, tile);
    start_next_tile(state, tile);
  }
}

void copy_object(uint8_t *__restrict target, const uint8_t *__restrict object) {
  for (int offset = 0; offset < lane::kInBytes; offset += kBlock) {
    aie::store_v(target + offset, load_block(object + offset));
  }
}

void stage(State &state, const uint8_t *input) {
  const Address staging = state.job().staging;
  const int keep_from = least(block_of(state.wanted_from), state.staged_to);
  if (keep_from > state.staged_from) {
    move_down(state.memory, staging, keep_from - state.staged_from, state.staged_to - keep_from);
    state.staged_from = keep_from;
  }
  copy_object(state.memory + staging + state.staged_to - state.staged_from, input);
  state.staged_to += lane::kInBytes;
}

// The fewest input objects that complete the next output object. With no more than those, work()
// always stops for want of input before one arrives, so the staging buffer has room for it.
int inputs_for_next_output(State &state) {
  const Run *runs = state.runs();
  const Job &job = state.job();
  int total = job.input_objects;
  if (--state.outputs_left > 0) {
    while (state.scouted_output_bytes < lane::kOutBytes) {
      Walk &scout = state.scout;
      const Tile tile = scout.tile(job, runs);
      const int end_row = least(tile.end_row, job.height);
      if (end_row > 0 && end_row > tile.first_row) {
        state.scouted_input_bytes = scout.position_of(job, end_row);
      }
      if (scout.in_last_band(job)) {
        state.scouted_output_bytes += tile.out_rows * job.out_row_elements * job.target_item_bytes;
      }
      scout.pass(job, runs, tile);
    }
    state.scouted_output_bytes -= lane::kOutBytes;
    total = unsigned(state.scouted_input_bytes + lane::kInBytes - 1) / lane::kInBytes;
  }
  const int more = total - state.inputs_requested;
  state.inputs_requested = total;
  return more;
}

}  // namespace
}  // namespace pool

using pool::State;

void lane_start(const int32_t *__restrict header, int32_t *__restrict words) {
  State &state = *reinterpret_cast<State *>(words);
  pool::copy_object(state.memory, reinterpret_cast<const uint8_t *>(header));
  const pool::Job &job = state.job();
  state.table_objects_taken = state.staged_from = state.staged_to = state.wanted_from = 0;
  state.tile_rows = state.pending_bytes = state.output_bytes = 0;
  state.scouted_output_bytes = state.scouted_input_bytes = state.inputs_requested = 0;
  state.walk = state.scout = pool::Walk::start(job);
  state.control.outputs = state.outputs_left = job.output_objects;
  // The runs lie within the header's own object, so the scout can start.
  state.control.inputs = job.table_objects + pool::inputs_for_next_output(state);
}

void lane_take(const int32_t *__restrict input, int32_t *__restrict output,
               int32_t *__restrict words) {
  State &state = *reinterpret_cast<State *>(words);
  const uint8_t *bytes = reinterpret_cast<const uint8_t *>(input);
  if (state.table_objects_taken < state.job().table_objects) {
    pool::copy_object(state.memory + ++state.table_objects_taken * lane::kInBytes, bytes);
    return;
  }
  pool::work(state, reinterpret_cast<uint8_t *>(output));
  if (state.walk.rows_left > 0) pool::stage(state, bytes);
}

void lane_emit(int32_t *__restrict output, int32_t *__restrict words) {
  State &state = *reinterpret_cast<State *>(words);
  pool::work(state, reinterpret_cast<uint8_t *>(output));
  state.output_bytes = 0;
  if (state.outputs_left > 0) state.control.inputs = pool::inputs_for_next_output(state);
}
