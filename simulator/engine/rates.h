// The figures that a run is timed with.
#pragma once

namespace npu_sim {

// A timing.playback.Rates, field by field. A pair is for reading and then for writing.
struct Rates {
    double dram_bytes_per_cycle[2];
    double both_bytes_per_cycle;
    double channel_bytes_per_cycle;
    double run_loss_bytes;
    double partial_write_bytes;
    double page_miss_cycles[2];
    double cached_pages;
    double stream_words_per_cycle;
    double shim_words_per_cycle;
    double descriptor_cycles;
    double idle_task_cycles[2];
    double queued_task_cycles;
    double start_cycles;
    double token_cycles;
    double await_cycles;
    double parameter_cycles;
    double most_spans;
};

} // namespace npu_sim
