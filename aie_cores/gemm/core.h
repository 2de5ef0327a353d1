// The state of a core's interpreter, on which every group of commands works.
#pragma once

#include "gemm/streams.h"

namespace gemm {

constexpr int kIndices = sizeof(Loop::steps) / sizeof(int32_t);

// An opcode and its command, as they lie in a header.
template <typename Command>
struct Encoded {
  int32_t opcode;
  Command command;
};

// An entry in the table of a `GatherMultiply`.
struct Step {
  uint16_t source, row_bytes, a, table;
};

// It lies at the start of the core's memory, from which all addresses count.
struct Core {
  uint8_t *memory() { return reinterpret_cast<uint8_t *>(this); }
  int offset_of(void *member) { return static_cast<uint8_t *>(member) - memory(); }

  // The high half of an address names the index that loops add to it.
  int offset(int address) const { return (address & 0xffff) + indices[unsigned(address) >> 16]; }
  uint8_t *at(int address) { return memory() + offset(address); }
  const uint16_t *table(int address) { return reinterpret_cast<uint16_t *>(memory() + address); }

  Requests requests;
  int next;
  int indices[1 + kIndices];  // the first stays 0
  // What the paused command goes on with.
  const Multiply *in_place;
  const GatherMultiply *gathering;
  const Step *step;
  int zeros;
  int steps_left;
  int few_rows;  // the address of the paused MultiplyRows, or 0
  int32_t row_exponents[4];  // by which `SplitRow` has lowered each row
  Streams streams;
  // Between jobs, the core fetches two commands of its own, which load the others and jump to them.
  struct {
    Encoded<Transfer> fetch;
    struct {
      Encoded<Transfer> load;
      Encoded<Jump> jump;
    } loader;
  } boot;
  alignas(kVectorBytes) uint8_t constants[3][kVectorBytes];
};

static_assert(sizeof(Core) <= GEMM_ZEROS);

// Runs a command, and returns false if the core must pause. `next` is where the next one lies.
// Most commands neither pause nor jump, and have an overload of `run` in place of one of these.
template <typename Command>
GEMM_INLINE bool execute(Command &command, Core &core, int & /*next*/) {
  run(command, core);
  return true;
}

}  // namespace gemm
