// The commands that block operands and multiply them.
#pragma once

#include "gemm/blocks.h"
#include "gemm/core.h"
#include "gemm/multiply.h"

namespace gemm {

// Rows of no bytes become zeros, unless they are to be skipped.
template <bool kSkipsEmpty = false>
GEMM_INLINE void gather(const Gather &command, const uint16_t *rows, uint8_t *to,
                        const uint8_t *from, int row_bytes) {
  // The fields are read here, so that their loads overlap the caller's own.
  const int slivers = command.slivers, is_unsigned = command.is_unsigned;
  const int apart = command.block_stride, stride = command.sliver_stride;
  if (command.aligned & (row_bytes >= kSliverRowBytes)) {
    blocks::gather<true>(to, from, rows, row_bytes, slivers, apart, stride, is_unsigned);
  } else if (!kSkipsEmpty || row_bytes) {
    blocks::gather<false>(to, from, rows, row_bytes, slivers, apart, stride, is_unsigned);
  }
}

GEMM_INLINE void run(const Gather &command, Core &core) {
  gather(command, core.table(command.table), core.at(command.target), core.at(command.source),
         command.row_bytes);
}

// See designs/gemm/products/lesser_terms.py.
constexpr bool kHasLesserTerms =
    GEMM_BLOCK_FLOAT && GEMM_IS_VISION && kParts == 1 && kInput == Input::bf16;
constexpr int kRemainder = kHasLesserTerms << 15;

GEMM_INLINE void run(const Transpose &command, Core &core) {
  uint8_t *target = core.at(command.target);
  blocks::transpose<kInputBytes>(target, target, command.slivers);
}

GEMM_INLINE void run(const Convert &command, Core &core) {
  if constexpr (convert::kIsNeeded) {
    convert::to_panels(core.at(command.target), core.memory() + command.source, command.panels,
                       command.sliver_stride);
  }
}

GEMM_INLINE void run(const Multiply &command, Core &core) {
  uint8_t *memory = core.memory();
  multiply(command, memory + command.a, memory + command.b, memory);
}

GEMM_INLINE bool execute(MultiplyStreams &command, Core &core, int &) {
  core.in_place = &command.multiply;
  // The rest of the column's object is padding.
  End &column = core.streams.end(Stream::kColumn);
  core.streams.request(Stream::kColumn, column.bytes - column.used, core.requests);
  column.used = column.bytes;
  core.requests.steps = command.steps;
  return false;
}

// Runs at least one step, and as many as `bytes` of these weights reach. It returns the bytes used.
GEMM_OUTLINE int gather_multiply(Core &core, const uint8_t *weights, int used, int bytes) {
  const GatherMultiply &command = *core.gathering;
  const Multiply &product = command.multiply;
  uint8_t *memory = core.memory();
  const Step *step = core.step;
  int left = core.steps_left;
  do {
    if constexpr (!convert::kIsNeeded) {
      gather<true>(command.gather, core.table(step->table), memory + command.gather.target,
                   memory + step->source, step->row_bytes);
    } else if (step->row_bytes) {
      uint8_t *slivers = memory + command.gather.target;
      LOOP_ROLLED
      for (int i = 0; i < kPanelSlivers; ++i) {
        const int skipped = i * kSliverRowBytes;
        const int row_bytes = greater((step->row_bytes & ~kRemainder) - skipped, 0);
        gather(command.gather, core.table(step->table), slivers + i * command.convert.sliver_stride,
               memory + step->source + skipped, row_bytes);
      }
      const int panels = command.convert.panels, stride = command.convert.sliver_stride;
      uint8_t *to = memory + product.a;
      if (step->row_bytes & kRemainder) convert::to_panels<kHasLesserTerms>(to, slivers, panels, stride);
      else convert::to_panels(to, slivers, panels, stride);
    }
    const int zeros = core.zeros;
    core.zeros = 0;
    multiply(product, memory + step->a, weights + used, memory, zeros);
    ++step, used += command.b_bytes;
  } while ((--left > 0) & (used < bytes));
  core.step = step, core.steps_left = left;
  return used;
}

GEMM_INLINE bool execute(GatherMultiply &command, Core &core, int &) {
  core.gathering = &command;
  core.step = reinterpret_cast<const Step *>(core.memory() + command.table);
  core.steps_left = command.steps;
  core.zeros = core.offset(command.chunk) ? 0 : command.zeros;
  if (command.weights) {
    gather_multiply(core, core.at(command.weights), 0, INT32_MAX);
    return true;
  }
  End &row = core.streams.end(Stream::kRow);
  const bool pauses = core.streams.request(Stream::kRow, command.steps * command.b_bytes, core.requests);
  if (row.used < row.bytes) row.used = gather_multiply(core, row.object, row.used, row.bytes);
  return !pauses;
}

// Goes on with it in the row's next object.
GEMM_INLINE void resume_steps(Core &core, uint8_t *object) {
  End &row = core.streams.end(Stream::kRow);
  row.object = object;
  row.used = gather_multiply(core, object, 0, GEMM_ROW_BYTES);
  core.requests.release = row.used == GEMM_ROW_BYTES;
}

GEMM_INLINE void run(const Unblock &command, Core &core) {
  blocks::unblock<products::kSumsInQuarters>(core.memory() + command.target,
                                             core.at(command.source), command.block_rows,
                                             command.block_columns);
}

}  // namespace gemm
