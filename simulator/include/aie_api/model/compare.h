// Comparisons, select, and the minimum and maximum that follow from them.
#pragma once

#include "arithmetic.h"
#include "mask.h"

namespace aie {

namespace detail {

// Floats compare false when either side is NaN. bfloat16 puts -0 below +0. float subtracts and
// looks at the difference, so values closer than the least normal number are equal, and so
// equal infinities are unordered.
template <typename T, bool Less> struct Order {
    template <typename R> AIE_INLINE auto operator()(R a, R b) const {
        if constexpr (Integer<T>) {
            return Less ? a < b : a >= b;
        } else if constexpr (std::is_same_v<T, bfloat16>) {
            return Order<int16, Less>{}(host::bfloat16_order(a), host::bfloat16_order(b)) &
                   host::are_numbers(a, b);
        } else {
            return Order<int32, Less>{}(host::flush_subnormals(a - b), R{});
        }
    }
};

template <typename T>
inline constexpr Op compare_op = std::is_same_v<T, float> ? Op::float_compare : Op::vector_alu;

template <typename V, Op Name, typename F, typename A, typename B>
AIE_INLINE auto compare(F, const A &a, const B &b) {
    const auto body = [](const typename V::Storage &x, const typename V::Storage &y) {
        return host::compare(F{}, x, y);
    };
    return mask<V::size()>::of(issue<Name, registers<typename V::value_type, V::size()>>(
        body, elements_of<V>(a), elements_of<V>(b)));
}

template <bool Less, typename A, typename B> AIE_INLINE auto order(const A &a, const B &b) {
    using T = typename VectorAmong<A, B>::value_type;
    return compare<VectorAmong<A, B>, compare_op<T>>(Order<T, Less>{}, a, b);
}

// The second operand only if it compares so: a NaN in the first survives, a NaN in the second is
// lost.
template <bool Less, typename A, typename B> AIE_INLINE auto second_if(const A &a, const B &b) {
    using V = VectorAmong<A, B>;
    using T = typename V::value_type;
    constexpr unsigned count = registers<T, V::size()>;
    const auto chosen = issue<compare_op<T>, count>(
        [](const typename V::Storage &x, const typename V::Storage &y) {
            const auto hidden = [](auto raw) { return host::opaque(raw); };
            return host::map<StoredAs<T>>(
                [](auto p, auto q) { return Order<T, Less>{}(p, q) ? q : p; },
                host::map<StoredAs<T>>(hidden, x), host::map<StoredAs<T>>(hidden, y));
        },
        elements_of<V>(a), elements_of<V>(b));
    return V::of(charge<Op::vector_alu, std::is_same_v<T, float> ? count : 0>(chosen));
}

} // namespace detail

#define AIE_ELEMENTWISE                                                                            \
    template <typename A, typename B>                                                              \
        requires detail::Operands<A, B>                                                            \
    AIE_INLINE auto
AIE_ELEMENTWISE lt(const A &a, const B &b) { return detail::order<true>(a, b); }
AIE_ELEMENTWISE ge(const A &a, const B &b) { return detail::order<false>(a, b); }
AIE_ELEMENTWISE gt(const A &a, const B &b) { return lt(b, a); }
AIE_ELEMENTWISE le(const A &a, const B &b) { return ge(b, a); }
AIE_ELEMENTWISE max(const A &a, const B &b) { return detail::second_if<true>(a, b); }
AIE_ELEMENTWISE min(const A &a, const B &b) { return detail::second_if<false>(a, b); }

// Equality is of the bits: the chip subtracts as integers and tests for zero.
AIE_ELEMENTWISE eq(const A &a, const B &b) {
    using V = detail::VectorAmong<A, B>;
    const V difference = detail::on_bits<V>(detail::minus, a, b);
    const auto bits = difference.template cast_to<host::Unsigned<V::type_bits() / 8>>();
    using Bits = std::remove_const_t<decltype(bits)>;
    return detail::compare<Bits, detail::Op::vector_alu>([](auto x, auto y) { return x == y; },
                                                         bits, Bits::of({}));
}
AIE_ELEMENTWISE neq(const A &a, const B &b) { return ~eq(a, b); }
AIE_ELEMENTWISE equal(const A &a, const B &b) { return eq(a, b).full(); }
AIE_ELEMENTWISE not_equal(const A &a, const B &b) { return !equal(a, b); }
#undef AIE_ELEMENTWISE

// `if_set` in the elements whose bit is set.
template <typename A, typename B, unsigned N>
    requires(detail::Operands<A, B> && detail::VectorAmong<A, B>::size() == N)
AIE_INLINE auto select(const A &if_clear, const B &if_set, const mask<N> &chosen) {
    using V = detail::VectorAmong<A, B>;
    return V::of(
        detail::issue<detail::Op::vector_alu, detail::registers<typename V::value_type, N>>(
            [](const typename V::Storage &x, const typename V::Storage &y, host::MaskBits<N> bits) {
                return host::blend(x, y, bits);
            },
            detail::elements_of<V>(if_clear), detail::elements_of<V>(if_set), chosen.bits_));
}

template <detail::Element T, unsigned N>
AIE_INLINE vector<T, N> select(T if_clear, T if_set, const mask<N> &chosen) {
    return select(broadcast<T, N>(if_clear), if_set, chosen);
}

template <detail::Vector V, detail::OperandFor<V> Bound>
AIE_INLINE V clamp(const V &v, const Bound &low, const Bound &high) {
    return min(max(v, low), high);
}

} // namespace aie
