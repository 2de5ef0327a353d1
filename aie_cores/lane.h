// The core's side of a lane. For each job, the worker in designs/lanes.py does this:
//
//   lane_start(header, state)
//   repeat state.outputs times, holding one output object:
//     repeat state.inputs times: lane_take(input, output, state)
//     lane_emit(output, state)
//
// A job has at least one output object and takes all its inputs before the last one leaves, so the
// host knows from the last drain that every fill is over. Cores keep their memory between runs,
// so lane_start initialises all that the job reads.
//
// A lane's second core, if it has one, does the same with lane_second_start, _take and _emit. Its
// input objects are the first core's output objects, of which each job's first is its header.
#pragma once

#include <stdint.h>

namespace lane {

constexpr int kInBytes = LANE_IN_BYTES;
constexpr int kOutBytes = LANE_OUT_BYTES;
constexpr int kStateBytes = LANE_STATE_BYTES;
#ifdef LANE_LINK_BYTES
constexpr int kLinkBytes = LANE_LINK_BYTES;
constexpr int kSecondStateBytes = LANE_SECOND_STATE_BYTES;
#endif

// The first member of every kernel's state.
struct Control {
  int32_t outputs;  // output objects in this job; set by lane_start
  int32_t inputs;   // input objects to take for the next one; set by lane_start and lane_emit
};

}  // namespace lane

extern "C" {
void lane_start(const int32_t *__restrict header, int32_t *__restrict state);
void lane_take(const int32_t *__restrict input, int32_t *__restrict output,
               int32_t *__restrict state);
void lane_emit(int32_t *__restrict output, int32_t *__restrict state);

void lane_second_start(const int32_t *__restrict header, int32_t *__restrict state);
void lane_second_take(int32_t *__restrict input, int32_t *__restrict output,
                      int32_t *__restrict state);
void lane_second_emit(int32_t *__restrict output, int32_t *__restrict state);
}
