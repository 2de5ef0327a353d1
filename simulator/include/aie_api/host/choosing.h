// Choosing among elements on the host: by index, and by the bits of a mask.
#pragma once

#include "elements.h"

namespace aie::host {

// Element i is element index[i] of `low` followed by `high`. Indices wrap.
template <typename R> AIE_INLINE R pick(R low, R high, R index) {
#ifndef __clang__
    return __builtin_shuffle(low, high, index);
#else
    constexpr unsigned count = count_of<R>;
#ifdef __AVX512VBMI__
    if constexpr (sizeof(R) == 64 && count == 64)
        return (R)__builtin_ia32_vpermi2varqi512((Raw<char, 64>)low, (Raw<char, 64>)index,
                                                 (Raw<char, 64>)high);
    if constexpr (sizeof(R) == 64 && count == 32)
        return (R)__builtin_ia32_vpermi2varhi512((Raw<short, 32>)low, (Raw<short, 32>)index,
                                                 (Raw<short, 32>)high);
    if constexpr (sizeof(R) == 64 && count == 16)
        return (R)__builtin_ia32_vpermi2vard512((Raw<int, 16>)low, (Raw<int, 16>)index,
                                                (Raw<int, 16>)high);
#endif
    return (index & count) == 0 ? __builtin_shufflevector(low, index)
                                : __builtin_shufflevector(high, index);
#endif
}

// M elements of `table`. `source_of` maps a register of result positions to positions in the table.
template <unsigned M, typename T, unsigned N, typename F>
AIE_INLINE Elements<T, M> permute(const Elements<T, N> &table, F source_of) {
    using Index = Unsigned<sizeof(T)>;
    static_assert(sizeof(T) > 1 || most(N, M) <= 256,
                  "the model shuffles at most 256 bytes at once");
    constexpr unsigned step = step_for<least(N, M), T>();
    using R = Raw<Index, step>;
    Elements<T, M> out;
    AIE_UNROLL
    for (unsigned at = 0; at < M; at += step) {
        const R index = source_of(iota<Index, step>() + Index(at));
        R picked{};
        AIE_UNROLL
        for (unsigned from = 0; from < N; from += 2 * step) {
            const R pair = pick(table.template read<R>(from),
                                table.template read<R>((from + step) % N), index);
            picked = from == 0 ? pair : index >= Index(from) ? pair : picked;
        }
        out.write(at, picked);
    }
    return out;
}

template <unsigned N>
using MaskBits =
    std::conditional_t<N <= 32, uint32_t, std::conditional_t<N <= 64, uint64_t, unsigned __int128>>;

// One bit for each element of a comparison's result.
template <typename R> AIE_INLINE uint64_t bits_of(R truth) {
    constexpr unsigned count = count_of<R>;
#if defined(__AVX512BW__) && defined(__AVX512DQ__)
    if constexpr (sizeof(R) == 64 && count == 64)
        return __builtin_ia32_cvtb2mask512((Raw<char, 64>)truth);
    if constexpr (sizeof(R) == 64 && count == 32)
        return __builtin_ia32_cvtw2mask512((Raw<short, 32>)truth);
    if constexpr (sizeof(R) == 64 && count == 16)
        return __builtin_ia32_cvtd2mask512((Raw<int, 16>)truth);
#endif
    const auto bytes = convert<uint8_t>(truth);
    uint64_t bits = 0;
    AIE_UNROLL
    for (unsigned at = 0; at < count; at += 8) {
        uint64_t eight = 0;
        __builtin_memcpy(&eight, (const char *)&bytes + at, least(count, 8));
        // The product gathers the low bit of each byte into the top byte.
        bits |= ((eight & 0x0101010101010101) * 0x0102040810204080 >> 56) << at;
    }
    return bits;
}

template <typename F, typename T, unsigned N>
AIE_INLINE MaskBits<N> compare(F holds, const Elements<T, N> &a, const Elements<T, N> &b) {
    constexpr unsigned step = step_for<N, T>();
    MaskBits<N> bits = 0;
    AIE_UNROLL
    for (unsigned at = 0; at < N; at += step)
        bits |= MaskBits<N>(bits_of(
                    holds(a.template read<Raw<T, step>>(at), b.template read<Raw<T, step>>(at))))
                << at;
    return bits;
}

// Clang 19 to 22 swap two operands when they fold a bitwise merge with a constant into a masked
// AVX-512 instruction. So a choice between elements does not let them see where they come from.
template <typename R> AIE_INLINE R opaque(R raw) {
#if defined(__clang__) && defined(__AVX512BW__)
    asm("" : "+v"(raw));
#endif
    return raw;
}

// Non-zero in each element whose bit is set.
template <typename Bits, unsigned... I>
AIE_INLINE auto spread(uint64_t bits, std::integer_sequence<unsigned, I...>) {
    constexpr unsigned count = sizeof...(I), width = 8 * sizeof(Bits);
    const auto copies = (Raw<Bits, count>)(Raw<uint64_t, count * sizeof(Bits) / 8>{} + bits);
    return __builtin_shufflevector(copies, copies, I / width...) &
           Raw<Bits, count>{Bits(Bits{1} << I % width)...};
}

template <typename T, unsigned N>
AIE_INLINE Elements<T, N> blend(const Elements<T, N> &if_clear, const Elements<T, N> &if_set,
                             MaskBits<N> bits) {
    using Bits = Unsigned<sizeof(T)>;
    constexpr unsigned step = step_for<N, T>();
    using R = Raw<Bits, step>;
    Elements<T, N> out;
    AIE_UNROLL
    for (unsigned at = 0; at < N; at += step) {
        const R chosen =
            spread<Bits>(uint64_t(bits >> at), std::make_integer_sequence<unsigned, step>());
        out.write(at, R(chosen != 0 ? opaque(if_set.template read<R>(at))
                                    : opaque(if_clear.template read<R>(at))));
    }
    return out;
}

} // namespace aie::host
