// The kernels that the worker in designs/gemm/design.py calls.
//
// A core runs the list of commands in a job's header. It pauses where it needs its FIFOs, which
// only the worker can acquire and release, and leaves that work in `requests`.
#include "gemm/control.h"
#include "gemm/element_wise.h"
#include "gemm/expand.h"
#include "gemm/few_rows.h"
#include "gemm/matrix.h"
#include "gemm/norm.h"
#include "gemm/reduce.h"
#include "gemm/softmax.h"
#include "gemm/taps.h"

namespace gemm {
namespace {

// A stream that moves a word a cycle leaves time for the general copy, which saves code.
GEMM_INLINE void copy_result(uint8_t *target, const uint8_t *source, int from) {
  constexpr int kVectors = GEMM_RESULT_BYTES / kVectorBytes;
  if constexpr (__AIE_ARCH__ == 20) copy_bytes(target, 0, source, from, GEMM_RESULT_BYTES);
  else copy_vectors<kVectors>(target, source, from, kVectors);
}

void reset(Core &core, int row) {
  constexpr int kBytes = sizeof(core.boot.loader);
  const int loader = core.offset_of(&core.boot.loader), before = row * kBytes;
  core.boot.fetch.opcode = GEMM_TRANSFER_OPCODE;
  Transfer &fetch = core.boot.fetch.command;
  fetch.stream = Stream::kColumn;
  fetch.address = loader;
  fetch.rows = 1;
  fetch.row_bytes = kBytes;
  fetch.before = before;
  fetch.total = GEMM_CORE_ROWS * kBytes;
  fetch.after = fetch.total - before - kBytes;
  core.next = core.offset_of(&core.boot);
  core.steps_left = core.few_rows = 0;
  GEMM_UNROLL
  for (int &index : core.indices) index = 0;
  core.streams.reset();
  store_words(core.memory() + GEMM_ZEROS, arithmetic::all(0));
}

template <typename Command>
Command &take(Core &core, int &next) {
  auto &encoded = *reinterpret_cast<Encoded<Command> *>(core.memory() + next);
  next += sizeof(encoded);
  return encoded.command;
}

// False if the core must pause. GEMM_CASES lists the commands that this program has.
GEMM_INLINE bool execute_next(Core &core, int &next) {
  const int32_t opcode = *reinterpret_cast<int32_t *>(core.memory() + next);
  switch (opcode) {
#define GEMM_CASE(number, Command) \
  case number:                     \
    return execute(take<Command>(core, next), core, next);
    GEMM_CASES
    default:
      run(Op(opcode), take<ElementWise>(core, next), core);
      return true;
  }
}

// Goes on with the paused command, in the next object of its stream.
template <Stream kStream>
GEMM_INLINE void resume(Core &core, uint8_t *object) {
  const int rows = GEMM_MULTIPLIES_ROWS && kStream == few_rows::kStream ? core.few_rows : 0;
  End &end = core.streams.end(kStream);
  end.object = object;
  end.used = 0;
  if (rows) {
    few_rows::go_on(core, *reinterpret_cast<MultiplyRows *>(core.memory() + rows), object, 0);
  } else {
    core.streams.move(core.memory(), end, core.requests);
  }
}

Core &core_in(int32_t *memory) { return *reinterpret_cast<Core *>(memory); }
uint8_t *bytes_of(int32_t *object) { return reinterpret_cast<uint8_t *>(object); }

}  // namespace
}  // namespace gemm

using namespace gemm;

extern "C" {

void gemm_reset(int32_t *memory, int32_t row) { reset(core_in(memory), row); }

void gemm_run(int32_t *memory) {
  floats::set_modes();
  Core &core = core_in(memory);
  GEMM_UNROLL
  for (int32_t &turn : core.requests.turn) turn = 0;
  core.requests.steps = core.requests.forwards = 0;
  int next = core.next;
  while (execute_next(core, next)) continue;
  core.next = next;
}

void gemm_column(int32_t *object, int32_t *memory) {
  resume<Stream::kColumn>(core_in(memory), bytes_of(object));
}

void gemm_row(int32_t *object, int32_t *memory) {
  Core &core = core_in(memory);
  if (GEMM_GATHERS_STEPS && core.steps_left > 0) resume_steps(core, bytes_of(object));
  else resume<Stream::kRow>(core, bytes_of(object));
}

void gemm_above(int32_t *object, int32_t *memory) {
  resume<Stream::kAbove>(core_in(memory), bytes_of(object));
}

void gemm_result(int32_t *object, int32_t *memory) {
  resume<Stream::kResult>(core_in(memory), bytes_of(object));
}

// For a whole object of results: from above into memory, or from memory on its way.
void gemm_take(int32_t *__restrict object, int32_t *__restrict memory) {
  Core &core = core_in(memory);
  const int to = core.streams.take_to;
  core.streams.take_to = to + GEMM_RESULT_BYTES;
  copy_result(core.memory() + to, bytes_of(object), 0);
}

void gemm_send(int32_t *__restrict object, int32_t *__restrict memory) {
  Core &core = core_in(memory);
  const int from = core.streams.send_from;
  core.streams.send_from = from + GEMM_RESULT_BYTES;
  copy_result(bytes_of(object), core.memory(), from);
}

void gemm_multiply(int32_t *a, int32_t *b, int32_t *memory) {
  Core &core = core_in(memory);
  multiply(*core.in_place, bytes_of(a), bytes_of(b), core.memory());
}
}
