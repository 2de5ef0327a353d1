// Rows of lanes on the host, worked on one host register at a time. GCC turns comparisons and
// shuffles of anything wider than a register into scalar code, so nothing wider is ever formed.
#pragma once

#include <stdint.h>
#include <type_traits>
#include <utility>

#define AIE_INLINE [[gnu::always_inline]] inline
#define AIE_UNROLL _Pragma("GCC unroll 32")
// For long bodies: inlining them would cost more time in the compiler than it saves in a run.
#define AIE_OUT_OF_LINE [[gnu::noinline, gnu::flatten]] inline

namespace aie::host {

#if defined(__AVX512BW__)
inline constexpr unsigned register_bytes = 64;
#elif defined(__AVX2__)
inline constexpr unsigned register_bytes = 32;
#else
inline constexpr unsigned register_bytes = 16;
#endif

constexpr unsigned least(unsigned a, unsigned b) { return a < b ? a : b; }
constexpr unsigned most(unsigned a, unsigned b) { return a < b ? b : a; }

template <typename To, typename From> AIE_INLINE To bits_as(const From &from) { return __builtin_bit_cast(To, from); }

template <unsigned Bytes>
using Unsigned = std::conditional_t<Bytes == 1, uint8_t,
                 std::conditional_t<Bytes == 2, uint16_t, std::conditional_t<Bytes == 4, uint32_t, uint64_t>>>;

template <typename T, unsigned N> struct RawOf {
    typedef T type __attribute__((vector_size(sizeof(T) * N)));
    typedef type stored __attribute__((aligned(16)));
};
template <typename T, unsigned N> using Raw = typename RawOf<T, N>::type;
template <typename R> using LaneOf = std::remove_cvref_t<decltype(std::declval<R>()[0])>;
template <typename R> inline constexpr unsigned count_of = sizeof(R) / sizeof(LaneOf<R>);

// GCC falls back to scalar code for a conversion that more than doubles or halves a lane.
template <typename T, typename R> AIE_INLINE auto convert(R raw) {
    using From = LaneOf<R>;
    if constexpr (std::is_integral_v<From> && sizeof(T) > 2 * sizeof(From)) {
        using Doubled = Unsigned<2 * sizeof(From)>;
        return convert<T>(convert<std::conditional_t<std::is_signed_v<From>, std::make_signed_t<Doubled>, Doubled>>(raw));
    } else if constexpr (std::is_integral_v<From> && sizeof(From) > 2 * sizeof(T)) {
        return convert<T>(convert<Unsigned<sizeof(From) / 2>>(raw));
    } else {
        return __builtin_convertvector(raw, Raw<T, count_of<R>>);
    }
}
template <typename T, typename R> AIE_INLINE auto reinterpret(R raw) { return (Raw<T, sizeof(R) / sizeof(T)>)raw; }

template <typename T, unsigned... I> AIE_INLINE auto counting(std::integer_sequence<unsigned, I...>) {
    return Raw<T, sizeof...(I)>{T(I)...};
}
template <typename T, unsigned N> AIE_INLINE Raw<T, N> iota() {
    return counting<T>(std::make_integer_sequence<unsigned, N>());
}

template <typename T, unsigned N> struct Lanes {
    using Lane = T;
    static constexpr unsigned size = N;
#ifdef __clang__
    // Clang splits wide vectors well, and the cost model needs each row to be one value in its IR.
    static constexpr unsigned part_size = N;
#else
    static constexpr unsigned part_size = least(N, register_bytes / sizeof(T));
#endif
    typename RawOf<T, part_size>::stored parts[N / part_size];

    template <typename Piece> AIE_INLINE Piece read(unsigned first_lane) const {
        Piece piece;
        __builtin_memcpy(&piece, (const char *)parts + first_lane * sizeof(T), sizeof piece);
        return piece;
    }
    template <typename Piece> AIE_INLINE void write(unsigned first_lane, const Piece &piece) {
        __builtin_memcpy((char *)parts + first_lane * sizeof(T), &piece, sizeof piece);
    }
};

// Copies register by register, so that the optimiser can keep both sides in registers.
template <unsigned Bytes> AIE_INLINE void copy_bytes(void *to, const void *from) {
    constexpr unsigned step = Lanes<uint8_t, Bytes>::part_size;
    AIE_UNROLL for (unsigned at = 0; at < Bytes; at += step) {
        Raw<uint32_t, step / 4> piece;
        __builtin_memcpy(&piece, (const char *)from + at, step);
        __builtin_memcpy((char *)to + at, &piece, step);
    }
}

template <typename To, typename T, unsigned N> AIE_INLINE auto recast(const Lanes<T, N> &from) {
    Lanes<To, N * sizeof(T) / sizeof(To)> to;
    copy_bytes<sizeof(T) * N>(&to, &from);
    return to;
}

template <unsigned M, typename T, unsigned N> AIE_INLINE Lanes<T, M> slice(const Lanes<T, N> &from, unsigned first) {
    Lanes<T, M> to;
    copy_bytes<sizeof(T) * M>(&to, (const char *)&from + first * sizeof(T));
    return to;
}

template <typename T, unsigned N, unsigned M>
AIE_INLINE void paste(Lanes<T, N> &to, unsigned first, const Lanes<T, M> &from) {
    copy_bytes<sizeof(T) * M>((char *)&to + first * sizeof(T), &from);
}

template <typename T, unsigned N> AIE_INLINE Lanes<T, 2 * N> join(const Lanes<T, N> &low, const Lanes<T, N> &high) {
    Lanes<T, 2 * N> both;
    paste(both, 0, low);
    paste(both, N, high);
    return both;
}

// How many of N lanes to take at once, so that the widest of the types fills one register.
template <unsigned N, typename... T> constexpr unsigned step_for() {
    unsigned widest = 1;
    ((widest = most(widest, sizeof(T))), ...);
    return least(N, register_bytes / widest);
}

// Applies `f` to registers of matching lanes.
template <typename R, typename F, unsigned N, typename... T> AIE_INLINE Lanes<R, N> map(F f, const Lanes<T, N> &...in) {
    constexpr unsigned step = step_for<N, R, T...>();
    Lanes<R, N> out;
    AIE_UNROLL for (unsigned at = 0; at < N; at += step)
        out.write(at, (Raw<R, step>)f(in.template read<Raw<T, step>>(at)...));
    return out;
}

template <typename R, typename T, unsigned N> AIE_INLINE Lanes<R, N> convert_lanes(const Lanes<T, N> &in) {
    return map<R>([](auto raw) { return convert<R>(raw); }, in);
}

template <unsigned N, typename T> AIE_INLINE Lanes<T, N> splat(T value) {
    using Bits = Unsigned<sizeof(T)>;
    constexpr unsigned step = Lanes<T, N>::part_size;
    Lanes<T, N> out;
    AIE_UNROLL for (unsigned at = 0; at < N; at += step) out.write(at, Raw<Bits, step>{} + bits_as<Bits>(value));
    return out;
}

// What lanes hold when the chip leaves them undefined: a NaN in every float format, and a large integer.
template <typename T, unsigned N> AIE_INLINE Lanes<T, N> poison() {
    return recast<T>(splat<N * sizeof(T) / 4>(uint32_t{0x7FA57FA5}));
}

// Lane i is lane index[i] of `low` followed by `high`. Indices wrap.
template <typename R> AIE_INLINE R pick(R low, R high, R index) {
#ifndef __clang__
    return __builtin_shuffle(low, high, index);
#else
    constexpr unsigned count = count_of<R>;
#ifdef __AVX512VBMI__
    if constexpr (sizeof(R) == 64 && count == 64)
        return (R)__builtin_ia32_vpermi2varqi512((Raw<char, 64>)low, (Raw<char, 64>)index, (Raw<char, 64>)high);
    if constexpr (sizeof(R) == 64 && count == 32)
        return (R)__builtin_ia32_vpermi2varhi512((Raw<short, 32>)low, (Raw<short, 32>)index, (Raw<short, 32>)high);
    if constexpr (sizeof(R) == 64 && count == 16)
        return (R)__builtin_ia32_vpermi2vard512((Raw<int, 16>)low, (Raw<int, 16>)index, (Raw<int, 16>)high);
#endif
    return (index & count) == 0 ? __builtin_shufflevector(low, index) : __builtin_shufflevector(high, index);
#endif
}

// M lanes of `table`. `source_of` maps a register of result positions to positions in the table.
template <unsigned M, typename T, unsigned N, typename F>
AIE_INLINE Lanes<T, M> permute(const Lanes<T, N> &table, F source_of) {
    using Index = Unsigned<sizeof(T)>;
    static_assert(sizeof(T) > 1 || most(N, M) <= 256, "the model shuffles at most 256 bytes at once");
    constexpr unsigned step = step_for<least(N, M), T>();
    using R = Raw<Index, step>;
    Lanes<T, M> out;
    AIE_UNROLL for (unsigned at = 0; at < M; at += step) {
        const R index = source_of(iota<Index, step>() + Index(at));
        R picked{};
        AIE_UNROLL for (unsigned from = 0; from < N; from += 2 * step) {
            const R pair = pick(table.template read<R>(from), table.template read<R>((from + step) % N), index);
            picked = from == 0 ? pair : index >= Index(from) ? pair : picked;
        }
        out.write(at, picked);
    }
    return out;
}

template <unsigned N>
using MaskBits = std::conditional_t<N <= 32, uint32_t, std::conditional_t<N <= 64, uint64_t, unsigned __int128>>;

// One bit for each lane of a comparison's result.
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
    AIE_UNROLL for (unsigned at = 0; at < count; at += 8) {
        uint64_t eight = 0;
        __builtin_memcpy(&eight, (const char *)&bytes + at, least(count, 8));
        // The product gathers the low bit of each byte into the top byte.
        bits |= ((eight & 0x0101010101010101) * 0x0102040810204080 >> 56) << at;
    }
    return bits;
}

template <typename F, typename T, unsigned N>
AIE_INLINE MaskBits<N> compare(F holds, const Lanes<T, N> &a, const Lanes<T, N> &b) {
    constexpr unsigned step = step_for<N, T>();
    MaskBits<N> bits = 0;
    AIE_UNROLL for (unsigned at = 0; at < N; at += step)
        bits |= MaskBits<N>(bits_of(holds(a.template read<Raw<T, step>>(at), b.template read<Raw<T, step>>(at)))) << at;
    return bits;
}

// Clang 19 to 22 swap two operands when they fold a bitwise merge with a constant into a masked
// AVX-512 instruction. So a choice between lanes does not let them see where its lanes come from.
template <typename R> AIE_INLINE R opaque(R raw) {
#if defined(__clang__) && defined(__AVX512BW__)
    asm("" : "+v"(raw));
#endif
    return raw;
}

// Non-zero in each lane whose bit is set.
template <typename Bits, unsigned... I> AIE_INLINE auto spread(uint64_t bits, std::integer_sequence<unsigned, I...>) {
    constexpr unsigned count = sizeof...(I), width = 8 * sizeof(Bits);
    const auto copies = (Raw<Bits, count>)(Raw<uint64_t, count * sizeof(Bits) / 8>{} + bits);
    return __builtin_shufflevector(copies, copies, I / width...) & Raw<Bits, count>{Bits(Bits{1} << I % width)...};
}

template <typename T, unsigned N>
AIE_INLINE Lanes<T, N> blend(const Lanes<T, N> &if_clear, const Lanes<T, N> &if_set, MaskBits<N> bits) {
    using Bits = Unsigned<sizeof(T)>;
    constexpr unsigned step = step_for<N, T>();
    using R = Raw<Bits, step>;
    Lanes<T, N> out;
    AIE_UNROLL for (unsigned at = 0; at < N; at += step) {
        const R chosen = spread<Bits>(uint64_t(bits >> at), std::make_integer_sequence<unsigned, step>());
        out.write(at, R(chosen != 0 ? opaque(if_set.template read<R>(at)) : opaque(if_clear.template read<R>(at))));
    }
    return out;
}

} // namespace aie::host
