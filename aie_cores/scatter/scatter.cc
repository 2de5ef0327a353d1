// ScatterND on one lane. SCATTER_FORMAT names the float format; without it, integers of any width.
//
// The core keeps its job's header, and behind it a ring buffer of the table's bytes. The header's
// commands say what each byte of the input is for: an old value to load into the ring, or an update
// to reduce into it. The header also says when each object of the ring is complete and may leave.
// designs/scatter/partition.py keeps windows small enough that none is overwritten before it has.
//
// A job with no commands replaces whole words, so its updates only pass through.
#include "lane.h"
#include "scatter/reductions.h"

namespace scatter {
namespace {

using unaligned::kBlock;

constexpr int kPair = 2 * kBlock;
constexpr int kObjectBytes = lane::kInBytes;
static_assert(lane::kOutBytes == kObjectBytes);

constexpr int kMemoryBytes = SCATTER_MEMORY_BYTES;

struct State {
  lane::Control control;
  int32_t header_bytes;  // that have arrived
  int32_t emitted;
  int32_t emit_offset;
  int32_t command;  // the one in progress
  int32_t repeats_done;
  int32_t bytes_done;  // of an update that the end of an object or of the ring cut short
  int32_t skip_bytes;  // at the start of the next object
  alignas(kBlock) uint8_t memory[kMemoryBytes];

  const Header &job() const { return *reinterpret_cast<const Header *>(memory); }
  const int32_t *inputs() const { return reinterpret_cast<const int32_t *>(&job() + 1); }
  const Command *commands() const {
    return reinterpret_cast<const Command *>(inputs() + job().outputs);
  }
};
static_assert(sizeof(State) <= lane::kStateBytes);
static_assert(kMemoryBytes % kObjectBytes == 0);

// Updates of `bytes` each, back to back in an input object, all for the same part of the window.
struct Updates {
  uint8_t *window;
  int to;
  const uint8_t *input;
  int from;
  int bytes;
  int repeats;
};

inline int least(int a, int b) { return a < b ? a : b; }

__attribute__((noinline)) void copy_object(uint8_t *__restrict to, const uint8_t *__restrict from) {
  for (int blocks = kObjectBytes / kBlock; blocks > 0; --blocks, to += kBlock, from += kBlock) {
    aie::store_v(to, unaligned::load_block(from));
  }
}

// Any range of each update. A vector of the window stays in a register for all its updates.
template <typename Reduction>
__attribute__((noinline)) void reduce_bytes(const Options &options, const Updates &updates,
                                            int start, int end) {
  const Reduction reduction(options);
  const auto [window, to, input, from, bytes, repeats] = updates;
  for (int done = start; done < end; done += kBlock) {
    const int count = least(end - done, kBlock);
    Bytes value = unaligned::load(window, to + done, count);
    for (int left = repeats, offset = from + done; left > 0; --left, offset += bytes) {
      value = reduction(value, unaligned::load(input, offset, count));
    }
    unaligned::store(window, to + done, value, count);
  }
}

// One update, into aligned pairs of vectors. Inlined, its constants would be spilled around calls.
template <typename Reduction>
__attribute__((noinline)) void reduce_pairs(const Options &options, uint8_t *__restrict block,
                                            const uint8_t *__restrict input, int from, int pairs) {
  const Reduction reduction(options);
  const uint8_t *low = input + unaligned::block_of(from);
  const uint8_t *high = input + unaligned::block_of(from + kBlock - 1);
  const int shift = unaligned::within_block(from);
  const auto reduced = [&](int offset) {
    const Bytes update = aie::shuffle_down_fill(unaligned::load_block(low + offset),
                                                unaligned::load_block(high + offset), shift);
    return reduction(unaligned::load_block(block + offset), update);
  };
  // The long reductions cannot be pipelined, so each vector fills the other's idle cycles.
  for (; pairs > 0; --pairs, block += kPair, low += kPair, high += kPair) {
    const Bytes first = reduced(0), second = reduced(kBlock);
    aie::store_v(block, first);
    aie::store_v(block + kBlock, second);
  }
}

template <typename Reduction>
inline void reduce_with(const Header &job, const Updates &updates) {
  const Options &options = job.options;
  constexpr int kLeastPairedBytes = 3 * kBlock;
  const auto [window, to, input, first, bytes, repeats] = updates;
  if (bytes < kLeastPairedBytes) return reduce_bytes<Reduction>(options, updates, 0, bytes);
  const int head = unaligned::within_block(-to);
  const int pairs = unsigned(bytes - head) / kPair;
  const int end = head + pairs * kPair;
  if (head) reduce_bytes<Reduction>(options, updates, 0, head);
  for (int left = repeats, from = first; left > 0; --left, from += bytes) {
    reduce_pairs<Reduction>(options, window + to + head, input, from + head, pairs);
  }
  if (end < bytes) reduce_bytes<Reduction>(options, updates, end, bytes);
}

#ifdef SCATTER_FORMAT
inline void reduce(const Header &job, const Updates &updates) {
  using Format = floats::SCATTER_FORMAT;
  if (job.arithmetic == Arithmetic::kAdd) return reduce_with<FloatAdd<Format>>(job, updates);
  if (job.arithmetic == Arithmetic::kMul) return reduce_with<FloatMul<Format>>(job, updates);
  reduce_with<FloatMax<Format>>(job, updates);
}
#else
template <typename T>
inline void reduce_as(const Header &job, const Updates &updates) {
  if (job.arithmetic == Arithmetic::kAdd) return reduce_with<IntegerAdd<T>>(job, updates);
  if (job.arithmetic == Arithmetic::kMul) return reduce_with<IntegerMul<T>>(job, updates);
  reduce_with<IntegerMax<T>>(job, updates);
}

inline void reduce(const Header &job, const Updates &updates) {
  if (job.element_bytes == 4) return reduce_as<int32_t>(job, updates);
  if (job.element_bytes == 2) return reduce_as<int16_t>(job, updates);
  reduce_as<int8_t>(job, updates);
}
#endif

// Runs commands until the input object runs out. What follows the last command is padding.
void run_commands(State &state, const uint8_t *input) {
  const Header &job = state.job();
  const Command *commands = state.commands();
  int index = state.command, repeats_done = state.repeats_done, bytes_done = state.bytes_done;
  int from = state.skip_bytes;
  while (from < kObjectBytes && index < job.commands) {
    const Command command = commands[index];
    const int length = command.offset_and_length >> 16, count = command.skip_and_count >> 3;
    int to = (command.offset_and_length & 0xffff) + bytes_done;
    if (to >= kMemoryBytes) to -= kMemoryBytes - job.ring_offset;
    const int room = kObjectBytes - from;
    const int bytes = least(least(length - bytes_done, room), kMemoryBytes - to);
    int repeats = 1;
    if (count > 1 && bytes == length) {
      repeats = least(count - repeats_done, room);
      // Division is a library call, so it is kept to once an object.
      if (repeats * length > room) repeats = unsigned(room) / unsigned(length);
    }
    if (count == 0 || job.arithmetic == Arithmetic::kReplace) {
      // The host keeps only the last of several replacements.
      unaligned::copy(state.memory, to, input, from, bytes);
    } else {
      reduce(job, {state.memory, to, input, from, bytes, repeats});
    }
    from += bytes * repeats;
    bytes_done += bytes;
    if (bytes_done < length) continue;
    bytes_done = 0;
    repeats_done += repeats;
    if (repeats_done < count) continue;
    repeats_done = 0;
    from += command.skip_and_count & 7;
    ++index;
  }
  state.command = index;
  state.repeats_done = repeats_done;
  state.bytes_done = bytes_done;
  state.skip_bytes = from - kObjectBytes;
}

}  // namespace
}  // namespace scatter

using namespace scatter;

void lane_start(const int32_t *__restrict header, int32_t *__restrict words) {
  State &state = *reinterpret_cast<State *>(words);
  const Header &job = *reinterpret_cast<const Header *>(header);
  state.control.outputs = job.outputs;
  state.control.inputs = job.commands ? header[sizeof(Header) / sizeof(int32_t)] : 1;
  state.header_bytes = kObjectBytes;
  state.emit_offset = job.ring_offset;
  state.emitted = state.command = state.repeats_done = state.bytes_done = state.skip_bytes = 0;
  copy_object(state.memory, reinterpret_cast<const uint8_t *>(header));
}

void lane_take(const int32_t *__restrict object, int32_t *__restrict output,
               int32_t *__restrict words) {
  State &state = *reinterpret_cast<State *>(words);
  const uint8_t *input = reinterpret_cast<const uint8_t *>(object);
  if (!state.job().commands) return copy_object(reinterpret_cast<uint8_t *>(output), input);
  if (state.header_bytes < state.job().ring_offset) {
    copy_object(state.memory + state.header_bytes, input);
    state.header_bytes += kObjectBytes;
    return;
  }
  floats::set_modes();
  run_commands(state, input);
}

void lane_emit(int32_t *__restrict output, int32_t *__restrict words) {
  State &state = *reinterpret_cast<State *>(words);
  if (!state.job().commands) return;
  copy_object(reinterpret_cast<uint8_t *>(output), state.memory + state.emit_offset);
  state.emit_offset += kObjectBytes;
  if (state.emit_offset == kMemoryBytes) state.emit_offset = state.job().ring_offset;
  if (++state.emitted < state.job().outputs) state.control.inputs = state.inputs()[state.emitted];
}
