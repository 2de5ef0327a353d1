// What is certain to have happened, whatever the timing.
//
// Cores and DMAs that only wait on FIFOs compute the same values in any order. Timing matters at
// the host's edge alone: whether a shim task is over, and which of two tasks reaches a word first.
// So every agent carries a vector clock, which travels with each lock token and each word on a
// stream, and those questions are put to the clock and never to the order of simulation.
#pragma once

#include <cstdint>

namespace npu_sim {

// Eight columns, two directions, two channels. netlist.py's shim_slot numbers them.
inline constexpr int shim_slots = 32;
inline constexpr int slots_per_shim = 4;

struct VectorClock {
    // For each shim channel, how many words it is known to have moved in this run.
    uint32_t words[shim_slots] = {};

    void join(const VectorClock &other) {
        const VectorClock theirs = other; // a copy cannot alias, so the loop vectorises
        for (int slot = 0; slot < shim_slots; ++slot)
            words[slot] = words[slot] < theirs.words[slot] ? theirs.words[slot] : words[slot];
    }
};

} // namespace npu_sim
