// aie::accum, and the conversions between accumulators and vectors.
#pragma once

#include "vector.h"

struct bfp16ebs8;

namespace aie {

template <typename T, unsigned N> class block_vector;

namespace detail {

// Elements that one instruction of the multiply-add unit covers.
template <typename Stored>
inline constexpr unsigned accumulator_elements = (std::is_same_v<Stored, float> && !is_npu2 ? 64
                                               : is_npu2                               ? 256
                                                                                       : 128) /
                                              sizeof(Stored);

template <typename Stored>
inline constexpr Op mac_op = std::is_same_v<Stored, float> ? Op::float_mac : Op::integer_mac;

// A conversion moves at most one vector register; with bfloat16 on npu1, half of one.
template <typename T, typename Stored, unsigned N>
inline constexpr unsigned conversions =
    most(registers<T, N>, steps(N, accumulator_elements<Stored>));

} // namespace detail

template <typename Tag, unsigned N>
class accum : public detail::RowBase<accum, Tag, typename Tag::Stored, N> {
    using Stored = typename Tag::Stored;
    using Op = detail::Op;
    static constexpr bool is_float = std::is_same_v<Stored, float>;
    static_assert(detail::is_power_of_two(N) && sizeof(Stored) * N >= (is_float ? 16 : 32),
                  "the chip has no accumulator of this size");

  public:
    using Storage = host::Elements<Stored, N>;
    static constexpr bool is_accum = true;

    accum() = default;

    template <typename Other>
        requires std::is_same_v<typename Other::Stored, Stored>
    AIE_INLINE accum(const accum<Other, N> &other) {
        this->elements_ = other.elements_;
    }

    template <typename T> AIE_INLINE explicit accum(const vector<T, N> &v, int shift = 0) {
        from_vector(v, shift);
    }
    template <typename T> AIE_INLINE explicit accum(const block_vector<T, N> &blocks) {
        this->elements_ = blocks.to_floats();
    }
    template <typename T> AIE_INLINE accum &operator=(const vector<T, N> &v) {
        return from_vector(v), *this;
    }

    template <typename Other> AIE_INLINE auto cast_to() const {
        return accum<Other, sizeof(Storage) / sizeof(typename Other::Stored)>::of(
            host::recast<typename Other::Stored>(this->elements_));
    }

    template <typename T> AIE_INLINE void from_vector(const vector<T, N> &v, int shift = 0) {
        static_assert(detail::Float<T> == is_float,
                      "integers and floats have separate accumulators");
        constexpr unsigned count = detail::conversions<T, Stored, N>;
        if constexpr (sizeof(T) == sizeof(Stored)) {
            detail::require(
                shift == 0,
                "32-bit elements enter a 32-bit accumulator without a shift; use acc64");
            this->elements_ = host::recast<Stored>(v.elements_);
        } else if constexpr (is_float) {
            this->elements_ = detail::issue<Op::widen, count>(
                [](const host::Elements<uint16_t, N> &in) {
                    return host::map<float>([](auto raw) { return host::widen_bfloat16(raw); }, in);
                },
                v.elements_);
        } else {
            this->elements_ = detail::issue<Op::widen, count>(
                [](const host::Elements<T, N> &in, int by) {
                    host::require(0 <= by && by <= host::greatest_shift,
                                  "a shift into an accumulator must lie between 0 and 59");
                    return host::shift_left(host::convert_elements<Stored>(in), by);
                },
                v.elements_, shift);
        }
    }

    template <detail::Element T = std::conditional_t<is_float, float, void>>
    AIE_INLINE vector<T, N> to_vector(int shift = 0) const {
        static_assert(detail::Float<T> == is_float,
                      "integers and floats have separate accumulators");
        constexpr unsigned count = detail::conversions<T, Stored, N>;
        if constexpr (sizeof(T) == sizeof(Stored)) {
            detail::require(
                shift == 0,
                "32-bit elements leave a 32-bit accumulator without a shift; use acc64");
            return vector<T, N>::of(host::recast<T>(this->elements_));
        } else if constexpr (is_float) {
            const auto body = [](const Storage &in) { return host::narrow_to_bfloat16(in); };
            return vector<T, N>::of(detail::issue<Op::narrow, count>(body, this->elements_));
        } else {
            const auto body = [](const Storage &in, int by) {
                return host::shift_round_saturate<T>(in, by);
            };
            return vector<T, N>::of(detail::issue<Op::narrow, count>(body, this->elements_, shift));
        }
    }

    template <detail::OneOf<bfp16ebs8> T>
        requires(is_float && detail::is_npu2)
    AIE_INLINE block_vector<T, N> to_vector() const {
        return block_vector<T, N>::from_floats(this->elements_);
    }

    template <detail::Float T>
        requires(is_float && N <= 32)
    AIE_INLINE operator vector<T, N>() const {
        return to_vector<T>();
    }
};

template <detail::AccumTag Tag, unsigned N> AIE_INLINE accum<Tag, N> zeros() {
    return accum<Tag, N>::of({});
}

template <typename T, typename A> AIE_INLINE auto to_vector(const A &acc, int shift = 0) {
    return acc.template to_vector<T>(shift);
}

template <detail::AccumTag Tag, typename T, unsigned N>
AIE_INLINE accum<Tag, N> from_vector(const vector<T, N> &v, int shift = 0) {
    return accum<Tag, N>(v, shift);
}

template <detail::AccumTag Tag, typename T, unsigned N>
AIE_INLINE auto vector_cast(const vector<T, N> &v) {
    return accum<Tag, sizeof(T) * N / sizeof(typename Tag::Stored)>::of(
        host::recast<typename Tag::Stored>(v.elements_));
}

template <detail::Element T, typename Tag, unsigned N>
AIE_INLINE auto vector_cast(const accum<Tag, N> &acc) {
    return vector<T, sizeof(typename Tag::Stored) * N / sizeof(T)>::of(
        host::recast<detail::StoredAs<T>>(acc.elements_));
}

} // namespace aie
