// The words that a DMA's descriptor visits, in order.
#pragma once

#include <algorithm>
#include <cstring>

#include "basics.h"

namespace npu_sim {

// Visits words as contiguous runs under nested loops, and can stop anywhere.
class AddressGenerator {
public:
    AddressGenerator() = default;

    // Reads a hardware.dma.Pattern.
    explicit AddressGenerator(Table &table) : offset_(table.number()), words_left_(1) {
        int64_t sizes[dimensions], strides[dimensions];
        for (int64_t &size : sizes)
            size = table.number();
        for (int64_t &stride : strides)
            stride = table.number();
        int loops = 0;
        for (int axis = dimensions - 1; axis >= 0; --axis) {
            words_left_ *= sizes[axis];
            if (loops == 0 && strides[axis] == run_words_)
                run_words_ *= sizes[axis];
            else if (sizes[axis] > 1)
                loops_[loops++] = {sizes[axis], strides[axis]};
        }
    }

    int64_t words_left() const { return words_left_; }
    int64_t run_words() const { return run_words_; }

    // One past the highest word, before any has been visited.
    int64_t end() const {
        int64_t last = offset_;
        for (const Loop &loop : loops_)
            last += (loop.count - 1) * loop.stride;
        return last + run_words_;
    }

    // Calls visit(offset, words) for each run of the next `words` words.
    template <typename Visit> void advance(int64_t words, Visit visit) {
        words_left_ -= words;
        while (words > 0) {
            Loop &inner = loops_[0];
            if (into_run_ == 0 && words >= run_words_) {
                const int64_t run = run_words_, stride = inner.stride,
                              left = inner.count - inner.index;
                const int64_t runs = left * run <= words ? left : words / run;
                for (int64_t index = 0, offset = offset_; index < runs; ++index, offset += stride)
                    visit(offset, run);
                words -= runs * run;
                step_over(runs);
            } else {
                const int64_t part = std::min(words, run_words_ - into_run_);
                visit(offset_ + into_run_, part);
                words -= part;
                into_run_ += part;
                if (into_run_ == run_words_)
                    step_over(1);
            }
        }
    }

    // The next words: where they lie if they are contiguous, and otherwise gathered into `spare`.
    const Word *read(const Word *base, int64_t words, Word *spare) {
        const Word *found = spare;
        if (words <= run_words_ - into_run_)
            advance(words, [&](int64_t offset, int64_t) { found = base + offset; });
        else
            advance(words, [base, &spare](int64_t offset, int64_t run) {
                copy(spare, base + offset, run);
                spare += run;
            });
        return found;
    }

    void write(Word *base, int64_t words, const Word *from) {
        advance(words, [base, &from](int64_t offset, int64_t run) {
            copy(base + offset, from, run);
            from += run;
        });
    }

private:
    static constexpr int dimensions = 4;

    struct Loop {
        int64_t count = 1;
        int64_t stride = 0;
        int64_t index = 0;
    };

    // Layout transforms move a few words at a time, which a library call would dwarf.
    [[gnu::always_inline]] static void copy(Word *to, const Word *from, int64_t words) {
        if (words == 1)
            std::memmove(to, from, sizeof(Word));
        else if (words == 2)
            std::memmove(to, from, 2 * sizeof(Word));
        else if (words == 4)
            std::memmove(to, from, 4 * sizeof(Word));
        else
            std::memmove(to, from, words * sizeof(Word));
    }

    void step_over(int64_t runs) {
        into_run_ = 0;
        for (Loop &loop : loops_) {
            loop.index += runs;
            offset_ += runs * loop.stride;
            if (loop.index < loop.count)
                return;
            offset_ -= loop.count * loop.stride;
            loop.index = 0;
            runs = 1;
        }
    }

    int64_t offset_ = 0; // of the current run
    int64_t words_left_ = 0;
    int64_t run_words_ = 1;
    int64_t into_run_ = 0;
    Loop loops_[dimensions]; // innermost first
};

} // namespace npu_sim
