// DRAM's bandwidth, shared fairly among the streams that are moving words through a shim.
#pragma once

#include <algorithm>
#include <limits>

#include "track.h"

namespace npu_sim {

class Dram {
public:
    enum Limit { reads, writes, both, limits };

    struct Flow {
        Track *track;
        double started_at;
        double words_left;
        double bytes_per_word[limits]; // what it takes of each limit, short runs' waste included
        double words_per_cycle = 0;
    };

    Dram(const double (&bytes_per_cycle)[limits], double shim_words_per_cycle)
        : bytes_per_cycle_(bytes_per_cycle), shim_words_per_cycle_(shim_words_per_cycle) {}

    void add(const Flow &flow) {
        flows_.push_back(flow);
        is_shared_out_ = false;
    }

    // Until the first flow is over, if none is added.
    double cycles_left() {
        share_out();
        double least = std::numeric_limits<double>::infinity();
        for (const Flow &flow : flows_)
            least = std::min(least, flow.words_left / flow.words_per_cycle);
        return least;
    }

    template <typename Finish> void advance(double cycles, Finish finish) {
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

    void share_out() {
        if (is_shared_out_)
            return;
        for (Flow &flow : flows_)
            flow.words_per_cycle = shim_words_per_cycle_;
        for (Limit limit : {reads, writes, both}) {
            const double level = fair_level(limit);
            for (Flow &flow : flows_)
                if (flow.bytes_per_word[limit] > 0)
                    flow.words_per_cycle = std::min(flow.words_per_cycle, level);
        }
        is_shared_out_ = true;
    }

    // The highest rate that keeps the limit, when flows that are slower anyway keep their own.
    double fair_level(Limit limit) const {
        for (double level = 0;;) {
            double spare = bytes_per_cycle_[limit], wanted = 0;
            for (const Flow &flow : flows_) {
                if (flow.words_per_cycle <= level)
                    spare -= flow.words_per_cycle * flow.bytes_per_word[limit];
                else
                    wanted += flow.bytes_per_word[limit];
            }
            if (wanted == 0 || spare / wanted <= level)
                return level;
            level = spare / wanted;
        }
    }

    const double (&bytes_per_cycle_)[limits];
    const double shim_words_per_cycle_;
    std::vector<Flow> flows_;
    bool is_shared_out_ = true;
};

} // namespace npu_sim
