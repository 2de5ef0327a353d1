// Rows of elements on the host, worked on one host register at a time. GCC turns comparisons and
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

template <typename To, typename From> AIE_INLINE To bits_as(const From &from) {
    return __builtin_bit_cast(To, from);
}

template <unsigned Bytes>
using Unsigned = std::conditional_t<
    Bytes == 1, uint8_t,
    std::conditional_t<Bytes == 2, uint16_t, std::conditional_t<Bytes == 4, uint32_t, uint64_t>>>;

template <typename T, unsigned N> struct RawOf {
    typedef T type __attribute__((vector_size(sizeof(T) * N)));
    typedef type stored __attribute__((aligned(16)));
};
template <typename T, unsigned N> using Raw = typename RawOf<T, N>::type;
template <typename R> using StoredOf = std::remove_cvref_t<decltype(std::declval<R>()[0])>;
template <typename R> inline constexpr unsigned count_of = sizeof(R) / sizeof(StoredOf<R>);

// GCC falls back to scalar code for a conversion that more than doubles or halves an element.
template <typename T, typename R> AIE_INLINE auto convert(R raw) {
    using From = StoredOf<R>;
    if constexpr (std::is_integral_v<From> && sizeof(T) > 2 * sizeof(From)) {
        using Doubled = Unsigned<2 * sizeof(From)>;
        return convert<T>(convert<std::conditional_t<std::is_signed_v<From>,
                                                     std::make_signed_t<Doubled>, Doubled>>(raw));
    } else if constexpr (std::is_integral_v<From> && sizeof(From) > 2 * sizeof(T)) {
        return convert<T>(convert<Unsigned<sizeof(From) / 2>>(raw));
    } else {
        return __builtin_convertvector(raw, Raw<T, count_of<R>>);
    }
}
template <typename T, typename R> AIE_INLINE auto reinterpret(R raw) {
    return (Raw<T, sizeof(R) / sizeof(T)>)raw;
}

template <typename T, unsigned... I>
AIE_INLINE auto counting(std::integer_sequence<unsigned, I...>) {
    return Raw<T, sizeof...(I)>{T(I)...};
}
template <typename T, unsigned N> AIE_INLINE Raw<T, N> iota() {
    return counting<T>(std::make_integer_sequence<unsigned, N>());
}

template <typename T, unsigned N> struct Elements {
    using Stored = T;
    static constexpr unsigned size = N;
#ifdef __clang__
    // Clang splits wide vectors well, and the cost model needs each row to be one value in its IR.
    static constexpr unsigned part_size = N;
#else
    static constexpr unsigned part_size = least(N, register_bytes / sizeof(T));
#endif
    typename RawOf<T, part_size>::stored parts[N / part_size];

    template <typename Piece> AIE_INLINE Piece read(unsigned first_element) const {
        Piece piece;
        __builtin_memcpy(&piece, (const char *)parts + first_element * sizeof(T), sizeof piece);
        return piece;
    }
    template <typename Piece> AIE_INLINE void write(unsigned first_element, const Piece &piece) {
        __builtin_memcpy((char *)parts + first_element * sizeof(T), &piece, sizeof piece);
    }
};

// Copies register by register, so that the optimiser can keep both sides in registers.
template <unsigned Bytes> AIE_INLINE void copy_bytes(void *to, const void *from) {
    constexpr unsigned step = Elements<uint8_t, Bytes>::part_size;
    AIE_UNROLL
    for (unsigned at = 0; at < Bytes; at += step) {
        Raw<uint32_t, step / 4> piece;
        __builtin_memcpy(&piece, (const char *)from + at, step);
        __builtin_memcpy((char *)to + at, &piece, step);
    }
}

template <typename To, typename T, unsigned N> AIE_INLINE auto recast(const Elements<T, N> &from) {
    Elements<To, N * sizeof(T) / sizeof(To)> to;
    copy_bytes<sizeof(T) * N>(&to, &from);
    return to;
}

template <unsigned M, typename T, unsigned N>
AIE_INLINE Elements<T, M> slice(const Elements<T, N> &from, unsigned first) {
    Elements<T, M> to;
    copy_bytes<sizeof(T) * M>(&to, (const char *)&from + first * sizeof(T));
    return to;
}

template <typename T, unsigned N, unsigned M>
AIE_INLINE void paste(Elements<T, N> &to, unsigned first, const Elements<T, M> &from) {
    copy_bytes<sizeof(T) * M>((char *)&to + first * sizeof(T), &from);
}

template <typename T, unsigned N>
AIE_INLINE Elements<T, 2 * N> join(const Elements<T, N> &low, const Elements<T, N> &high) {
    Elements<T, 2 * N> both;
    paste(both, 0, low);
    paste(both, N, high);
    return both;
}

// How many of N elements to take at once, so that the widest of the types fills one register.
template <unsigned N, typename... T> constexpr unsigned step_for() {
    unsigned widest = 1;
    ((widest = most(widest, sizeof(T))), ...);
    return least(N, register_bytes / widest);
}

// Applies `f` to registers of matching elements.
template <typename R, typename F, unsigned N, typename... T>
AIE_INLINE Elements<R, N> map(F f, const Elements<T, N> &...in) {
    constexpr unsigned step = step_for<N, R, T...>();
    Elements<R, N> out;
    AIE_UNROLL
    for (unsigned at = 0; at < N; at += step)
        out.write(at, (Raw<R, step>)f(in.template read<Raw<T, step>>(at)...));
    return out;
}

template <typename R, typename T, unsigned N>
AIE_INLINE Elements<R, N> convert_elements(const Elements<T, N> &in) {
    return map<R>([](auto raw) { return convert<R>(raw); }, in);
}

template <unsigned N, typename T> AIE_INLINE Elements<T, N> splat(T value) {
    using Bits = Unsigned<sizeof(T)>;
    constexpr unsigned step = Elements<T, N>::part_size;
    Elements<T, N> out;
    AIE_UNROLL
    for (unsigned at = 0; at < N; at += step)
        out.write(at, Raw<Bits, step>{} + bits_as<Bits>(value));
    return out;
}

// What elements hold when the chip leaves them undefined: a NaN in every float format, and a large
// integer.
template <typename T, unsigned N> AIE_INLINE Elements<T, N> poison() {
    return recast<T>(splat<N * sizeof(T) / 4>(uint32_t{0x7FA57FA5}));
}

} // namespace aie::host
