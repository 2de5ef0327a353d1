// What the addresses of shim tasks ask of DRAM: its lines, its channels and its pages.
#pragma once

#include <array>
#include <bit>

#include "rates.h"
#include "task.h"

namespace npu_sim {

inline constexpr int64_t line_bytes = 64;
// Addresses go round DRAM's channels in steps of 256 bytes, and so repeat every 4 KiB.
inline constexpr int64_t dram_channels = 16;
inline constexpr int64_t interleave_bytes = 256;

// The things that all streams share. The first three count only the bytes that a task asks for.
// They never bind, and serve to say how much of DRAM's time is lost.
enum Limit {
    wanted_reads,
    wanted_writes,
    wanted_both,
    line_reads,
    line_writes,
    line_both,
    first_channel,
    page_misses = first_channel + dram_channels,
    limits
};

// For how many cycles some words occupy each limit. One spare entry makes whole vectors of it.
struct Demand : std::array<double, limits + 1> {
    void add(const Demand &other, double times) {
        const Demand theirs = other; // A copy cannot alias, so the loop vectorises.
        for (size_t limit = 0; limit < size(); ++limit)
            (*this)[limit] += times * theirs[limit];
    }
};

// Follows each shim channel through its tasks, in the order of modelled time.
class Traffic {
public:
    explicit Traffic(const Rates &rates) : rates_(rates) {}

    void begin(const Task &task) {
        cursors_[task.slot] = {&task, task.addresses};
        if (std::ssize(cached_until_) <= task.buffer)
            cached_until_.resize(task.buffer + 1);
        const HostBuffer &buffer = *task.host;
        const int64_t bytes = (buffer.first_word + buffer.words) * sizeof(Word);
        cached_until_[task.buffer].resize(bytes / buffer.page_bytes + 1);
    }

    // Adds to `per_word` what each of the channel's next `words` words asks for, on average.
    void add_demand(int slot, int64_t words, Demand &per_word) {
        Cursor &cursor = cursors_[slot];
        if (cursor.words_ahead < words)
            look_ahead(cursor, std::max(words - cursor.words_ahead, least_words_ahead));
        per_word.add(cursor.demand_ahead, 1.0 / cursor.words_ahead);
        cursor.demand_ahead.add(cursor.demand_ahead, -1.0 * words / cursor.words_ahead);
        cursor.words_ahead -= words;
    }

private:
    // A DMA has many requests in flight, so a stream of small objects still uses every channel.
    static constexpr int64_t least_words_ahead = dram_channels * interleave_bytes / sizeof(Word);

    struct Cursor {
        const Task *task = nullptr;
        AddressGenerator addresses;
        int64_t words_ahead = 0; // They have been priced, and have not moved yet.
        Demand demand_ahead = {};
        int64_t bytes_into_run = 0;
    };

    void look_ahead(Cursor &cursor, int64_t words) {
        const Task &task = *cursor.task;
        const HostBuffer &buffer = *task.host;
        const int64_t run_bytes = cursor.addresses.run_words() * sizeof(Word);
        const int page_shift = std::countr_zero(static_cast<uint64_t>(buffer.page_bytes));
        const int64_t misses_before = misses_;
        int64_t channel_bytes[dram_channels] = {};
        words = std::min(words, cursor.addresses.words_left());
        cursor.addresses.advance(words, [&](int64_t offset, int64_t count) {
            const int64_t start = (buffer.first_word + offset) * sizeof(Word),
                          end = start + count * sizeof(Word);
            for (int64_t at = start, next; at < end; at = next) {
                next = std::min(end, (at | (interleave_bytes - 1)) + 1);
                channel_bytes[channel_of(at)] += next - at;
            }
            cursor.bytes_into_run += end - start;
            if (cursor.bytes_into_run == run_bytes) {
                channel_bytes[channel_of(end - 1)] += lost_bytes(end - run_bytes, end, task.fills);
                cursor.bytes_into_run = 0;
            }
            for (int64_t page = start >> page_shift; page <= (end - 1) >> page_shift; ++page)
                translate(cached_until_[task.buffer][page]);
        });

        Demand &demand = cursor.demand_ahead;
        const int way = !task.fills;
        double bytes = 0;
        for (int channel = 0; channel < dram_channels; ++channel) {
            bytes += channel_bytes[channel];
            demand[first_channel + channel] +=
                channel_bytes[channel] / rates_.channel_bytes_per_cycle;
        }
        demand[wanted_reads + way] += words * sizeof(Word) / rates_.dram_bytes_per_cycle[way];
        demand[wanted_both] += words * sizeof(Word) / rates_.both_bytes_per_cycle;
        demand[line_reads + way] += bytes / rates_.dram_bytes_per_cycle[way];
        demand[line_both] += bytes / rates_.both_bytes_per_cycle;
        demand[page_misses] += (misses_ - misses_before) * rates_.page_miss_cycles[way];
        cursor.words_ahead += words;
    }

    static int channel_of(uint64_t address) { return address / interleave_bytes % dram_channels; }

    // DRAM moves whole lines, and has to read a line before it can write a part of it.
    int64_t lost_bytes(int64_t start, int64_t end, bool reads) const {
        const int64_t before = start & (line_bytes - 1), after = -end & (line_bytes - 1);
        const int64_t lines = (before + end - start + after) / line_bytes;
        const int64_t partial_lines = std::min<int64_t>((before > 0) + (after > 0), lines);
        const int64_t merged = reads ? 0 : partial_lines * partial_write_bytes_;
        return before + after + merged + run_loss_bytes_;
    }

    // One cache of translations serves all channels, and which it forgets is not published. Each is
    // kept for a scrambled count of misses, so that it overflows gradually, as measured.
    void translate(int64_t &cached_until) {
        if (cached_until > misses_)
            return;
        const uint64_t scrambled = static_cast<uint32_t>(++misses_ * 0x9E3779B9);
        cached_until = misses_ + 1 + (scrambled * 2 * cached_pages_ >> 32);
    }

    const Rates &rates_;
    const int64_t run_loss_bytes_ = rates_.run_loss_bytes;
    const int64_t partial_write_bytes_ = rates_.partial_write_bytes;
    const int64_t cached_pages_ = rates_.cached_pages;
    Cursor cursors_[shim_slots];
    // For each page of each buffer, the count of misses at which its translation is forgotten.
    std::vector<std::vector<int64_t>> cached_until_;
    int64_t misses_ = 0;
};

} // namespace npu_sim
