// Plays a run's tracks in time. All times are cycles of the array's clock.
#pragma once

#include <queue>

#include "basics.h"
#include "dram.h"

namespace npu_sim {

class Stopwatch {
public:
    // The run is over when the first track, the sequencer's, is.
    Stopwatch(const Rates &rates, std::vector<Track *> tracks)
        : rates_(rates), tracks_(std::move(tracks)), traffic_(rates),
          dram_(rates.shim_words_per_cycle) {
        for (size_t index = 0; index < tracks_.size(); ++index) {
            tracks_[index]->index = index;
            ready_.push_back(tracks_[index]);
        }
    }

    bool is_over() const { return is_over_; }

    void step() {
        while (!ready_.empty()) {
            Track &track = *ready_.back();
            ready_.pop_back();
            play(track);
        }
        if (!is_over_)
            pass_time();
    }

    // As timing/playback.py reads it.
    std::vector<double> report() const {
        std::vector<double> numbers{now_};
        numbers.insert(numbers.end(), dram_.busy_cycles.begin(), dram_.busy_cycles.end());
        for (const Track *track : tracks_)
            numbers.insert(numbers.end(), {track->busy_cycles, track->gap_cycles});
        numbers.insert(numbers.end(), spans_.begin(), spans_.end());
        return numbers;
    }

private:
    using Kind = Track::Kind;
    using Alarm = std::pair<double, int64_t>; // a time and a track

    void play(Track &track) {
        while (track.next < track.steps.size())
            if (!play(track, track.steps[track.next++]))
                return;
        is_over_ |= &track == tracks_.front();
    }

    // False if the track must pause.
    bool play(Track &track, const Track::Step &step) {
        switch (step.kind) {
        case Kind::start_task:
            queue_of(step).started_at.push_back(now_);
            [[fallthrough]];
        case Kind::post:
            step.signal->played += step.amount;
            ready_.insert(ready_.end(), step.signal->waiters.begin(), step.signal->waiters.end());
            step.signal->waiters.clear();
            return true;
        case Kind::wait:
            if (step.signal->played >= step.amount)
                return true;
            step.signal->waiters.push_back(&track);
            --track.next;
            return false;
        case Kind::take_task:
            return take_task(track, queue_of(step));
        case Kind::end_task:
            queue_of(step).idle_since = now_;
            std::erase(track.shims, &queue_of(step));
            return true;
        case Kind::move:
            if (track.shims.empty())
                keep_busy(track,
                          step.amount / rates_.stream_words_per_cycle + rates_.descriptor_cycles);
            else
                move_through_dram(track, step.amount);
            return false;
        case Kind::work:
            keep_busy(track, step.amount);
            return false;
        }
        return true;
    }

    static TaskQueue &queue_of(const Track::Step &step) {
        return static_cast<TaskQueue &>(*step.signal);
    }

    bool take_task(Track &track, TaskQueue &queue) {
        const Task &task = *queue.tasks[queue.taken];
        const double started = queue.started_at[queue.taken++];
        const double from_idle = rates_.idle_task_cycles[!task.fills];
        const double gap = started <= queue.idle_since ? rates_.queued_task_cycles : from_idle;
        const double moves_at = std::max(started, queue.idle_since) + gap;
        track.gap_cycles += gap;
        track.shims.push_back(&queue);
        traffic_.begin(task);
        if (moves_at <= now_)
            return true;
        alarms_.push({moves_at, track.index});
        return false;
    }

    void keep_busy(Track &track, double cycles) {
        track.busy_cycles += cycles;
        note_span(track, now_, now_ + cycles);
        alarms_.push({now_ + cycles, track.index});
    }

    void move_through_dram(Track &track, double words) {
        Dram::Move move{&track, now_, words, {}};
        for (const TaskQueue *shim : track.shims)
            traffic_.add_demand(shim->tasks.front()->slot, words, move.per_word);
        track.busy_cycles += words / rates_.shim_words_per_cycle;
        dram_.add(move);
    }

    void pass_time() {
        const double move_cycles = dram_.cycles_left();
        const bool rings = !alarms_.empty() && alarms_.top().first - now_ <= move_cycles;
        if (!rings && move_cycles == std::numeric_limits<double>::infinity())
            fail("the timed run stalls where the plain one did not");
        const double cycles = rings ? alarms_.top().first - now_ : move_cycles;
        now_ = rings ? alarms_.top().first : now_ + cycles;
        dram_.advance(cycles, [&](const Dram::Move &move) {
            note_span(*move.track, move.started_at, now_);
            ready_.push_back(move.track);
        });
        for (; !alarms_.empty() && alarms_.top().first <= now_; alarms_.pop())
            ready_.push_back(tracks_[alarms_.top().second]);
    }

    // A span that follows straight on from its track's last is joined to it.
    void note_span(const Track &track, double start, double end) {
        size_t &last_end = last_ends_[track.index];
        if (last_end > 0 && spans_[last_end] == start) {
            spans_[last_end] = end;
        } else if (spans_.size() < 3 * rates_.most_spans) {
            spans_.insert(spans_.end(), {static_cast<double>(track.index), start, end});
            last_end = spans_.size() - 1;
        }
    }

    const Rates &rates_;
    const std::vector<Track *> tracks_;
    Traffic traffic_;
    Dram dram_;
    std::vector<Track *> ready_;
    std::priority_queue<Alarm, std::vector<Alarm>, std::greater<>> alarms_;
    double now_ = 0;
    bool is_over_ = false;
    std::vector<double> spans_; // a track, a start and an end for each
    std::vector<size_t> last_ends_ = std::vector<size_t>(tracks_.size());
};

} // namespace npu_sim
