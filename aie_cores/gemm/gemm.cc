// The kernels that the worker in designs/gemm/design.py calls.
//
// A core runs the list of commands in a job's header. It pauses where it needs its FIFOs, which
// only the worker can acquire and release, and leaves that work in `requests`.
#include "gemm/blocks.h"
#include "gemm/element_wise.h"
#include "gemm/expand.h"
#include "gemm/multiply.h"
#include "gemm/reduce.h"
#include "gemm/streams.h"
#include "gemm/taps.h"

namespace gemm {
namespace {

constexpr int kIndices = sizeof(Loop::steps) / sizeof(int32_t);

// An opcode and its command, as they lie in a header.
template <typename Command>
struct Encoded {
  Op op;
  Command command;
};

// It lies at the start of the core's memory, from which all addresses count.
class Core {
 public:
  Requests requests;

  void reset(int row) {
    constexpr int kBytes = sizeof(boot_.loader);
    const int loader = offset_of(&boot_.loader), before = row * kBytes;
    boot_.op = Op::kTransfer;
    boot_.fetch.stream = Stream::kColumn;
    boot_.fetch.address = loader;
    boot_.fetch.rows = 1;
    boot_.fetch.row_bytes = kBytes;
    boot_.fetch.before = before;
    boot_.fetch.total = GEMM_CORE_ROWS * kBytes;
    boot_.fetch.after = boot_.fetch.total - before - kBytes;
    next_ = offset_of(&boot_);
    steps_left_ = 0;
    GEMM_UNROLL
    for (int &index : indices_) index = 0;
    streams_.reset();
    store_words(memory() + GEMM_ZEROS, arithmetic::all(0));
  }

  void run() {
    GEMM_UNROLL
    for (int32_t &turn : requests.turn) turn = 0;
    requests.steps = 0;
    int next = next_;
    while (execute(next)) continue;
    next_ = next;
  }

  // Goes on with the paused command, in the next object of its stream.
  GEMM_OUTLINE void resume(uint8_t *object, int bytes) {
    requests.release = 1;
    if (streams_.passes_whole(memory(), object, bytes)) return;
    End &end = *paused_end_;
    end.object = object;
    end.used = 0;
    if (steps_left_ > 0) gather_multiply(end);
    else streams_.move(memory(), end);
    requests.release = end.used == end.bytes;
  }

  void multiply_objects(const uint8_t *a, const uint8_t *b) {
    multiply(*in_place_, a, b, memory() + in_place_->c);
  }

 private:
  uint8_t *memory() { return reinterpret_cast<uint8_t *>(this); }
  int offset_of(void *member) { return static_cast<uint8_t *>(member) - memory(); }

  // The high half of an address names the index that loops add to it.
  int offset(int address) const { return (address & 0xffff) + indices_[unsigned(address) >> 16]; }
  uint8_t *at(int address) { return memory() + offset(address); }

  template <typename Command>
  Command &take(int &next) {
    auto &encoded = *reinterpret_cast<Encoded<Command> *>(memory() + next);
    next += sizeof(encoded);
    return encoded.command;
  }

  // False if the core must pause.
  GEMM_INLINE bool execute(int &next) {
    const Op op = *reinterpret_cast<Op *>(memory() + next);
    switch (op) {
      case Op::kJump:
        next = take<Jump>(next).target;
        return true;
      case Op::kEnd:
        next = offset_of(&boot_);
        return true;
      case Op::kLoop: {
        const int distance = loop(take<Loop>(next));
        next += distance;
        return true;
      }
      case Op::kTransfer: {
        const auto &command = take<Transfer>(next);
        End &end = *(paused_end_ = &streams_.end(command.stream));
        const bool pauses = streams_.request(command.stream, command.total, requests);
        streams_.start(command, offset(command.address));
        if (end.used < end.bytes) streams_.move(memory(), end);
        return !pauses;
      }
      case Op::kCopy: {
        const auto &command = take<Copy>(next);
        copy_rows(command, memory(), offset(command.target), offset(command.source));
        return true;
      }
      case Op::kClear: {
        const auto &command = take<Clear>(next);
        blocks::clear(at(command.target), command.bytes, command.word);
        return true;
      }
      case Op::kGather: {
        const auto &command = take<Gather>(next);
        gather(command, at(command.target), at(command.source), command.row_bytes);
        return true;
      }
      case Op::kTranspose: {
        const auto &command = take<Transpose>(next);
        uint8_t *target = at(command.target);
        blocks::transpose<kInputBytes>(target, target, command.slivers);
        return true;
      }
      case Op::kConvert:
        if constexpr (convert::kIsNeeded) {
          const auto &command = take<Convert>(next);
          convert::to_panels(at(command.target), memory() + command.source, command.panels,
                             command.sliver_stride);
        }
        return true;
      case Op::kExpand:
        if constexpr (kInput == Input::bf16 || kInput == Input::f32) {
          const auto &command = take<Expand>(next);
          const int group = unsigned(offset(command.depth)) / kGroupDepth;
          expand(command, memory() + command.target, memory() + command.codes,
                 memory() + command.parameters + group * kGroupBytes);
        }
        return true;
      case Op::kMultiply: {
        const auto &command = take<Multiply>(next);
        multiply(command, memory() + command.a, memory() + command.b, memory() + command.c);
        return true;
      }
      case Op::kMultiplyStreams: {
        const auto &command = take<MultiplyStreams>(next);
        in_place_ = &command.multiply;
        // The rest of the column's object is padding.
        End &column = streams_.end(Stream::kColumn);
        streams_.request(Stream::kColumn, column.bytes - column.used, requests);
        column.used = column.bytes;
        requests.steps = command.steps;
        return false;
      }
      case Op::kGatherMultiply: {
        if constexpr (!GEMM_MULTIPLIES_STREAMS) return true;
        const auto &command = take<GatherMultiply>(next);
        gathering_ = &command;
        step_ = table(command.table);
        steps_left_ = command.steps;
        const int bytes = command.steps * command.multiply.b_panels * kPanelBytes;
        const bool pauses = streams_.request(Stream::kRow, bytes, requests);
        gather_multiply(*(paused_end_ = &streams_.end(Stream::kRow)));
        return !pauses;
      }
      case Op::kTap: {
        const auto &command = take<Tap>(next);
        uint8_t *target = memory() + command.target;
        const uint8_t *source = at(command.source), *weights = at(command.weights);
        LOOP_ROLLED
        for (int done = 0; done < command.row_bytes; done += taps::kBytes) {
          taps::run(command, target, target, source + done, weights + done, table(command.table));
          target += command.step;
        }
        return true;
      }
      case Op::kSpread: {
        const auto &command = take<Spread>(next);
        taps::spread(command, memory() + command.target, memory() + command.source);
        return true;
      }
      case Op::kReduce:
        if constexpr (kInput != Input::i8) {
          const auto &command = take<Reduce>(next);
          reduce::rows(command, memory() + command.target, memory() + command.source);
        }
        return true;
      case Op::kUnblock: {
        const auto &command = take<Unblock>(next);
        blocks::unblock<products::kSumsInQuarters>(memory() + command.target, at(command.source),
                                                   command.block_rows, command.block_columns);
        return true;
      }
      default:
        map(op, take<ElementWise>(next));
        return true;
    }
  }

  const uint16_t *table(int address) { return reinterpret_cast<uint16_t *>(memory() + address); }

  GEMM_INLINE void gather(const Gather &command, uint8_t *to, const uint8_t *from, int row_bytes) {
    const uint16_t *rows = table(command.table);
    const bool is_whole = command.aligned & (row_bytes >= kSliverRowBytes);
    if (is_whole) blocks::gather<true>(command, to, from, rows, row_bytes);
    else blocks::gather<false>(command, to, from, rows, row_bytes);
  }

  // As far as the end of the row's object.
  GEMM_OUTLINE void gather_multiply(End &row) {
    if constexpr (!GEMM_MULTIPLIES_STREAMS) return;
    const GatherMultiply &command = *gathering_;
    const Multiply &product = command.multiply;
    for (; (steps_left_ > 0) & (row.used < row.bytes); --steps_left_, step_ += 2) {
      const uint8_t *b = row.object + row.used;
      row.used += product.b_panels * kPanelBytes;
      uint8_t *slivers = memory() + command.gather.target;
      LOOP_ROLLED
      for (int i = 0; i < kPanelSlivers; ++i) {
        const int skipped = i * kSliverRowBytes;
        gather(command.gather, slivers + i * command.convert.sliver_stride,
               memory() + step_[0] + skipped, greater(step_[1] - skipped, 0));
      }
      if constexpr (convert::kIsNeeded) {
        convert::to_panels(memory() + product.a, slivers, product.a_panels,
                           command.convert.sliver_stride);
      }
      multiply(product, memory() + product.a, b, memory() + product.c);
    }
  }

  // It returns how far to jump.
  int loop(Loop &command) {
    const bool again = ++command.done != command.trips;
    const int trips = again ? 1 : 1 - command.trips;
    GEMM_UNROLL
    for (int i = 0; i < kIndices; ++i) indices_[i + 1] += trips * command.steps[i];
    command.done = again ? command.done : 0;
    return again ? command.distance : 0;
  }

  GEMM_INLINE uint8_t *argument(const ElementWise &command, int place, int field) {
    store_words(constants_[place], arithmetic::all(field));
    const bool is_constant = command.constants >> place & 1;
    uint8_t *vectors = at(is_constant ? 0 : field);
    return is_constant ? constants_[place] : vectors;
  }

  GEMM_INLINE void map(Op op, const ElementWise &command) {
    uint8_t *target = at(command.target);
    uint8_t *a = argument(command, 0, command.a);
    if constexpr (kInput != Input::i8) {
      if (op == Op::kAccumulate) return element_wise::accumulate(command, target, target, a, a);
    }
    if constexpr (kInput != Input::f32) {
      if (op == Op::kWiden) return element_wise::widen(command, target, a);
    }
    uint8_t *b = argument(command, 1, command.b);
    if constexpr (kInput == Input::i8) {
      if ((op == Op::kNarrow) | (op == Op::kNarrowUnsigned)) {
        return element_wise::requantise(command, op == Op::kNarrowUnsigned, target, a, b);
      }
    } else if constexpr (kInput != Input::f32) {
      if (op == Op::kNarrow) return element_wise::narrow(command, target, a);
    }
    element_wise::run(op, command, target, a, b, argument(command, 2, command.c));
  }

  int next_;
  int indices_[1 + kIndices];  // the first stays 0
  // What the paused command goes on with.
  End *paused_end_;
  const Multiply *in_place_;
  const GatherMultiply *gathering_;
  const uint16_t *step_;
  int steps_left_;
  Streams streams_;
  // Between jobs, the core fetches two commands of its own, which load the others and jump to them.
  struct {
    Op op;
    Transfer fetch;
    struct {
      Encoded<Transfer> load;
      Encoded<Jump> jump;
    } loader;
  } boot_;
  alignas(kVectorBytes) uint8_t constants_[3][kVectorBytes];
};

static_assert(sizeof(Core) <= GEMM_ZEROS);

Core &core_in(int32_t *memory) { return *reinterpret_cast<Core *>(memory); }
uint8_t *bytes_of(int32_t *object) { return reinterpret_cast<uint8_t *>(object); }

}  // namespace
}  // namespace gemm

using namespace gemm;

extern "C" {

void gemm_reset(int32_t *memory, int32_t row) { core_in(memory).reset(row); }

void gemm_run(int32_t *memory) {
  floats::set_modes();
  core_in(memory).run();
}

// MLIR needs a name for each size of object.
void gemm_column(int32_t *object, int32_t *memory) {
  core_in(memory).resume(bytes_of(object), GEMM_COLUMN_BYTES);
}

void gemm_row(int32_t *object, int32_t *memory) {
  core_in(memory).resume(bytes_of(object), GEMM_ROW_BYTES);
}

void gemm_result(int32_t *object, int32_t *memory) {
  core_in(memory).resume(bytes_of(object), GEMM_RESULT_BYTES);
}

void gemm_multiply(int32_t *a, int32_t *b, int32_t *memory) {
  core_in(memory).multiply_objects(bytes_of(a), bytes_of(b));
}
}
