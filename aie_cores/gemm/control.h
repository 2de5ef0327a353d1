// The commands that steer a core and move its bytes.
#pragma once

#include "gemm/blocks.h"
#include "gemm/core.h"

namespace gemm {

GEMM_INLINE bool execute(Jump &command, Core &, int &next) {
  next = command.target;
  return true;
}

GEMM_INLINE bool execute(Finish &, Core &core, int &next) {
  next = core.offset_of(&core.boot);
  return true;
}

// These commands load all that they need before they store. The compiler must assume that a store
// could change a command, so each load after one would wait for it.
GEMM_INLINE bool execute(Loop &command, Core &core, int &next) {
  const int done = command.done + 1, distance = command.distance;
  const bool again = done != command.trips;
  const int trips = again ? 1 : 1 - done;
  int indices[kIndices];
  GEMM_UNROLL
  for (int i = 0; i < kIndices; ++i) indices[i] = core.indices[i + 1] + trips * command.steps[i];
  GEMM_UNROLL
  for (int i = 0; i < kIndices; ++i) core.indices[i + 1] = indices[i];
  command.done = again ? done : 0;
  next += again ? distance : 0;
  return true;
}

GEMM_INLINE bool execute(Transfer &command, Core &core, int &) {
  const Transfer fields = command;
  const int address = core.offset(fields.address);
  End &end = core.streams.end(fields.stream);
  const bool holds_object = end.used < end.bytes;
  const bool pauses = core.streams.request(fields.stream, fields.total, core.requests);
  core.streams.start(command, fields, address);
  if (holds_object) core.streams.move(core.memory(), end, core.requests);
  if (pauses & (fields.stream == Stream::kResult)) core.streams.leave_whole_objects(core.requests);
  return !pauses;
}

GEMM_INLINE void run(const Forward &command, Core &core) {
  core.requests.forwards = command.objects;
  core.streams.take_to = core.offset(command.address);
}

GEMM_INLINE void run(const Copy &command, Core &core) {
  copy_rows(command, core.memory(), core.offset(command.target), core.offset(command.source));
}

GEMM_INLINE void run(const Clear &command, Core &core) {
  blocks::clear(core.at(command.target), command.bytes, command.word);
}

}  // namespace gemm
