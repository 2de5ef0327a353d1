// DRAM's limits, shared fairly among the streams that are moving words through a shim.
#pragma once

#include <algorithm>
#include <limits>

#include "traffic.h"

namespace npu_sim {

class Dram {
public:
    struct Flow {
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

    void add(const Flow &flow) {
        flows_.push_back(flow);
        is_shared_out_ = false;
    }

    // Until the first flow is over, if none is added.
    double cycles_left() {
        if (!is_shared_out_)
            share_out();
        double least = std::numeric_limits<double>::infinity();
        for (const Flow &flow : flows_)
            least = std::min(least, flow.words_left / flow.words_per_cycle);
        return least;
    }

    template <typename Finish> void advance(double cycles, Finish finish) {
        for (size_t index = 0; index < busy_cycles.size(); ++index)
            busy_cycles[index] += cycles * busy_fractions_[index];
        for (Flow &flow : flows_)
            flow.words_left -= cycles * flow.words_per_cycle;
        std::erase_if(flows_, [&](const Flow &flow) {
            if (flow.words_left > rounding_words)
                return false;
            is_shared_out_ = false;
            finish(flow);
            return true;
        });
    }

private:
    static constexpr double rounding_words = 1e-4;

    // Max-min fairness: all flows speed up together, and each stops when a limit that it uses is
    // full. A rate of zero marks a flow that is still speeding up.
    void share_out() {
        Demand used = {};
        for (Flow &flow : flows_)
            flow.words_per_cycle = 0;
        double rate = 0;
        for (size_t rising = flows_.size(); rising > 0;) {
            Demand wanted = {};
            for (const Flow &flow : flows_)
                if (flow.words_per_cycle == 0)
                    wanted.add(flow.per_word, 1);
            const double reached = rate;
            rate = shim_words_per_cycle_;
            int full = limits;
            for (int limit = line_reads; limit < limits; ++limit) {
                if (wanted[limit] > 0 && rate * wanted[limit] > 1 - used[limit]) {
                    rate = std::max(reached, (1 - used[limit]) / wanted[limit]);
                    full = limit;
                }
            }
            for (Flow &flow : flows_) {
                if (flow.words_per_cycle == 0 && (full == limits || flow.per_word[full] > 0)) {
                    flow.words_per_cycle = rate;
                    used.add(flow.per_word, rate);
                    --rising;
                }
            }
        }
        const auto fullest = [&](int end) { return *std::max_element(&used[0], &used[end]); };
        busy_fractions_ = {fullest(line_reads), fullest(first_channel), fullest(page_misses),
                           fullest(limits)};
        is_shared_out_ = true;
    }

    const double shim_words_per_cycle_;
    std::vector<Flow> flows_;
    std::array<double, 4> busy_fractions_ = {};
    bool is_shared_out_ = true;
};

} // namespace npu_sim
