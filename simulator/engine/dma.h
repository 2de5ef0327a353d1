// DMA channels, and the streams between them.
#pragma once

#include "tile_memory.h"
#include "lock.h"
#include "races.h"

namespace npu_sim {

// One end of a stream.
class Channel {
public:
    explicit Channel(Table &table) : name(table.string()), sends(table.number()) {}
    virtual ~Channel() = default;

    // Takes up the next descriptor if it can. Otherwise `stream` is woken when it might.
    virtual void load() = 0;
    virtual void before_moving(int64_t) {}
    virtual void finish() = 0;
    virtual Blockage blockage() const = 0;
    virtual void start_run() { clock = {}; }
    virtual void check_drained() const {}
    virtual void join(Agent &joined) { stream = &joined; }

    const std::string name;
    const bool sends;
    Agent *stream = nullptr;
    Word *base = nullptr;
    AddressGenerator addresses; // has words left while a descriptor is loaded
    VectorClock clock;
};

// A channel of a core tile or mem tile: an endless ring of descriptors, each between two locks.
class TileChannel final : public Channel {
public:
    TileChannel(Table &table, TileMemory &memory, std::deque<Lock> &locks)
        : Channel(table), per_object_(table.number()) {
        table.each([&] {
            ring_.push_back({reinterpret_cast<Word *>(memory[table.number()].data),
                             AddressGenerator(table), &locks[table.number()],
                             &locks[table.number()], table.number()});
        });
    }

    void join(Agent &joined) override {
        Channel::join(joined);
        for (Descriptor &descriptor : ring_)
            descriptor.releases->releaser = &joined;
    }

    void load() override {
        const Descriptor &next = ring_[current_];
        if (next.acquires->acquire(next.tokens, *stream, clock)) {
            base = next.base;
            addresses = next.addresses;
        }
    }

    void finish() override {
        ring_[current_].releases->release(ring_[current_].tokens, *stream, clock);
        current_ = current_ + 1 < ring_.size() ? current_ + 1 : 0;
    }

    Blockage blockage() const override {
        return {text(name, sends ? " waits for an object to send" : " waits for a free object"),
                ring_[current_].acquires->releaser};
    }

    void check_drained() const override {
        const int64_t left = addresses.words_left(), whole = ring_[current_].addresses.words_left();
        if (sends && left > 0)
            fail("data is left in ", name, " after the run: ", left, " word(s) that no one took");
        if (left > 0 && left < whole)
            fail("data is left in ", name, " after the run: an object that lacks ", left,
                 " word(s)");
        if (current_ % per_object_ != 0)
            fail("data is left in ", name,
                 " after the run: only some pieces of an object have passed");
    }

private:
    struct Descriptor {
        Word *base;
        AddressGenerator addresses;
        Lock *acquires;
        Lock *releases;
        int64_t tokens;
    };

    const size_t per_object_; // descriptors
    std::vector<Descriptor> ring_;
    size_t current_ = 0;
};

// A channel of a shim: a queue of tasks that the sequencer starts.
class ShimChannel final : public Channel {
public:
    ShimChannel(Table &table, Races &races, Scheduler &scheduler, Agent &sequencer)
        : Channel(table), slot(table.number()), races_(races), scheduler_(scheduler),
          sequencer_(sequencer) {}

    void start_run() override {
        Channel::start_run();
        tasks_ = {};
        tokens_issued = {};
    }

    void start(const Task &task, Word *data, const VectorClock &started) {
        tasks_.tasks.push_back(&task);
        sequencer_.track.post(tasks_, 1, Track::Kind::start_task);
        queue_.push_back({&task, data, started});
        scheduler_.wake(*stream);
    }

    void load() override {
        if (queue_.empty())
            return;
        base = queue_.front().data;
        addresses = queue_.front().task->addresses;
        clock.join(queue_.front().started);
        stream->track.wait(tasks_, queue_.size() - 1);
        stream->track.add(Track::Kind::take_task, 0, &tasks_);
    }

    void before_moving(int64_t words) override {
        races_.note(*queue_.front().task, addresses, words, clock);
        clock.words[slot] += words;
    }

    void finish() override {
        stream->track.add(Track::Kind::end_task, 0, &tasks_);
        if (queue_.front().task->issues_token) {
            stream->track.post(tokens_issued, 1);
            tokens.push_back(clock);
            scheduler_.wake(sequencer_);
        }
        queue_.pop_front();
    }

    Blockage blockage() const override { return {text(name, " has no task queued"), nullptr}; }

    const int slot;
    std::deque<VectorClock> tokens; // of finished tasks, not yet awaited
    Signal tokens_issued;

private:
    struct Queued {
        const Task *task;
        Word *data;
        VectorClock started;
    };

    std::deque<Queued> queue_;
    TaskQueue tasks_;
    Races &races_;
    Scheduler &scheduler_;
    Agent &sequencer_;
};

// A route from one channel to one or more. The chip's switches hold a few words, and this holds
// none, so a design that runs here does not owe its progress to them.
class Stream final : public Agent {
public:
    Stream(std::vector<Channel *> source_then_sinks, std::vector<Word> &spare)
        : ends_(std::move(source_then_sinks)), spare_(spare) {
        for (Channel *end : ends_)
            end->join(*this);
    }

    bool act() override {
        while (const int64_t words = movable_words())
            move(words);
        return false;
    }

    Blockage blockage() const override {
        const auto is_empty = [](const Channel *end) { return end->addresses.words_left() == 0; };
        return (*std::find_if(ends_.begin(), ends_.end(), is_empty))->blockage();
    }

private:
    int64_t movable_words() {
        int64_t words = spare_.size();
        for (Channel *end : ends_) {
            if (end->addresses.words_left() == 0)
                end->load();
            words = std::min(words, end->addresses.words_left());
        }
        return words;
    }

    void move(int64_t words) {
        Channel &source = *ends_.front();
        track.add(Track::Kind::move, words);
        source.before_moving(words);
        const Word *data = source.addresses.read(source.base, words, spare_.data());
        for (size_t index = 1; index < ends_.size(); ++index) {
            Channel &sink = *ends_[index];
            sink.clock.join(source.clock);
            sink.before_moving(words);
            sink.addresses.write(sink.base, words, data);
        }
        for (Channel *end : ends_)
            if (end->addresses.words_left() == 0)
                end->finish();
    }

    std::vector<Channel *> ends_;
    std::vector<Word> &spare_;
};

} // namespace npu_sim
