// Faults, the tables that Python sends, and the scheduler.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "track.h"

namespace npu_sim {

using Word = uint32_t;

struct Fault {
    std::string message;
};

inline void append(std::string &to, std::string_view part) { to += part; }
inline void append(std::string &to, int64_t part) { to += std::to_string(part); }

template <typename... Parts> [[gnu::cold, gnu::noinline]] std::string text(const Parts &...parts) {
    std::string joined;
    (append(joined, parts), ...);
    return joined;
}

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts &...parts) {
    throw Fault{text(parts...)};
}

// Reads what netlist.py and steps.py pack. A list or a string is its length and then its items.
class Table {
public:
    explicit Table(const int64_t *numbers) : next_(numbers) {}

    int64_t number() { return *next_++; }

    std::string string() {
        std::string bytes(number(), '\0');
        for (char &byte : bytes)
            byte = static_cast<char>(number());
        return bytes;
    }

    template <typename ReadItem> void each(ReadItem read_item) {
        for (int64_t left = number(); left > 0; --left)
            read_item();
    }

private:
    const int64_t *next_;
};

class Agent;

struct Blockage {
    std::string description;
    const Agent *waits_on; // null if no agent could end the wait
};

// A core, a stream or the sequencer: something that acts until it has to wait.
class Agent {
public:
    virtual ~Agent() = default;
    // True if it has more to do at once. Otherwise whatever it waits for wakes it.
    virtual bool act() = 0;
    virtual Blockage blockage() const = 0;

    Track track;

private:
    friend class Scheduler;
    bool ready_ = false;
};

// Picks who acts next. No verdict may depend on its choice: see vector_clock.h.
class Scheduler {
public:
    // With a seed of zero the agent woken last goes first, so data is used while it is in cache.
    void shuffle(uint64_t seed) { random_ = seed; }

    void wake(Agent &agent) {
        if (!agent.ready_)
            ready_.push_back(&agent);
        agent.ready_ = true;
    }

    bool idle() const { return ready_.empty(); }

    void step() {
        if (random_ != 0)
            std::swap(ready_.back(), ready_[next_random() % ready_.size()]);
        Agent &agent = *ready_.back();
        ready_.pop_back();
        agent.ready_ = false;
        if (agent.act() && !agent.ready_) {
            agent.ready_ = true;
            ready_.push_front(&agent);
        }
    }

private:
    uint64_t next_random() { // xorshift64
        random_ ^= random_ << 13;
        random_ ^= random_ >> 7;
        random_ ^= random_ << 17;
        return random_;
    }

    std::deque<Agent *> ready_;
    uint64_t random_ = 0;
};

} // namespace npu_sim
