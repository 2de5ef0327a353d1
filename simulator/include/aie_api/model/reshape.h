// Calls that move elements: shifts across elements, filters, interleaving and transposition.
#pragma once

#include "accum.h"

namespace aie {

namespace detail {

// N elements of `low` followed by `high`, from element `first`.
template <typename T, unsigned N>
AIE_INLINE vector<T, N> window(const vector<T, N> &low, const vector<T, N> &high, unsigned first) {
    using L = typename vector<T, N>::Storage;
    if (__builtin_constant_p(first) && first == 0)
        return low;
    return vector<T, N>::of(issue<Op::shuffle, registers<T, N>>(
        [](const L &a, const L &b, unsigned from) {
            host::require(from <= N, "a shuffle moves at most as many elements as the vector has");
            return host::permute<N>(host::join(a, b),
                                    [=](auto at) { return at + host::Unsigned<sizeof(T)>(from); });
        },
        low.elements_, high.elements_, first));
}

// Element i of the result is the element of `in` that SourceOf gives for i and `chunk`.
template <unsigned M, unsigned Count, typename SourceOf, typename T, unsigned N>
AIE_INLINE vector<T, M> move_chunks(SourceOf, const vector<T, N> &in, unsigned chunk) {
    return vector<T, M>::of(issue<Op::shuffle, Count>(
        [](const typename vector<T, N>::Storage &elements, unsigned size) {
            host::require(is_power_of_two(size) && size <= N / 2,
                          "a chunk is a power of two, and at most half of the elements");
            return host::permute<M>(
                elements, [=](auto at) { return SourceOf{}(at, host::Unsigned<sizeof(T)>(size)); });
        },
        in.elements_, chunk));
}

template <bool Odd> struct EveryOtherChunk {
    template <typename R, typename Size> AIE_INLINE R operator()(R at, Size chunk) const {
        return at + (at & Size(-chunk)) + Size(Odd ? chunk : 0);
    }
};

template <unsigned N, unsigned Half> struct Zipped {
    template <typename R, typename Size> AIE_INLINE R operator()(R at, Size chunk) const {
        at += Size(Half * N);
        const R source = (at >> 1 & Size(-chunk)) + (at & Size(chunk - 1));
        return (at & chunk) == 0 ? source : source + Size(N);
    }
};

} // namespace detail

template <detail::Vector V> AIE_INLINE V shuffle_down_fill(const V &v, const V &fill, unsigned n) {
    return detail::window(v, fill, n);
}
template <detail::Vector V> AIE_INLINE V shuffle_down(const V &v, unsigned n) {
    return detail::window(v, V(), n);
}
template <detail::Vector V> AIE_INLINE V shuffle_down_rotate(const V &v, unsigned n) {
    return detail::window(v, v, n);
}
template <detail::Vector V> AIE_INLINE V shuffle_up_fill(const V &v, const V &fill, unsigned n) {
    return detail::window(fill, v, V::size() - n);
}
template <detail::Vector V> AIE_INLINE V shuffle_up(const V &v, unsigned n) {
    return shuffle_up_fill(v, V(), n);
}
template <detail::Vector V> AIE_INLINE V shuffle_up_rotate(const V &v, unsigned n) {
    return shuffle_up_fill(v, v, n);
}

template <typename T, unsigned N>
AIE_INLINE vector<T, N> shuffle_down_replicate(const vector<T, N> &v, unsigned n) {
    return shuffle_down_fill(v, broadcast<T, N>(v.get(N - 1)), n);
}
template <typename T, unsigned N>
AIE_INLINE vector<T, N> shuffle_up_replicate(const vector<T, N> &v, unsigned n) {
    return shuffle_up_fill(v, broadcast<T, N>(v.get(0)), n);
}

template <typename T, unsigned N>
AIE_INLINE vector<T, N / 2> filter_even(const vector<T, N> &v, unsigned chunk = 1) {
    return detail::move_chunks<N / 2, detail::registers<T, N / 2>>(detail::EveryOtherChunk<false>{},
                                                                   v, chunk);
}
template <typename T, unsigned N>
AIE_INLINE vector<T, N / 2> filter_odd(const vector<T, N> &v, unsigned chunk = 1) {
    return detail::move_chunks<N / 2, detail::registers<T, N / 2>>(detail::EveryOtherChunk<true>{},
                                                                   v, chunk);
}

template <typename T, unsigned N>
AIE_INLINE std::pair<vector<T, N>, vector<T, N>>
interleave_unzip(const vector<T, N> &a, const vector<T, N> &b, unsigned chunk) {
    const auto both = concat(a, b);
    return {filter_even(both, chunk), filter_odd(both, chunk)};
}

template <typename T, unsigned N>
AIE_INLINE std::pair<vector<T, N>, vector<T, N>>
interleave_zip(const vector<T, N> &a, const vector<T, N> &b, unsigned chunk) {
    const auto both = concat(a, b);
    return {detail::move_chunks<N, detail::registers<T, N>>(detail::Zipped<N, 0>{}, both, chunk),
            detail::move_chunks<N, detail::registers<T, N>>(detail::Zipped<N, 1>{}, both, chunk)};
}

template <typename T, unsigned N>
AIE_INLINE vector<T, N> transpose(const vector<T, N> &v, unsigned rows, unsigned columns) {
    static_assert(sizeof(T) * N <= 128, "transpose takes at most 1024 bits");
    detail::require(rows * columns == N,
                    "transpose: rows times columns is not the number of elements");
    return vector<T, N>::of(detail::issue<detail::Op::shuffle, detail::registers<T, N>>(
        [](const typename vector<T, N>::Storage &elements, unsigned height) {
            const int down = __builtin_ctz(height), across = __builtin_ctz(N) - down;
            return host::permute<N>(elements, [=](auto at) {
                return ((at & host::Unsigned<sizeof(T)>(height - 1)) << across) + (at >> down);
            });
        },
        v.elements_, rows));
}

template <typename T, unsigned N> AIE_INLINE vector<T, N> reverse(const vector<T, N> &v) {
    // Two shuffles for each halving of a register.
    constexpr unsigned count =
        2 * __builtin_ctz(detail::least(N, native_vector_length_v<T>)) * detail::registers<T, N>;
    return vector<T, N>::of(detail::issue<detail::Op::shuffle, count>(
        [](const typename vector<T, N>::Storage &elements) {
            return host::permute<N>(elements, [](auto at) { return at ^ (N - 1); });
        },
        v.elements_));
}

} // namespace aie
