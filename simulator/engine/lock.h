// A semaphore of a tile. Each unit of its value carries the clock of whoever released it.
#pragma once

#include <algorithm>

#include "basics.h"
#include "vector_clock.h"

namespace npu_sim {

class Lock {
public:
    Lock(Table &table, Scheduler &scheduler)
        : name(table.string()), value_(table.number()), tokens_(table.number()),
          counts_data_(table.number()), scheduler_(scheduler) {}

    bool acquire(int64_t count, Agent &agent, VectorClock &clock) {
        if (value_ < count)
            return wait(agent);
        for (value_ -= count; count > 0; --count) {
            clock.join(tokens_[oldest_]);
            oldest_ = wrapped(oldest_ + 1);
        }
        agent.track.wait(released_, value_);
        return true;
    }

    // As on the chip, this leaves the value as it is.
    bool await_value(int64_t value, Agent &agent) {
        if (value_ != value)
            return wait(agent);
        agent.track.wait(released_, 0);
        return true;
    }

    void release(int64_t count, Agent &agent, const VectorClock &clock) {
        if (count < 0 || value_ + count > std::ssize(tokens_))
            fail(name, " would reach ", value_ + count, ", and it holds 0 to ", tokens_.size());
        agent.track.post(released_, count);
        for (; count > 0; --count)
            tokens_[wrapped(oldest_ + value_++)] = clock;
        for (Agent *waiter : waiters_)
            scheduler_.wake(*waiter);
        waiters_.clear();
    }

    void set(int64_t value, Agent &agent, const VectorClock &clock) {
        value_ = 0;
        release(value, agent, clock);
    }

    void start_run() {
        std::fill(tokens_.begin(), tokens_.end(), VectorClock{});
        released_ = {};
    }

    void check_drained() const {
        if (counts_data_ && value_ > 0)
            fail("data is left in ", name, " after the run: ", value_,
                 " object(s) that no one took");
    }

    const std::string name;
    const Agent *releaser = nullptr;

private:
    bool wait(Agent &agent) {
        if (std::find(waiters_.begin(), waiters_.end(), &agent) == waiters_.end())
            waiters_.push_back(&agent);
        return false;
    }

    size_t wrapped(size_t index) const {
        return index < tokens_.size() ? index : index - tokens_.size();
    }

    int64_t value_;
    std::vector<VectorClock> tokens_;
    const bool counts_data_; // full objects, as opposed to free ones or a design's own signal
    size_t oldest_ = 0;
    Signal released_;
    std::vector<Agent *> waiters_;
    Scheduler &scheduler_;
};

} // namespace npu_sim
