// The only seam between the model of aie_api and the engine that runs the cores.
// The engine fills `core` whenever it resumes a core, and defines the two functions declared here.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace npu_sim {

// The smallest vector, and so the finest alignment of any vector access.
inline constexpr size_t granule_bytes = 16;

enum class Access : uint8_t {
    load,
    store,
    unaligned_load,  // the whole window that the chip reads, over-read included
    unaligned_store, // the whole window that the chip reads and writes back
};

struct Core {
    // The host memory that holds every buffer, with gaps between them. A vector access outside it
    // (a local array, a constant table) is checked for alignment only.
    uintptr_t memory_begin = 0;
    size_t memory_bytes = 0;
    // For each granule of the tiles' memory: how many bytes the core may touch from its start on.
    const uint32_t *room_bytes = nullptr;
    // Values of aie::rounding_mode and aie::saturation_mode. Zero is the chip's reset state (floor,
    // no saturation). They persist between calls and runs, so the engine keeps them per core.
    uint8_t rounding = 0;
    uint8_t saturation = 0;
    // Modelled cycles. Only a timed build of the cores adds to it.
    uint64_t cycles = 0;
};

// Hidden, so that each library of cores has its own and reaches it without an indirection.
[[gnu::visibility("hidden")]] inline Core core;

// Stops the run: the access is misaligned or leaves its buffer.
[[noreturn, gnu::cold]] void refuse_access(const void *address, size_t bytes, size_t alignment,
                                           Access access);

// Stops the run: the kernel broke `rule`, such as a lane index past the end of a vector.
[[noreturn, gnu::cold]] void fault(const char *rule);

// `alignment` is a power of two, and a multiple of granule_bytes.
[[gnu::always_inline]] inline void check_access(const void *address, size_t bytes, size_t alignment,
                                                Access access) {
    const uintptr_t at = reinterpret_cast<uintptr_t>(address);
    const uintptr_t offset = at - core.memory_begin;
    if (at % alignment != 0 ||
        (offset < core.memory_bytes && core.room_bytes[offset / granule_bytes] < bytes))
        refuse_access(address, bytes, alignment, access);
}

} // namespace npu_sim
