// Included first in a timed build. The cost model puts calls to these into the code that it has
// priced.
#pragma once

#include "hooks.h"

#define NPU_SIM_TIMED 1

// Kernels then give their hints for Peano, two of which stock Clang must be able to parse.
#define __AIECC__ 1
#define min_iteration_count pipeline_initiation_interval
#define max_iteration_count(trips) distribute(disable)

extern "C" {

[[gnu::used]] inline void npu_sim_add_cycles(uint64_t cycles) { npu_sim::core.cycles += cycles; }

[[gnu::used]] inline void npu_sim_check(const void *address, uint64_t bytes, uint64_t alignment,
                                        int stores) {
    npu_sim::check_access(address, bytes, alignment,
                          stores ? npu_sim::Access::store : npu_sim::Access::load);
}

[[gnu::used]] inline void npu_sim_check_trips(int is_last, uint64_t trips, uint64_t promised) {
    if (is_last && trips < promised)
        npu_sim::fault("a loop runs fewer times than its min_iteration_count promises");
}
}
