// The commands that block operands and multiply them.
#pragma once

#include "gemm/blocks.h"
#include "gemm/core.h"
#include "gemm/multiply.h"

namespace gemm {

GEMM_INLINE void gather(const Gather &command, Core &core, uint8_t *to, const uint8_t *from,
                        int row_bytes) {
  const uint16_t *rows = core.table(command.table);
  const bool is_whole = command.aligned & (row_bytes >= kSliverRowBytes);
  if (is_whole) blocks::gather<true>(command, to, from, rows, row_bytes);
  else blocks::gather<false>(command, to, from, rows, row_bytes);
}

GEMM_INLINE void run(const Gather &command, Core &core) {
  gather(command, core, core.at(command.target), core.at(command.source), command.row_bytes);
}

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
  multiply(command, memory + command.a, memory + command.b, memory + command.c);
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

// As far as the end of the row's object.
GEMM_OUTLINE void gather_multiply(Core &core, End &row) {
  if constexpr (!GEMM_GATHERS_STEPS) return;
  const GatherMultiply &command = *core.gathering;
  const Multiply &product = command.multiply;
  uint8_t *memory = core.memory();
  for (; (core.steps_left > 0) & (row.used < row.bytes); --core.steps_left, core.step += 2) {
    const uint8_t *b = row.object + row.used;
    row.used += product.b_panels * kPanelBytes;
    uint8_t *slivers = memory + command.gather.target;
    LOOP_ROLLED
    for (int i = 0; i < kPanelSlivers; ++i) {
      const int skipped = i * kSliverRowBytes;
      gather(command.gather, core, slivers + i * command.convert.sliver_stride,
             memory + core.step[0] + skipped, greater(core.step[1] - skipped, 0));
    }
    if constexpr (convert::kIsNeeded) {
      convert::to_panels(memory + product.a, slivers, product.a_panels,
                         command.convert.sliver_stride);
    }
    multiply(product, memory + product.a, b, memory + product.c);
  }
}

GEMM_INLINE bool execute(GatherMultiply &command, Core &core, int &) {
  core.gathering = &command;
  core.step = core.table(command.table);
  core.steps_left = command.steps;
  const int bytes = command.steps * command.multiply.b_panels * kPanelBytes;
  const bool pauses = core.streams.request(Stream::kRow, bytes, core.requests);
  gather_multiply(core, *(core.paused_end = &core.streams.end(Stream::kRow)));
  return !pauses;
}

GEMM_INLINE void run(const Unblock &command, Core &core) {
  blocks::unblock<products::kSumsInQuarters>(core.memory() + command.target,
                                             core.at(command.source), command.block_rows,
                                             command.block_columns);
}

}  // namespace gemm
