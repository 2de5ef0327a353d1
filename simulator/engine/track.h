// What each agent did in a run, recorded so that stopwatch.h can play it again in time.
//
// An agent's steps do not depend on timing (see vector_clock.h), so one recording is enough.
#pragma once

#include <cstdint>
#include <vector>

namespace npu_sim {

struct Task;
struct Track;

// Something that is posted and waited for: the units of a lock, or a shim channel's tokens.
struct Signal {
    int64_t recorded = 0; // posts in this run
    int64_t played = 0;
    std::vector<Track *> waiters;
};

// A shim channel's tasks. Starting one posts the signal.
struct TaskQueue : Signal {
    std::vector<const Task *> tasks;
    std::vector<double> started_at;
    size_t taken = 0;
    double idle_since = -1;
};

struct Track {
    enum class Kind : uint8_t { post, wait, start_task, take_task, end_task, move, work };

    struct Step {
        Kind kind;
        uint32_t amount; // units, words or cycles
        Signal *signal;
    };

    void add(Kind kind, int64_t amount, Signal *signal = nullptr) {
        if (is_recording)
            steps.push_back({kind, static_cast<uint32_t>(amount), signal});
    }

    void work(uint64_t cycles) {
        for (; cycles > UINT32_MAX; cycles -= UINT32_MAX)
            add(Kind::work, UINT32_MAX);
        if (cycles > 0)
            add(Kind::work, cycles);
    }

    void post(Signal &signal, int64_t units, Kind kind = Kind::post) {
        signal.recorded += units;
        add(kind, units, &signal);
    }

    // Waits for all that has been posted but the newest `spare` units.
    void wait(Signal &signal, int64_t spare) {
        if (signal.recorded > spare)
            add(Kind::wait, signal.recorded - spare, &signal);
    }

    bool is_recording = false;
    std::vector<Step> steps;

    // The stopwatch's.
    size_t next = 0;
    std::vector<const TaskQueue *> shims; // the ends of a stream that have a task
    double busy_cycles = 0;
    double gap_cycles = 0;
    int64_t index = 0;
};

} // namespace npu_sim
