// Finds two shim tasks that can reach one host word in either order, one of them to write it.
//
// Before a run, bitmaps pick out the contested words: those that are written and touched again.
// Only they are given a history, so the common run pays a bit per word of output.
#pragma once

#include <map>

#include "tile_memory.h"
#include "task.h"

namespace npu_sim {

class Races {
public:
    void start_run(const std::vector<HostBuffer> &buffers, const std::vector<Task> &tasks) {
        history_.clear();
        const int64_t cells = number_words(buffers, tasks) / cell_bits;
        const Zeroed<uint64_t> written(cells);
        contested_ = Zeroed<uint64_t>(cells);
        for (const bool fills : {false, true})
            for (const Task &task : tasks)
                if (task.fills == fills && places_[task.buffer].is_written)
                    mark(task, written.data());
        for (Place &place : places_)
            for (const Place &other : places_)
                place.is_contested |= other.is_contested && other.group == place.group;
    }

    // The task moves its next `words` words from `addresses`, knowing `clock`, which counts none of
    // them.
    void note(const Task &task, const AddressGenerator &addresses, int64_t words,
              const VectorClock &clock) {
        const Place &place = places_[task.buffer];
        if (!place.is_contested)
            return;
        int64_t position = clock.words[task.slot];
        AddressGenerator(addresses).advance(words, [&](int64_t offset, int64_t run) {
            const int64_t first = place.first + offset;
            uint64_t any = 0;
            each_cell(first, run,
                      [&](int64_t cell, uint64_t mask) { any |= contested_.data()[cell] & mask; });
            if (any)
                record({&task, position - first}, first, first + run, clock);
            position += run;
        });
    }

private:
    static constexpr int64_t cell_bits = 64;

    // Words of all buffers have one numbering, in which buffers that overlap share their numbers.
    struct Place {
        int64_t first = 0;
        size_t group = 0;
        bool is_written = false;
        bool is_contested = false;
    };

    struct Touch {
        const Task *task;
        int64_t position_of_zero; // its channel had moved this plus w words before word w

        bool operator==(const Touch &) const = default;
    };

    struct Span {
        int64_t end;
        std::vector<Touch> touches; // the last write, and each channel's last read since
    };

    using History = std::map<int64_t, Span>; // by first word

    int64_t number_words(const std::vector<HostBuffer> &buffers, const std::vector<Task> &tasks) {
        places_.assign(buffers.size(), {});
        std::multimap<const Word *, size_t> by_address;
        for (size_t index = 0; index < buffers.size(); ++index)
            by_address.emplace(buffers[index].data, index);
        std::vector<bool> drained(buffers.size());
        for (const Task &task : tasks)
            drained[task.buffer] = drained[task.buffer] || !task.fills;

        int64_t numbered = 0;
        for (auto next = by_address.begin(); next != by_address.end();) {
            const auto leader = next;
            const Word *end = leader->first;
            bool is_written = false;
            for (; next != by_address.end() && (next == leader || next->first < end); ++next) {
                end = std::max(end, next->first + buffers[next->second].words);
                is_written |= drained[next->second];
            }
            for (auto member = leader; member != next; ++member)
                places_[member->second] = {numbered + (member->first - leader->first),
                                           leader->second, is_written};
            numbered += is_written ? end - leader->first : 0;
        }
        return numbered;
    }

    template <typename Visit> static void each_cell(int64_t first, int64_t words, Visit visit) {
        const int64_t last = first + words - 1;
        uint64_t mask = ~uint64_t{0} << first % cell_bits;
        for (int64_t cell = first / cell_bits; cell < last / cell_bits; ++cell, mask = ~uint64_t{0})
            visit(cell, mask);
        visit(last / cell_bits, mask & ~uint64_t{0} >> (cell_bits - 1 - last % cell_bits));
    }

    void mark(const Task &task, uint64_t *written) {
        Place &place = places_[task.buffer];
        AddressGenerator(task.addresses)
            .advance(task.addresses.words_left(), [&](int64_t offset, int64_t run) {
                each_cell(place.first + offset, run, [&](int64_t cell, uint64_t mask) {
                    if (const uint64_t again = written[cell] & mask) {
                        contested_.data()[cell] |= again;
                        place.is_contested = true;
                    }
                    if (!task.fills)
                        written[cell] |= mask;
                });
            });
    }

    [[gnu::noinline]] void record(const Touch &touch, int64_t first, int64_t end,
                                  const VectorClock &clock) {
        split_at(first);
        split_at(end);
        for (auto span = history_.lower_bound(first); first < end; first = span++->second.end) {
            if (span == history_.end() || span->first > first) {
                const int64_t gap_end = span == history_.end() ? end : std::min(end, span->first);
                span = history_.emplace_hint(span, first, Span{gap_end, {}});
            }
            std::vector<Touch> &touches = span->second.touches;
            for (const Touch &earlier : touches)
                check_order(earlier, *touch.task, first, span->second.end, clock);
            std::erase_if(touches, [&](const Touch &earlier) {
                return !touch.task->fills || earlier.task->slot == touch.task->slot;
            });
            touches.push_back(touch);
            span = joined_to_previous(span);
        }
    }

    // A long run arrives an object at a time, and this keeps its history to one span.
    History::iterator joined_to_previous(History::iterator span) {
        if (span == history_.begin())
            return span;
        const auto previous = std::prev(span);
        if (previous->second.end != span->first || previous->second.touches != span->second.touches)
            return span;
        previous->second.end = span->second.end;
        history_.erase(span);
        return previous;
    }

    void split_at(int64_t word) {
        auto span = history_.lower_bound(word);
        if (span != history_.begin() && (--span)->second.end > word) {
            history_.emplace(word, span->second);
            span->second.end = word;
        }
    }

    void check_order(const Touch &touch, const Task &later, int64_t first, int64_t end,
                     const VectorClock &clock) const {
        const Task &earlier = *touch.task;
        if (earlier.slot == later.slot || (earlier.fills && later.fills))
            return;
        const int64_t unproven =
            std::max(first, clock.words[earlier.slot] - touch.position_of_zero);
        if (unproven >= end)
            return;
        const auto verb = [](const Task &task) { return task.fills ? " reads" : " writes"; };
        fail(earlier.fills || later.fills ? "a read races a write on word "
                                          : "two writers share word ",
             unproven - places_[later.buffer].first, " of host buffer ", later.buffer, ": ",
             earlier.name(), verb(earlier), " it and ", later.name(), verb(later),
             " it, and neither a wait nor data orders them");
    }

    std::vector<Place> places_;
    Zeroed<uint64_t> contested_;
    History history_;
};

} // namespace npu_sim
