// A hardware context: one array program, loaded. context.py drives it through the C calls below.

#include <chrono>
#include <optional>

#include "processor.h"
#include "sequencer.h"

namespace npu_sim {

class Context {
public:
    // The table is a netlist.Netlist, field by field.
    Context(Table table, const Body *bodies)
        : memory_(table), sequencer_(table, memory_, locks_, races_) {
        table.each([&] { locks_.emplace_back(table, scheduler_); });
        table.each(
            [&] { channels_.push_back(&tile_channels_.emplace_back(table, memory_, locks_)); });
        table.each([&] {
            channels_.push_back(
                &shim_channels_.emplace_back(table, races_, scheduler_, sequencer_));
            sequencer_.connect(shim_channels_.back());
        });
        table.each([&] {
            std::vector<Channel *> ends;
            table.each([&] { ends.push_back(channels_[table.number()]); });
            scheduler_.wake(streams_.emplace_back(std::move(ends), spare_));
        });
        table.each(
            [&] { scheduler_.wake(cores_.emplace_back(table, *bodies++, memory_, locks_)); });
    }

    // Goes on for a moment at most, so that Python can see signals. True once the run is over.
    bool advance() {
        Escape::interrupted = false;
        const auto deadline = std::chrono::steady_clock::now() + slice;
        for (int steps = 1; stopwatch_ ? step_timed() : step_plain(); ++steps)
            if (steps % steps_per_look == 0 && std::chrono::steady_clock::now() > deadline)
                return false;
        return true;
    }

    // Without rates, the run is not timed.
    void submit(const int64_t *steps, std::vector<HostBuffer> buffers, uint64_t seed,
                const Rates *rates) {
        is_timed_ = rates != nullptr;
        rates_ = rates ? *rates : Rates{};
        pending_steps_ = steps;
        pending_buffers_ = std::move(buffers);
        scheduler_.shuffle(seed);
    }

    std::string fault;
    std::vector<double> timing;

private:
    static constexpr std::chrono::milliseconds slice{50};
    static constexpr int steps_per_look = 64;
    static constexpr size_t spare_words = 16 * 1024;

    // These two return false once the run is over.
    bool step_plain() {
        if (!scheduler_.idle() || start_pending_run()) {
            scheduler_.step();
            return true;
        }
        check_ending();
        if (is_timed_)
            stopwatch_.emplace(rates_, tracks());
        return is_timed_;
    }

    bool step_timed() {
        stopwatch_->step();
        if (!stopwatch_->is_over())
            return true;
        timing = stopwatch_->report();
        stopwatch_.reset();
        for (Track *track : tracks())
            *track = {};
        return false;
    }

    std::vector<Track *> tracks() {
        std::vector<Track *> all{&sequencer_.track};
        for (Processor &core : cores_)
            all.push_back(&core.track);
        for (Stream &stream : streams_)
            all.push_back(&stream.track);
        return all;
    }

    // Cores start when the program is loaded, so they get as far as they can before a run does.
    bool start_pending_run() {
        if (!pending_steps_)
            return false;
        for (Lock &lock : locks_)
            lock.start_run();
        for (Channel *channel : channels_)
            channel->start_run();
        for (Processor &core : cores_)
            core.start_run();
        if (is_timed_)
            for (Track *track : tracks())
                track->is_recording = true;
        sequencer_.start_run(Table(pending_steps_), std::move(pending_buffers_), rates_);
        pending_steps_ = nullptr;
        scheduler_.wake(sequencer_);
        return true;
    }

    void check_ending() const {
        memory_.check_guards();
        if (!sequencer_.is_done())
            fail("deadlock: ", chain_of_waits());
        sequencer_.check_ending();
        for (const Lock &lock : locks_)
            lock.check_drained();
        for (const Channel *channel : channels_)
            channel->check_drained();
        for (const Processor &core : cores_)
            core.check_drained();
    }

    std::string chain_of_waits() const {
        std::string chain;
        std::vector<const Agent *> seen;
        for (const Agent *agent = &sequencer_;
             agent && std::find(seen.begin(), seen.end(), agent) == seen.end();) {
            const Blockage blockage = agent->blockage();
            chain += text(seen.empty() ? "" : "; ", blockage.description);
            seen.push_back(agent);
            agent = blockage.waits_on;
        }
        return chain;
    }

    // Deques, because their items point at each other.
    Scheduler scheduler_;
    Races races_;
    std::deque<Lock> locks_;
    TileMemory memory_;
    Sequencer sequencer_;
    std::deque<TileChannel> tile_channels_;
    std::deque<ShimChannel> shim_channels_;
    std::vector<Channel *> channels_;
    std::deque<Stream> streams_;
    std::deque<Processor> cores_;
    std::vector<Word> spare_ = std::vector<Word>(spare_words);
    const int64_t *pending_steps_ = nullptr;
    std::vector<HostBuffer> pending_buffers_;
    bool is_timed_ = false;
    Rates rates_ = {};
    std::optional<Stopwatch> stopwatch_;
};

enum Status { finished, unfinished, faulted, out_of_memory }; // as in context.py

} // namespace npu_sim

using namespace npu_sim;

NPU_SIM_EXPORT Context *npu_sim_load(const int64_t *netlist, const Body *bodies) try {
    [[maybe_unused]] static const bool installed = (catch_signals(), true);
    return new Context(Table(netlist), bodies);
} catch (const std::bad_alloc &) {
    return nullptr;
}

NPU_SIM_EXPORT void npu_sim_unload(Context *context) { delete context; }

// `buffers` lists each HostBuffer, field by field. `steps` must outlive the run.
NPU_SIM_EXPORT void npu_sim_submit(Context *context, const int64_t *steps, const int64_t *buffers,
                                   uint64_t seed, const Rates *rates) {
    Table table(buffers);
    std::vector<HostBuffer> listed;
    table.each([&] {
        listed.push_back({reinterpret_cast<Word *>(table.number()), table.number(), table.number(),
                          table.number()});
    });
    context->submit(steps, std::move(listed), seed, rates);
}

NPU_SIM_EXPORT int npu_sim_advance(Context *context) try {
    return context->advance() ? finished : unfinished;
} catch (Fault &fault) {
    context->fault = std::move(fault.message);
    return faulted;
} catch (const std::bad_alloc &) {
    Escape::armed = nullptr; // it may have come through a core, which Python is about to free
    return out_of_memory;
}

NPU_SIM_EXPORT const double *npu_sim_timing(const Context *context, int64_t *count) {
    *count = context->timing.size();
    return context->timing.data();
}

NPU_SIM_EXPORT const char *npu_sim_fault(const Context *context) { return context->fault.c_str(); }
