// ScatterND on one lane. SCATTER_FORMAT names the float format; without it, integers of any width.
//
// The core holds a window of old values, reduces updates into it and emits it. There are two kinds
// of job, which designs/scatter/streamed.py and windowed.py make:
//
// - In a streamed job each byte has one update. The input is a window of old values, then its
//   updates, then the next window, and each object of updates yields an object of results. To
//   replace values, the updates only pass through.
// - A window job has one window. The input is its old values, a list of targets, and then the
//   updates of each target in turn, with no gap between them.
#include "lane.h"
#include "scatter/reductions.h"

namespace scatter {
namespace {

using unaligned::kBlock;

constexpr int kObjectBytes = lane::kInBytes;
static_assert(lane::kOutBytes == kObjectBytes);

enum Operation : int32_t { kReplace, kAdd, kMul, kMax };

struct Header {
  Operation operation;
  int32_t element_bytes;
  Options options;
  int32_t outputs;
  int32_t inputs;  // before the first output
  int32_t window_bytes;
  int32_t targets;  // none in a streamed job
};

// Bytes of the window that take `repeats` updates, one after another.
struct Target {
  uint32_t place;  // the offset in the low half, and the length in the high
  int32_t repeats;
};

struct State {
  lane::Control control;
  Header job;
  int32_t outputs_left;
  int32_t held_bytes;  // how much of `held` this window fills
  int32_t loaded_bytes;
  int32_t emit_offset;
  int32_t target;
  int32_t repeats_done;
  int32_t bytes_done;  // of an update that the last object cut short
  alignas(kBlock) uint8_t held[SCATTER_HELD_BYTES];  // the window, then the targets
};
static_assert(sizeof(State) <= lane::kStateBytes);
static_assert(SCATTER_HELD_BYTES % kObjectBytes == 0);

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

void copy_object(uint8_t *__restrict to, const uint8_t *__restrict from) {
  for (int blocks = kObjectBytes / kBlock; blocks > 0; --blocks, to += kBlock, from += kBlock) {
    aie::store_v(to, unaligned::load_block(from));
  }
}

// Keeps each vector of the window in a register while all its updates pass. It is the one copy of
// a long reduction's code.
template <typename Reduction>
__attribute__((noinline)) void fold(const Options &options, const Updates &updates) {
  const Reduction reduction(options);
  const auto [window, to, input, from, bytes, repeats] = updates;
  for (int done = 0; done < bytes; done += kBlock) {
    const int count = least(bytes - done, kBlock);
    Bytes value = unaligned::load(window, to + done, count);
    for (int left = repeats, offset = from + done; left > 0; --left, offset += bytes) {
      value = reduction(value, unaligned::load(input, offset, count));
    }
    unaligned::store(window, to + done, value, count);
  }
}

template <typename Reduction>
inline void sweep(const Options &options, uint8_t *__restrict block,
                  const uint8_t *__restrict input, int from, int blocks) {
  const Reduction reduction(options);
  const uint8_t *low = input + unaligned::block_of(from);
  const uint8_t *high = input + unaligned::block_of(from + kBlock - 1);
  const int shift = unaligned::within_block(from);
  for (; blocks > 0; --blocks, block += kBlock, low += kBlock, high += kBlock) {
    const Bytes update =
        aie::shuffle_down_fill(unaligned::load_block(low), unaligned::load_block(high), shift);
    aie::store_v(block, reduction(unaligned::load_block(block), update));
  }
}

template <typename Reduction>
inline void apply(const Options &options, const Updates &updates) {
  if constexpr (Reduction::kShort) {
    constexpr int kSweepBytes = 3 * kBlock;
    const auto [window, to, input, first, bytes, repeats] = updates;
    if (bytes >= kSweepBytes) {
      const int head = unaligned::within_block(-to);
      const int tail = unaligned::within_block(bytes - head), end = bytes - tail;
      const int blocks = unsigned(end - head) / kBlock;
      for (int left = repeats, from = first; left > 0; --left, from += bytes) {
        if (head) fold<Reduction>(options, {window, to, input, from, head, 1});
        sweep<Reduction>(options, window + to + head, input, from + head, blocks);
        if (tail) fold<Reduction>(options, {window, to + end, input, from + end, tail, 1});
      }
      return;
    }
  }
  fold<Reduction>(options, updates);
}

#ifdef SCATTER_FORMAT
inline void calculate(const Header &job, const Updates &updates) {
  using Format = floats::SCATTER_FORMAT;
  if (job.operation == kAdd) return apply<FloatAdd<Format>>(job.options, updates);
  if (job.operation == kMul) return apply<FloatMul<Format>>(job.options, updates);
  apply<FloatMax<Format>>(job.options, updates);
}
#else
template <typename T>
inline void calculate_as(const Header &job, const Updates &updates) {
  if (job.operation == kAdd) return apply<IntegerAdd<T>>(job.options, updates);
  if (job.operation == kMul) return apply<IntegerMul<T>>(job.options, updates);
  apply<IntegerMax<T>>(job.options, updates);
}

inline void calculate(const Header &job, const Updates &updates) {
  if (job.element_bytes == 4) return calculate_as<int32_t>(job, updates);
  if (job.element_bytes == 2) return calculate_as<int16_t>(job, updates);
  calculate_as<int8_t>(job, updates);
}
#endif

__attribute__((noinline)) void reduce(const Header &job, const Updates &updates) {
  if (job.operation == kReplace) return apply<Replace>(job.options, updates);
  calculate(job, updates);
}

// Reduces the rest of an input object into the window. What follows the last target is padding.
void reduce_targets(State &state, const uint8_t *input, int from) {
  const Target *targets = reinterpret_cast<const Target *>(state.held + state.job.window_bytes);
  int index = state.target, repeats_done = state.repeats_done, bytes_done = state.bytes_done;
  while (from < kObjectBytes && index < state.job.targets) {
    const Target target = targets[index];
    const int offset = target.place & 0xffff, length = target.place >> 16;
    const int room = kObjectBytes - from;
    const int bytes = least(length - bytes_done, room);
    int repeats = 1;
    if (bytes == length) {
      repeats = least(target.repeats - repeats_done, room);
      // Division is a library call, so it is kept to once an object.
      if (repeats * length > room) repeats = unsigned(room) / unsigned(length);
    }
    reduce(state.job, {state.held, offset + bytes_done, input, from, bytes, repeats});
    from += bytes * repeats;
    bytes_done += bytes;
    if (bytes_done < length) break;
    bytes_done = 0;
    repeats_done += repeats;
    if (repeats_done == target.repeats) {
      repeats_done = 0;
      ++index;
    }
  }
  state.target = index;
  state.repeats_done = repeats_done;
  state.bytes_done = bytes_done;
}

inline bool passes_through(const Header &job) { return job.window_bytes == 0; }

void start_window(State &state, int held_bytes) {
  state.held_bytes = held_bytes;
  state.loaded_bytes = state.emit_offset = 0;
}

}  // namespace
}  // namespace scatter

using namespace scatter;

void lane_start(const int32_t *__restrict header, int32_t *__restrict words) {
  State &state = *reinterpret_cast<State *>(words);
  const Header &job = *reinterpret_cast<const Header *>(header);
  // Word by word, because a copy of the whole struct may become a call to memcpy.
  volatile int32_t *kept = reinterpret_cast<int32_t *>(&state.job);
  constexpr int kHeaderWords = sizeof(Header) / sizeof(int32_t);
  for (int word = 0; word < kHeaderWords; ++word) kept[word] = header[word];
  state.control.outputs = state.outputs_left = job.outputs;
  state.control.inputs = job.inputs;
  state.target = state.repeats_done = state.bytes_done = 0;
  start_window(state, job.window_bytes + job.targets * sizeof(Target));
}

void lane_take(const int32_t *__restrict object, int32_t *__restrict output,
               int32_t *__restrict words) {
  State &state = *reinterpret_cast<State *>(words);
  const uint8_t *input = reinterpret_cast<const uint8_t *>(object);
  if (passes_through(state.job)) return copy_object(reinterpret_cast<uint8_t *>(output), input);

  const int loaded = least(state.held_bytes - state.loaded_bytes, kObjectBytes);
  if (loaded > 0) {
    copy_object(state.held + state.loaded_bytes, input);
    state.loaded_bytes += loaded;
  }
  if (loaded == kObjectBytes) return;
  floats::set_modes();
  if (state.job.targets) return reduce_targets(state, input, loaded);
  reduce(state.job, {state.held, state.emit_offset, input, 0, kObjectBytes, 1});
}

void lane_emit(int32_t *__restrict output, int32_t *__restrict words) {
  State &state = *reinterpret_cast<State *>(words);
  if (passes_through(state.job)) return;

  copy_object(reinterpret_cast<uint8_t *>(output), state.held + state.emit_offset);
  state.emit_offset += kObjectBytes;
  --state.outputs_left;
  if (state.job.targets) {
    state.control.inputs = 0;
  } else if (state.emit_offset < state.held_bytes) {
    state.control.inputs = 1;
  } else {
    start_window(state, least(state.job.window_bytes, state.outputs_left * kObjectBytes));
    state.control.inputs = unsigned(state.held_bytes) / kObjectBytes + 1;
  }
}
