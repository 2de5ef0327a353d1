// Vector loads and stores, with the alignment and the windows of the chip.
#pragma once

#include "instruction.h"

namespace aie::detail {

template <unsigned Bytes>
inline constexpr unsigned access_alignment = least(Bytes, is_npu2 ? 64 : 32);

#ifndef NPU_SIM_TIMED

template <typename L>
AIE_INLINE L load(const void *from, npu_sim::Access access = npu_sim::Access::load) {
    npu_sim::check_access(from, sizeof(L), access_alignment<sizeof(L)>, access);
    L elements;
    host::copy_bytes<sizeof(L)>(&elements, from);
    return elements;
}

template <typename L> AIE_INLINE void store(void *to, const L &elements) {
    npu_sim::check_access(to, sizeof(L), access_alignment<sizeof(L)>, npu_sim::Access::store);
    host::copy_bytes<sizeof(L)>(to, &elements);
}

#else

// The cost model adds the checks after optimising, so that they do not change the code it prices.
template <typename L> struct InMemory {
    typedef host::Raw<typename L::Stored, L::size> type
        __attribute__((aligned(access_alignment<sizeof(L)>), may_alias));
};

template <typename L> AIE_INLINE L load(const void *from, npu_sim::Access = {}) {
    return {*(const typename InMemory<L>::type *)from};
}

template <typename L> AIE_INLINE void store(void *to, const L &elements) {
    *(typename InMemory<L>::type *)to = elements.parts[0];
}

#endif

template <unsigned Alignment> AIE_INLINE char *floor_address(const void *address) {
#ifdef NPU_SIM_TIMED
    // The chip drops the low bits for nothing, and the cost model knows this form.
    return __builtin_align_down((char *)address, Alignment);
#else
    return (char *)address - uintptr_t(address) % Alignment;
#endif
}

AIE_INLINE void require_promised_alignment(const void *address, unsigned bytes) {
    require(uintptr_t(address) % bytes == 0,
            "an unaligned access is less aligned than its aligned_elems promises");
}

// The chip loads every aligned unit that the vector could touch, even if the address is aligned.
template <typename L> AIE_INLINE L load_unaligned(const void *from) {
    static_assert(sizeof(L) <= 128, "an unaligned load takes at most 1024 bits");
    constexpr unsigned bytes = most(sizeof(L), 32), unit = access_alignment<bytes>;
    const char *window = floor_address<unit>(from);
#ifndef NPU_SIM_TIMED
    npu_sim::check_access(window, bytes + unit, unit, npu_sim::Access::unaligned_load);
    L elements;
    host::copy_bytes<sizeof(L)>(&elements, from);
    return elements;
#else
    using Head = Elements<uint8_t, bytes>;
    using Tail = Elements<uint8_t, unit>;
    return issue<Op::shuffle, registers<uint8_t, bytes>>(
        [](const Head &head, const Tail &tail, unsigned address) {
            const struct {
                Head head;
                Tail tail;
            } both{head, tail};
            L elements;
            host::copy_bytes<sizeof(L)>(&elements, (const char *)&both + address % unit);
            return elements;
        },
        load<Head>(window), load<Tail>(window + bytes), unsigned(uintptr_t(from)));
#endif
}

// For every 256 bits, the chip reads 64 bytes, merges and writes them back.
template <typename L> AIE_INLINE void store_unaligned(void *to, const L &elements) {
    constexpr unsigned unit = 32;
    char *window = floor_address<unit>(to);
#ifndef NPU_SIM_TIMED
    npu_sim::check_access(window, most(sizeof(L), unit) + unit, unit,
                          npu_sim::Access::unaligned_store);
    host::copy_bytes<sizeof(L)>(to, &elements);
#else
    using Unit = Elements<uint8_t, unit>;
    using Window = Elements<uint8_t, 2 * unit>;
    using Piece = Elements<uint8_t, least(sizeof(L), unit)>;
    const unsigned offset = uintptr_t(to) % unit;
    AIE_UNROLL
    for (unsigned at = 0; at < sizeof(L); at += unit) {
        const auto piece =
            charge<Op::shuffle, 1>(host::slice<Piece::size>(host::recast<uint8_t>(elements), at));
        const auto merged = issue<Op::vector_alu, 1>(
            [](Window old, const Piece &fresh, uint64_t chosen) {
                host::paste(old, __builtin_ctzll(chosen), fresh);
                return old;
            },
            host::join(load<Unit>(window + at), load<Unit>(window + at + unit)), piece,
            ((uint64_t{1} << Piece::size) - 1) << offset);
        store(window + at, host::slice<unit>(merged, 0));
        store(window + at + unit, host::slice<unit>(merged, unit));
    }
#endif
}

} // namespace aie::detail
