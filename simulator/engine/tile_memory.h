// The memory of every tile. Buffers lie apart, with guard words between them.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

#include "basics.h"
#include "npu_sim/worker.h"

#ifdef __has_feature
#if __has_feature(address_sanitizer) && !defined(__SANITIZE_ADDRESS__)
#define __SANITIZE_ADDRESS__
#endif
#endif

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace npu_sim {

// AddressSanitizer takes over the guards, and sees stray scalar loads as well as stores.
#ifdef __SANITIZE_ADDRESS__
inline constexpr bool sanitized = true;
inline void forbid(const char *start, size_t bytes) { __asan_poison_memory_region(start, bytes); }
#else
inline constexpr bool sanitized = false;
inline void forbid(const char *, size_t) {}
#endif

// Zeroed, and large ones take no memory until they are touched.
template <typename T> class Zeroed {
public:
    Zeroed() = default;
    explicit Zeroed(size_t count) : items_(static_cast<T *>(std::calloc(count + 1, sizeof(T)))) {
        if (!items_)
            throw std::bad_alloc();
    }
    T *data() const { return items_.get(); }

private:
    struct Free {
        void operator()(T *items) const { std::free(items); }
    };
    std::unique_ptr<T, Free> items_;
};

struct Buffer {
    std::string name;
    int64_t bytes;
    bool is_object;      // of a FIFO, so a core may touch it only while it holds it
    int64_t line_offset; // its address on the chip, modulo a 512-bit line
    std::string initial;
    char *data = nullptr;
    const Worker *holder = nullptr;
};

class TileMemory {
public:
    static constexpr int64_t line_bytes = 64;
    static constexpr int64_t guard_bytes = 1024;

    explicit TileMemory(Table &table) {
        table.each([&] {
            buffers_.push_back({table.string(), table.number(), table.number() != 0, table.number(),
                                table.string()});
            bytes_ += footprint(buffers_.back());
        });
        bytes_ += gap_bytes;
        storage_ = Zeroed<char>(bytes_ + line_bytes);
        room_ = Zeroed<uint32_t>(bytes_ / granule_bytes);
        begin_ = storage_.data() + -reinterpret_cast<uintptr_t>(storage_.data()) % line_bytes;
        for (int64_t at = 0; at < guard_bytes; ++at)
            guard_[at] = static_cast<char>(at % 2 ? 0xFF : 0xA5); // a NaN in every float format
        char *next = begin_ + gap_bytes;
        for (Buffer &buffer : buffers_) {
            place(buffer, next);
            next += footprint(buffer);
        }
    }

    Buffer &operator[](int64_t id) { return buffers_[id]; }

    Core reset_registers() const {
        return {.memory_begin = reinterpret_cast<uintptr_t>(begin_),
                .memory_bytes = bytes_,
                .room_bytes = room_.data()};
    }

    // Lets vector accesses into the buffer.
    void open(const Buffer &buffer) {
        uint32_t *room = room_of(buffer);
        const uint32_t bytes = buffer.bytes, granules = bytes / granule_bytes;
        for (uint32_t granule = 0; granule < granules; ++granule)
            room[granule] = bytes - granule * uint32_t{granule_bytes};
    }

    void close(const Buffer &buffer) {
        std::fill_n(room_of(buffer), buffer.bytes / granule_bytes, 0);
    }

    // Looks for stray stores within `reach` bytes of the buffer, and says where the first fell.
    std::string stray_store(const Buffer &buffer, int64_t reach) const {
        for (int64_t start : {buffer.bytes, -reach}) {
            const char *found = buffer.data + start;
            if (!sanitized && std::memcmp(found, guard_, reach) != 0)
                return text("a store outside ", buffer.name, ", at byte ",
                            std::mismatch(found, found + reach, guard_).first - buffer.data, " of ",
                            buffer.bytes);
        }
        return {};
    }

    void check_guards() const {
        for (const Buffer &buffer : buffers_)
            if (std::string stray = stray_store(buffer, guard_bytes); !stray.empty())
                fail("a core made ", stray);
    }

    // Null for an address on the stack or in a constant table.
    const Buffer *nearest(const void *address) const {
        const int64_t offset =
            reinterpret_cast<intptr_t>(address) - reinterpret_cast<intptr_t>(begin_);
        if (static_cast<size_t>(offset) >= bytes_ || buffers_.empty())
            return nullptr;
        for (const Buffer &buffer : buffers_)
            if (offset < buffer.data - begin_ + buffer.bytes + gap_bytes / 2)
                return &buffer;
        return &buffers_.back();
    }

private:
    // A vector access that misses its buffer by up to a whole L1 finds no other. Gaps are never
    // touched.
    static constexpr int64_t gap_bytes = 64 * 1024;
    static constexpr int poison = 0xFF; // as runtime/buffers.py has it

    static int64_t footprint(const Buffer &buffer) {
        const int64_t lines = (buffer.line_offset + buffer.bytes + line_bytes - 1) / line_bytes;
        return 2 * guard_bytes + lines * line_bytes + gap_bytes;
    }

    void place(Buffer &buffer, char *start) {
        buffer.data = start + buffer.line_offset + guard_bytes;
        std::memcpy(buffer.data - guard_bytes, guard_, guard_bytes);
        std::memcpy(buffer.data + buffer.bytes, guard_, guard_bytes);
        forbid(buffer.data - guard_bytes, guard_bytes);
        forbid(buffer.data + buffer.bytes, guard_bytes + gap_bytes);
        std::memset(buffer.data, poison, buffer.bytes);
        buffer.initial.copy(buffer.data, buffer.bytes);
        if (!buffer.is_object)
            open(buffer);
    }

    uint32_t *room_of(const Buffer &buffer) const {
        return room_.data() + (buffer.data - begin_) / granule_bytes;
    }

    std::vector<Buffer> buffers_;
    size_t bytes_ = 0;
    Zeroed<char> storage_;
    Zeroed<uint32_t> room_;
    char *begin_;
    char guard_[guard_bytes];
};

} // namespace npu_sim
