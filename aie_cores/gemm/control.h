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

GEMM_INLINE bool execute(Loop &command, Core &core, int &next) {
  const bool again = ++command.done != command.trips;
  const int trips = again ? 1 : 1 - command.trips;
  GEMM_UNROLL
  for (int i = 0; i < kIndices; ++i) core.indices[i + 1] += trips * command.steps[i];
  command.done = again ? command.done : 0;
  next += again ? command.distance : 0;
  return true;
}

GEMM_INLINE bool execute(Transfer &command, Core &core, int &) {
  End &end = core.streams.end(command.stream);
  const bool pauses = core.streams.request(command.stream, command.total, core.requests);
  core.streams.start(command, core.offset(command.address));
  if (end.used < end.bytes) core.streams.move(core.memory(), end, core.requests);
  if (pauses) core.streams.leave_whole_objects(core.requests);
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
