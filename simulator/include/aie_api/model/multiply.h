// Element-wise products, into accumulators.
#pragma once

#include "../host/matrix.h"
#include "arithmetic.h"
#include "reshape.h"

namespace aie {

namespace detail {

template <typename E> struct FactorOf {
    using type = Scalar<E>;
};
template <typename T, unsigned N> struct FactorOf<vector<T, N>> {
    using type = T;
};
template <typename E> using Factor = typename FactorOf<E>::type;

// There is no product of a float and a bfloat16, nor of a byte and a 32-bit integer.
template <typename A, typename B>
concept Multipliable =
    (Float<A> && OneOf<B, A>) || (Integer<A> && Integer<B> && sizeof(A) + sizeof(B) != 5);

template <typename A, typename B>
concept Factors = Vector<VectorAmong<A, B>> && Multipliable<Factor<A>, Factor<B>> &&
                  (!Vector<A> || !Vector<B> || A::size() == B::size());

template <typename A, typename B, typename Stored>
inline constexpr bool holds_products =
    Float<A>            ? std::is_same_v<Stored, float>
    : sizeof(Stored) == 8 ? sizeof(A) + sizeof(B) >= 4
                        : std::is_same_v<Stored, int32_t> && sizeof(A) < 4 && sizeof(B) < 4;

// 32-bit integers are multiplied 16 bits at a time.
template <typename A, typename B>
inline constexpr unsigned partial_products = steps(sizeof(A), 2) * steps(sizeof(B), 2);

template <typename Stored, typename A, typename B, unsigned N>
AIE_INLINE Elements<Stored, N> products(const Elements<A, N> &a, const Elements<B, N> &b) {
    using Bits = host::Unsigned<sizeof(Stored)>;
    if constexpr (std::is_integral_v<Stored>)
        return host::map<Stored>(host::times, host::recast<Bits>(host::convert_elements<Stored>(a)),
                               host::recast<Bits>(host::convert_elements<Stored>(b)));
    else if constexpr (std::is_same_v<A, float>)
        return host::map<float>([](auto x, auto y) { return host::emulated_product(x, y); }, a, b);
    else
        return host::map<float>(host::times, host::factors(a), host::factors(b));
}

// The shuffles that split a factor into the parts that the multiplier takes.
template <typename T, unsigned N> AIE_INLINE auto split_factor(const vector<T, N> &v) {
    return charge < Op::shuffle,
           Integer<T> && sizeof(T) == 4 ? 2 * registers<T, N> : 0 > (v.elements_);
}

template <typename F, typename Tag, unsigned N, typename A, typename B>
AIE_INLINE accum<Tag, N> multiply_into(F, const accum<Tag, N> &acc, const A &a, const B &b) {
    using Stored = typename Tag::Stored;
    using TA = Factor<A>;
    using TB = Factor<B>;
    static_assert(VectorAmong<A, B>::size() == N, "the accumulator and the factors differ in size");
    static_assert(holds_products<TA, TB, Stored>,
                  "the chip has no such product into this accumulator");
    constexpr bool is_emulated = std::is_same_v<TA, float>;
    constexpr unsigned count =
        is_emulated ? steps(N, is_npu2 ? 32 : 16)
                    : steps(N, least(accumulator_elements<Stored>,
                                     Float<TA> ? 64 : 64 / least(sizeof(TA), sizeof(TB)))) *
                          partial_products<TA, TB>;
    return accum<Tag, N>::of(issue<is_emulated ? Op::float_product : mac_op<Stored>, count>(
        [](const Elements<Stored, N> &sum, const Elements<StoredAs<TA>, N> &x,
           const Elements<StoredAs<TB>, N> &y) {
            return accumulate<F>(sum, products<Stored>(x, y));
        },
        acc.elements_, split_factor(as_vector<N>(a)), split_factor(as_vector<N>(b))));
}

template <typename Tag, typename A, typename B>
using Product = accum<TagOrDefault<Tag, Factor<A>, Factor<B>>, VectorAmong<A, B>::size()>;

} // namespace detail

template <detail::Accum Acc, typename A, typename B>
    requires detail::Factors<A, B>
AIE_INLINE Acc mac(const Acc &acc, const A &a, const B &b) {
    return detail::multiply_into(detail::plus, acc, a, b);
}

template <detail::Accum Acc, typename A, typename B>
    requires detail::Factors<A, B>
AIE_INLINE Acc msc(const Acc &acc, const A &a, const B &b) {
    return detail::multiply_into(detail::minus, acc, a, b);
}

template <typename Tag = accauto, typename A, typename B>
    requires detail::Factors<A, B>
AIE_INLINE auto mul(const A &a, const B &b) {
    return detail::multiply_into([](auto, auto product) { return product; },
                                 detail::Product<Tag, A, B>::of({}), a, b);
}

template <typename Tag = accauto, typename A, typename B>
    requires detail::Factors<A, B>
AIE_INLINE auto negmul(const A &a, const B &b) {
    return detail::multiply_into([](auto, auto product) { return -product; },
                                 detail::Product<Tag, A, B>::of({}), a, b);
}

template <typename Tag = accauto, detail::Vector V> AIE_INLINE auto mul_square(const V &v) {
    return mul<Tag>(v, v);
}
template <detail::Accum Acc, detail::Vector V>
AIE_INLINE Acc mac_square(const Acc &acc, const V &v) {
    return mac(acc, v, v);
}

// Adds each vector times its own coefficient, counting from `start`.
template <unsigned N, typename Tag, detail::Vector Coeff, detail::Vector... Data>
AIE_INLINE accum<Tag, N> accumulate(accum<Tag, N> acc, const Coeff &coeff, unsigned start,
                                    const Data &...data) {
    ((acc = mac(acc, coeff.get(start++), data)), ...);
    return acc;
}

// A one-dimensional convolution. Only the form that is a single instruction, on bytes, is modelled.
template <unsigned Outputs, unsigned Points, int CoeffStep, int DataStep, typename Coeff,
          typename Data>
struct sliding_mul_xy_ops {
    static_assert(Outputs == 32 && Points == 8 && CoeffStep == 1 && DataStep == 1 &&
                      sizeof(Coeff) == 1 && sizeof(Data) == 1,
                  "the model has sliding_mul only for 32 elements and 8 points of bytes");
    using Acc = accum<acc32, Outputs>;

    template <unsigned C, unsigned D>
    AIE_INLINE static Acc mac(const Acc &acc, const vector<Coeff, C> &coeff, unsigned coeff_start,
                              const vector<Data, D> &data, unsigned data_start) {
        const auto body = [](Acc::Storage sums, const host::Elements<Coeff, C> &weights,
                             const host::Elements<Data, D> &values) {
            for (unsigned element = 0; element < Outputs; ++element) {
                auto sum = sums.template read<uint32_t>(element);
                for (unsigned point = 0; point < Points; ++point)
                    sum += weights.template read<Coeff>(point) *
                           values.template read<Data>((element + point) % D);
                sums.write(element, sum);
            }
            return sums;
        };
        return Acc::of(detail::issue<detail::Op::integer_mac, 1>(
            body, acc.elements_, shuffle_down_rotate(coeff, coeff_start).elements_,
            shuffle_down_rotate(data, data_start).elements_));
    }

    template <typename C, typename D>
    AIE_INLINE static Acc mul(const C &coeff, unsigned coeff_start, const D &data,
                              unsigned data_start) {
        return mac(Acc::of({}), coeff, coeff_start, data, data_start);
    }
};

} // namespace aie
