// Plays a run's steps, as the NPU's controller plays its instruction stream.
#pragma once

#include <limits>

#include "dma.h"
#include "stopwatch.h"

namespace npu_sim {

class Sequencer final : public Agent {
public:
    Sequencer(Table &table, TileMemory &memory, std::deque<Lock> &locks, Races &races)
        : queue_depth_(table.number()), shim_descriptors_(table.number()), memory_(memory),
          locks_(locks), races_(races) {}

    void connect(ShimChannel &channel) { ports_[channel.slot].channel = &channel; }

    void start_run(Table table, std::vector<HostBuffer> buffers, const Rates &rates) {
        rates_ = rates;
        buffers_ = std::move(buffers);
        tasks_.clear();
        steps_.clear();
        next_step_ = 0;
        clock_ = {};
        for (Port &port : ports_) {
            port.unproven.clear();
            port.planned_words = 0;
        }
        std::fill(std::begin(live_descriptors_), std::end(live_descriptors_), 0);
        table.each([&] { read_task(table); });
        table.each([&] {
            steps_.push_back({static_cast<Action>(table.number()), table.number(), table.number(),
                              table.number()});
        });
        races_.start_run(buffers_, tasks_);
    }

    bool act() override {
        while (!is_done() && play(steps_[next_step_]))
            ++next_step_;
        return false;
    }

    bool is_done() const { return next_step_ == steps_.size(); }

    Blockage blockage() const override {
        const Task &task = tasks_[steps_[next_step_].subject];
        return {text("the sequence awaits ", task.name()), ports_[task.slot].channel->stream};
    }

    // The host takes its buffers back when the sequence ends.
    void check_ending() const {
        for (const Task &task : tasks_)
            if (!task.is_over_by(clock_))
                fail("the sequence ends before a wait proves ", task.name(), " finished");
        for (const Port &port : ports_)
            if (port.channel && !port.channel->tokens.empty())
                fail("a token of ", port.channel->name,
                     " is never awaited, and would end a wait of the next run early");
    }

private:
    enum class Action { start, await, free, write_word, set_lock }; // as in steps.py

    struct Step {
        Action action;
        int64_t subject; // a task, a buffer or a lock
        int64_t value;
        int64_t word;
    };

    struct Port {
        ShimChannel *channel = nullptr;
        std::vector<const Task *> unproven;
        int64_t planned_words = 0;
    };

    void read_task(Table &table) {
        const int64_t index = tasks_.size(), slot = table.number(), buffer = table.number();
        const bool issues_token = table.number();
        const AddressGenerator addresses(table);
        if (slot < 0 || slot >= shim_slots || !ports_[slot].channel)
            fail("task ", index, " uses a channel of shim tile (", slot / slots_per_shim,
                 ", 0) that no FIFO is wired to");
        Port &port = ports_[slot];
        port.planned_words += addresses.words_left();
        if (port.planned_words > std::numeric_limits<uint32_t>::max())
            fail(port.channel->name, " moves ", port.planned_words,
                 " words in one run, which outlasts the driver's time-out");
        const Task task{index,
                        static_cast<int>(slot),
                        buffer,
                        issues_token,
                        addresses,
                        &port.channel->name,
                        port.channel->sends,
                        static_cast<uint32_t>(port.planned_words)};
        if (buffer < 0 || buffer >= std::ssize(buffers_))
            fail(task.name(), " uses host buffer ", buffer, ", and the run has ", buffers_.size());
        if (addresses.end() > buffers_[buffer].words)
            fail(task.name(), " reaches word ", addresses.end(), " of host buffer ", buffer,
                 ", which has ", buffers_[buffer].words);
        tasks_.push_back(task);
        tasks_.back().host = &buffers_[buffer];
    }

    bool play(const Step &step) {
        switch (step.action) {
        case Action::start:
            start(tasks_[step.subject]);
            break;
        case Action::await:
            return await(tasks_[step.subject]);
        case Action::free:
            free(tasks_[step.subject]);
            break;
        case Action::write_word:
            track.work(rates_.parameter_cycles);
            reinterpret_cast<Word *>(memory_[step.subject].data)[step.word] =
                static_cast<Word>(step.value);
            break;
        case Action::set_lock:
            track.work(rates_.parameter_cycles);
            locks_[step.subject].set(step.value, *this, clock_);
            break;
        }
        return true;
    }

    void start(const Task &task) {
        Port &port = ports_[task.slot];
        std::erase_if(port.unproven,
                      [&](const Task *earlier) { return earlier->is_over_by(clock_); });
        if (std::ssize(port.unproven) == queue_depth_)
            fail(task.name(), " is a fifth task in a queue of ", queue_depth_,
                 ", which the chip drops; no wait has proven task ", port.unproven.front()->index,
                 " finished");
        if (++live_descriptors_[task.slot / slots_per_shim] > shim_descriptors_)
            fail(task.name(), " finds all ", shim_descriptors_,
                 " descriptors of its shim tile in use; free finished tasks first");
        port.unproven.push_back(&task);
        track.work(rates_.start_cycles + task.issues_token * rates_.token_cycles);
        port.channel->start(task, buffers_[task.buffer].data, clock_);
    }

    // A token does not say which task it is from, so a wait takes the channel's oldest.
    bool await(const Task &task) {
        if (!task.issues_token)
            fail("the sequence awaits ", task.name(), ", which issues no token");
        ShimChannel &channel = *ports_[task.slot].channel;
        if (channel.tokens.empty())
            return false;
        clock_.join(channel.tokens.front());
        channel.tokens.pop_front();
        track.work(rates_.await_cycles);
        track.wait(channel.tokens_issued, channel.tokens.size());
        return true;
    }

    void free(Task &task) {
        if (!task.is_over_by(clock_))
            fail("the descriptor of ", task.name(),
                 " is freed before a wait proves the task finished");
        live_descriptors_[task.slot / slots_per_shim] -= !task.freed;
        task.freed = true;
    }

    const int64_t queue_depth_;
    const int64_t shim_descriptors_;
    TileMemory &memory_;
    std::deque<Lock> &locks_;
    Races &races_;
    Port ports_[shim_slots];
    int64_t live_descriptors_[shim_slots / slots_per_shim] = {};
    std::vector<HostBuffer> buffers_;
    std::vector<Task> tasks_;
    std::vector<Step> steps_;
    size_t next_step_ = 0;
    VectorClock clock_;
    Rates rates_ = {};
};

} // namespace npu_sim
