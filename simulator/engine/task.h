// A shim task, and the host memory that it works on.
#pragma once

#include "vector_clock.h"
#include "address_generator.h"

namespace npu_sim {

struct HostBuffer {
    Word *data;
    int64_t words;
    // Where it lies in its device buffer, which starts on a page. Times depend on nothing else
    // about its address, so they are repeatable.
    int64_t first_word;
    int64_t page_bytes;
};

struct Task {
    int64_t index; // in order of starting
    int slot;
    int64_t buffer;
    bool issues_token;
    AddressGenerator addresses;
    const std::string *channel_name;
    bool fills;
    // Its channel's count of words once it is over.
    uint32_t end_position;
    const HostBuffer *host = nullptr;
    bool freed = false;

    std::string name() const { return text("task ", index, " (", *channel_name, ")"); }
    bool is_over_by(const VectorClock &clock) const { return clock.words[slot] >= end_position; }
};

} // namespace npu_sim
