// Reductions of a vector to a scalar: a tree that folds the upper half onto the lower.
#pragma once

#include "compare.h"
#include "reshape.h"

namespace aie {

namespace detail {

template <typename F, typename T, unsigned N> AIE_INLINE T fold(F f, vector<T, N> v) {
    if constexpr (N > native_vector_length_v<T>) {
        return fold(f, f(v.template extract<N / 2>(0), v.template extract<N / 2>(1)));
    } else {
        AIE_UNROLL
        for (unsigned distance = N / 2; distance > 0; distance /= 2)
            v = f(v, shuffle_down_rotate(v, distance));
        return v.get(0);
    }
}

} // namespace detail

template <typename T, unsigned N> AIE_INLINE T reduce_add(const vector<T, N> &v) {
    return detail::fold([](const auto &a, const auto &b) { return add(a, b); }, v);
}
template <typename T, unsigned N> AIE_INLINE T reduce_max(const vector<T, N> &v) {
    return detail::fold([](const auto &a, const auto &b) { return max(a, b); }, v);
}
template <typename T, unsigned N> AIE_INLINE T reduce_min(const vector<T, N> &v) {
    return detail::fold([](const auto &a, const auto &b) { return min(a, b); }, v);
}

} // namespace aie
