// Addition, bit operations and shifts.
#pragma once

#include "accum.h"
#include "modes.h"
#include "operands.h"

namespace aie {

inline constexpr int max_shift = host::greatest_shift, min_shift = host::least_shift;

namespace detail {

inline constexpr auto plus = [](auto a, auto b) { return a + b; };
inline constexpr auto minus = [](auto a, auto b) { return a - b; };

// F of two rows as an accumulator computes it: integers wrap, floats flush.
template <typename F, typename Stored, unsigned N>
AIE_INLINE Elements<Stored, N> accumulate(const Elements<Stored, N> &a,
                                          const Elements<Stored, N> &b) {
    using Bits = host::Unsigned<sizeof(Stored)>;
    if constexpr (std::is_same_v<Stored, float>)
        return host::map<float>([](auto x, auto y) { return host::float_result(F{}(x, y)); }, a, b);
    else
        return host::map<Stored>(F{}, host::recast<Bits>(a), host::recast<Bits>(b));
}

template <typename A, typename E> AIE_INLINE A as_accum(const E &operand) {
    if constexpr (Accum<E>)
        return operand;
    else
        return A(as_vector<A::size()>(operand));
}

template <typename F, Accum A, typename E> AIE_INLINE A combine(F, const A &a, const E &b) {
    using Stored = typename A::Storage::Stored;
    const auto body = [](const typename A::Storage &x, const typename A::Storage &y) {
        return accumulate<F>(x, y);
    };
    return A::of(issue<mac_op<Stored>, steps(A::size(), accumulator_elements<Stored>)>(
        body, a.elements_, as_accum<A>(b).elements_));
}

template <typename F, typename A, typename B>
    requires Operands<A, B>
AIE_INLINE auto combine(F f, const A &a, const B &b) {
    using V = VectorAmong<A, B>;
    if constexpr (V::is_integral())
        return on_bits<V>(f, a, b);
    else
        return combine(f, as_accum<accum<accfloat, V::size()>>(a), b)
            .template to_vector<typename V::value_type>();
}

template <typename A, typename B>
concept Addable = Accum<A> || Operands<A, B>;
template <typename A, typename B>
concept IntegerOperands = Operands<A, B> && VectorAmong<A, B>::is_integral();

template <typename F, typename A, typename B>
AIE_INLINE auto combine_in_accumulator(F f, const A &a, const B &b) {
    using T = typename VectorAmong<A, B>::value_type;
    return combine(f, as_accum<accum<DefaultTag<T>, VectorAmong<A, B>::size()>>(a), b)
        .template to_vector<T>();
}

} // namespace detail

template <typename A, typename B>
    requires detail::Addable<A, B>
AIE_INLINE auto add(const A &a, const B &b) {
    return detail::combine(detail::plus, a, b);
}

template <typename A, typename B>
    requires detail::Addable<A, B>
AIE_INLINE auto sub(const A &a, const B &b) {
    return detail::combine(detail::minus, a, b);
}

// Despite their names, these two saturate only if the core's saturation mode says so.
template <typename A, typename B>
    requires detail::IntegerOperands<A, B>
AIE_INLINE auto saturating_add(const A &a, const B &b) {
    return detail::combine_in_accumulator(detail::plus, a, b);
}

template <typename A, typename B>
    requires detail::IntegerOperands<A, B>
AIE_INLINE auto saturating_sub(const A &a, const B &b) {
    return detail::combine_in_accumulator(detail::minus, a, b);
}

// A scalar goes first in the bit operations.
template <typename A, detail::Vector V>
    requires detail::IntegerOperands<A, V>
AIE_INLINE V bit_and(const A &a, const V &b) {
    return detail::on_bits<V>([](auto x, auto y) { return x & y; }, a, b);
}

template <typename A, detail::Vector V>
    requires detail::IntegerOperands<A, V>
AIE_INLINE V bit_or(const A &a, const V &b) {
    return detail::on_bits<V>([](auto x, auto y) { return x | y; }, a, b);
}

template <detail::Integer T, unsigned N> AIE_INLINE vector<T, N> bit_not(const vector<T, N> &v) {
    return detail::on_bits<vector<T, N>>([](auto x) { return ~x; }, v);
}

// The chip has no exclusive or.
template <typename A, detail::Vector V>
    requires detail::IntegerOperands<A, V>
AIE_INLINE V bit_xor(const A &a, const V &b) {
    const V both = detail::as_vector<V::size()>(a);
    return bit_or(bit_and(both, bit_not(b)), bit_and(bit_not(both), b));
}

template <typename T, unsigned N> AIE_INLINE vector<T, N> neg(const vector<T, N> &v) {
    static_assert(!std::is_same_v<T, bfloat16>,
                  "aie::neg of bfloat16 crashes the core compiler; flip the sign bit");
    if constexpr (std::is_unsigned_v<T>)
        return v;
    else if constexpr (detail::Integer<T>)
        return detail::on_bits<vector<T, N>>([](auto x) { return -x; }, v);
    else
        return detail::on_bits<vector<T, N>>([](auto x) { return x ^ host::sign_bit; }, v);
}

template <typename Tag, unsigned N> AIE_INLINE accum<Tag, N> neg(const accum<Tag, N> &acc) {
    return sub(zeros<Tag, N>(), acc);
}

template <typename T, unsigned N> AIE_INLINE vector<T, N> abs(const vector<T, N> &v) {
    static constexpr host::Unsigned<sizeof(T)> below_sign = host::Unsigned<sizeof(T)>(-1) >> 1;
    if constexpr (std::is_unsigned_v<T>)
        return v;
    else if constexpr (detail::Integer<T>)
        return detail::on_bits<vector<T, N>>([](auto x) { return x > below_sign ? -x : x; }, v);
    else
        return detail::on_bits<vector<T, N>>([](auto x) { return x & below_sign; }, v);
}

// Shifts go up into an accumulator and back down, so upshift obeys the saturation mode.
template <detail::Integer T, unsigned N>
AIE_INLINE vector<T, N> upshift(const vector<T, N> &v, unsigned shift) {
#ifndef NPU_SIM_TIMED
    if (get_saturation() == saturation_mode::none && shift < 8 * sizeof(T))
        return vector<T, N>::of(host::shift_left(v.elements_, shift));
#endif
    return accum<detail::DefaultTag<T>, N>(v, shift).template to_vector<T>();
}

template <detail::Integer T, unsigned N>
AIE_INLINE vector<T, N> downshift(const vector<T, N> &v, unsigned shift) {
#ifndef NPU_SIM_TIMED
    if (get_saturation() != saturation_mode::symmetric && shift < 8 * sizeof(T))
        return vector<T, N>::of(host::map<T>([=](auto raw) { return raw >> shift; }, v.elements_));
#endif
    const rounding_mode before = swap_rounding(rounding_mode::floor);
    const auto shifted = accum<detail::DefaultTag<T>, N>(v).template to_vector<T>(shift);
    set_rounding(before);
    return shifted;
}

template <detail::Integer T, unsigned N>
AIE_INLINE vector<T, N> logical_downshift(const vector<T, N> &v, unsigned shift) {
    return downshift(v.template cast_to<std::make_unsigned_t<T>>(), shift).template cast_to<T>();
}

} // namespace aie
