// Support for translated core bodies. Exactly one unit of each library of cores includes it.
#pragma once

#include "npu_sim/worker.h"

namespace npu_sim {

static Worker *running;

void refuse_access(const void *address, size_t bytes, size_t alignment, Access access) {
    running->refuse_access(address, bytes, alignment, access);
    __builtin_unreachable();
}

void fault(const char *rule) {
    running->fault(rule);
    __builtin_unreachable();
}

// One stretch of a body between two pauses. The model of aie_api sees this core's registers.
class Turn {
public:
    explicit Turn(Worker &worker) {
        running = &worker;
        core = worker.registers;
        worker.cycles = &core.cycles;
    }

    void spend(uint64_t cycles) { core.cycles += cycles; }

    Pause pause(Pause reason) {
        running->registers = core;
        return reason;
    }

    // Asked once per loop trip, so that a core that seldom blocks still lets Ctrl-C through.
    bool is_over() { return --trips_left_ == 0; }

private:
    int trips_left_ = 1024;
};

template <typename T> T divisor(T value) {
    if (value == 0)
        fault("it divides by zero");
    return value;
}

inline int64_t floor_divide(int64_t dividend, int64_t by) {
    return dividend / divisor(by) - (dividend % by != 0 && (dividend < 0) != (by < 0));
}

inline uint64_t shift_count(uint64_t count, uint64_t bits) {
    if (count >= bits)
        fault("it shifts by the width of the type or more");
    return count;
}

} // namespace npu_sim
