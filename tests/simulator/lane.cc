// A lane kernel that adds a number to every word, and that can be told to misbehave.

#include <aie_api/aie.hpp>

#include "lane.h"

namespace {

constexpr int kWords = lane::kInBytes / 4;
constexpr int kLanes = 16;

// As Trick in lane_program.py.
enum Trick {
  kNone, kCountJobs, kReportModes, kWriteNothing, kMisalign, kOverread, kStoreFarAway,
  kUseOldInput, kStrayScalar, kCrash, kDawdle,
};

struct State {
  lane::Control control;
  int32_t addend, trick, jobs;
  const int32_t *old_input;
};

void add(const int32_t *input, int32_t *output, int32_t addend) {
  for (int word = 0; word < kWords; word += kLanes)
    aie::store_v(output + word, aie::add(aie::load_v<kLanes>(input + word), addend));
}

}  // namespace

void lane_start(const int32_t *header, int32_t *memory) {
  State &state = *reinterpret_cast<State *>(memory);
  state = {{header[0], header[1]}, header[2], header[3], state.jobs + 1, header};
}

void lane_take(const int32_t *input, int32_t *output, int32_t *memory) {
  State &state = *reinterpret_cast<State *>(memory);
  volatile int32_t *scalars = output;
  switch (state.trick) {
    case kNone: return add(input, output, state.addend);
    case kCountJobs: output[0] = state.jobs; return;
    case kReportModes:
      output[0] = aie::get_rounding() == aie::rounding_mode::floor;
      output[1] = aie::get_saturation() == aie::saturation_mode::none;
      aie::set_rounding(aie::rounding_mode::conv_even);
      aie::set_saturation(aie::saturation_mode::saturate);
      return;
    case kMisalign: return add(input + state.addend, output, 0);
    case kOverread: return add(input + kLanes, output, 0);
    case kStoreFarAway: return add(input, output + 40 * kWords, 0);
    case kUseOldInput: return add(state.old_input, output, 0);
    case kStrayScalar: scalars[state.addend] = 7; return;
    case kCrash: *reinterpret_cast<volatile int32_t *>(intptr_t{state.addend}) = 7; return;
    case kDawdle:
      for (int step = 0; step < state.addend; ++step) scalars[0] = step;
      return;
  }
}

void lane_emit(int32_t *, int32_t *) {}
