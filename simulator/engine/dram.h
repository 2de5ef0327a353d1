// DRAM's limits, shared fairly among the streams that are moving words through a shim.
#pragma once

#include <algorithm>
#include <limits>

#include "traffic.h"

namespace npu_sim {

class Dram {
public:
    struct Move {
        Track *track;
        double started_at;
        double words_left;
        Demand per_word;
        double words_per_cycle = 0;
    };

    // For how long DRAM has been busy, were it held back by the bytes wanted alone, by whole lines
    // too, by its channels too, and by all limits.
    std::array<double, 4> busy_cycles = {};

    explicit Dram(double shim_words_per_cycle) : shim_words_per_cycle_(shim_words_per_cycle) {}

    void add(const Move &move) {
        moves_.push_back(move);
        has_rates_ = false;
    }

    // Until the first move is over, if none is added.
    double cycles_left() {
        if (!has_rates_)
            set_rates();
        double least = std::numeric_limits<double>::infinity();
        for (const Move &move : moves_)
            least = std::min(least, move.words_left / move.words_per_cycle);
        return least;
    }

    template <typename Finish> void advance(double cycles, Finish finish) {
        for (size_t index = 0; index < busy_cycles.size(); ++index)
            busy_cycles[index] += cycles * busy_fractions_[index];
        for (Move &move : moves_)
            move.words_left -= cycles * move.words_per_cycle;
        std::erase_if(moves_, [&](const Move &move) {
            if (move.words_left > rounding_words)
                return false;
            has_rates_ = false;
            finish(move);
            return true;
        });
    }

private:
    static constexpr double rounding_words = 1e-4;

    // Max-min fairness: all moves speed up together, and each stops when a limit that it uses is
    // full. A rate of zero marks a move that is still speeding up.
    void set_rates() {
        Demand used = {};
        for (Move &move : moves_)
            move.words_per_cycle = 0;
        double rate = 0;
        for (size_t rising = moves_.size(); rising > 0;) {
            Demand wanted = {};
            for (const Move &move : moves_)
                if (move.words_per_cycle == 0)
                    wanted.add(move.per_word, 1);
            const double reached = rate;
            rate = shim_words_per_cycle_;
            int full = limits;
            for (int limit = line_reads; limit < limits; ++limit) {
                if (wanted[limit] > 0 && rate * wanted[limit] > 1 - used[limit]) {
                    rate = std::max(reached, (1 - used[limit]) / wanted[limit]);
                    full = limit;
                }
            }
            for (Move &move : moves_) {
                if (move.words_per_cycle == 0 && (full == limits || move.per_word[full] > 0)) {
                    move.words_per_cycle = rate;
                    used.add(move.per_word, rate);
                    --rising;
                }
            }
        }
        const auto fullest = [&](int end) { return *std::max_element(&used[0], &used[end]); };
        busy_fractions_ = {fullest(line_reads), fullest(first_channel), fullest(page_misses),
                           fullest(limits)};
        has_rates_ = true;
    }

    const double shim_words_per_cycle_;
    std::vector<Move> moves_;
    std::array<double, 4> busy_fractions_ = {};
    bool has_rates_ = true;
};

} // namespace npu_sim
