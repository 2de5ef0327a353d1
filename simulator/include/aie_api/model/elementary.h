// Conversions between integers and floats, and the approximate functions.
#pragma once

#include "multiply.h"

namespace aie {

namespace detail {

AIE_INLINE float power_of_two(int exponent) {
    return host::bits_as<float>(uint32_t(127 + exponent) << 23);
}

// Rounds to nearest even and saturates, whatever the core's modes are.
template <typename T, typename R> AIE_INLINE auto nearest_integers(R floats) {
    constexpr T lowest = std::numeric_limits<T>::lowest(), highest = std::numeric_limits<T>::max();
    const R big = floats < 0 ? R{} - 0x1p23f : R{} + 0x1p23f;
    const R whole = ((floats > -0x1p23f) & (floats < 0x1p23f)) ? floats + big - big : floats;
    const auto fits = whole < float(highest);
    using Wide = std::conditional_t<sizeof(T) == 4, T, int32_t>;
    const auto converted =
        host::convert<Wide>((fits & (whole > float(lowest))) ? whole : float(lowest));
    return host::convert<T>(fits ? converted : Wide(highest));
}

// npu2's exp2 interpolates linearly between powers of two, so it is up to 6.15 % high.
template <typename R> AIE_INLINE R interpolated_exp2(R x) {
    const R bounded = x > -127.0f ? (x < 128.0f ? x : 128.0f) : -127.0f;
    const auto bits = host::convert<int32_t>(bounded * 0x1p23f) + (127 << 23);
    return host::float_result(x != x ? x : host::reinterpret<float>(bits));
}

// Only npu2's tanh up to 0.5, where it returns x, and the size of its error are published.
// 1 - 2^(-2x) with the exp2 above has both properties.
template <typename R> AIE_INLINE R interpolated_tanh(R x) {
    const R size = x < 0 ? -x : x;
    const R beyond = 1.0f - interpolated_exp2(-2.0f * size);
    return size > 0.5f ? (x < 0 ? -beyond : beyond) : x;
}

template <typename F, unsigned N>
AIE_INLINE vector<bfloat16, N> nonlinear(F, const vector<float, N> &v) {
    static_assert(N > 0 && is_npu2, "npu1 has no exp2 and no tanh");
    return vector<bfloat16, N>::of(issue<Op::nonlinear, steps(N, 16)>(
        [](const Elements<float, N> &in) {
            return host::narrow_to_bfloat16(host::map<float>(F{}, in));
        },
        v.elements_));
}

// The accuracy of the scalar unit is unpublished, so the model grants it only 12 fraction bits.
template <bool Root> AIE_INLINE float scalar_inverse(float x) {
    return issue<Op::scalar_nonlinear, 1>(
        [](float in) {
            const float exact = 1 / (Root ? __builtin_sqrtf(in) : in);
            return host::bits_as<float>(host::bits_as<uint32_t>(exact) & 0xFFFFF800);
        },
        x);
}

// npu2 sends each element through the scalar unit.
template <bool Root, typename T, unsigned N>
AIE_INLINE vector<T, N> inverse_by_element(const vector<T, N> &v) {
    auto floats = accum<accfloat, N>(v).template to_vector<float>();
    for (unsigned element = 0; element < N; ++element)
        floats.set(scalar_inverse<Root>(floats.get(element)), element);
    return accum<accfloat, N>(floats).template to_vector<T>();
}

template <typename T, unsigned N>
AIE_INLINE vector<T, N> rounded_product(const vector<T, N> &a, const vector<T, N> &b) {
    return mul(a, b).template to_vector<T>();
}

// constant - a * b
template <typename T, unsigned N>
AIE_INLINE vector<T, N> shortfall(float constant, const vector<T, N> &a, const vector<T, N> &b) {
    return msc(accum<accfloat, N>(broadcast<float, N>(constant)), a, b).template to_vector<T>();
}

} // namespace detail

template <detail::Float R = float, detail::Integer T, unsigned N>
AIE_INLINE vector<R, N> to_float(const vector<T, N> &v, int shift = 0) {
    constexpr unsigned count =
        detail::steps(N, detail::accumulator_elements<float>) * (sizeof(T) == 4 ? 2 : 1);
    return accum<accfloat, N>::of(detail::issue<detail::Op::to_float, count>(
                                      [](const host::Elements<T, N> &in, int by) {
                                          return host::map<float>(
                                              [=](auto raw) {
                                                  return host::convert<float>(raw) *
                                                         detail::power_of_two(-by);
                                              },
                                              in);
                                      },
                                      v.elements_, shift))
        .template to_vector<R>();
}

template <detail::Integer R = int32, detail::Float T, unsigned N>
AIE_INLINE vector<R, N> to_fixed(const vector<T, N> &v, int shift = 0) {
    constexpr unsigned count =
        detail::steps(N, detail::accumulator_elements<float>) * (sizeof(R) == 4 ? 3 : 1);
    return vector<R, N>::of(detail::issue<detail::Op::to_fixed, count>(
        [](const host::Elements<float, N> &in, int by) {
            return host::map<R>(
                [=](auto raw) {
                    return detail::nearest_integers<R>(raw * detail::power_of_two(by));
                },
                in);
        },
        accum<accfloat, N>(v).elements_, shift));
}

template <detail::OneOf<float> R = float, detail::Integer T>
AIE_INLINE R to_float(T value, int shift = 0) {
    const auto body = [](T in, int by) { return float(in) * detail::power_of_two(-by); };
    return detail::issue<detail::Op::scalar_nonlinear, 1>(body, value, shift);
}

template <detail::OneOf<int32> R = int32> AIE_INLINE R to_fixed(float value, int shift = 0) {
    const auto body = [](float in, int by) {
        return R(
            detail::nearest_integers<R>(host::Raw<float, 4>{in * detail::power_of_two(by)})[0]);
    };
    return detail::issue<detail::Op::scalar_nonlinear, 1>(body, value, shift);
}

template <detail::OneOf<float> T> AIE_INLINE T inv(T x) { return detail::scalar_inverse<false>(x); }
template <detail::OneOf<float> T> AIE_INLINE T invsqrt(T x) {
    return detail::scalar_inverse<true>(x);
}

// npu1 guesses from the bits and takes two Newton steps (the method of Moroz and Samotyy).
template <detail::Float T, unsigned N> AIE_INLINE vector<T, N> inv(const vector<T, N> &x) {
    if constexpr (detail::is_npu2) {
        return detail::inverse_by_element<false>(x);
    } else {
        using Bits = host::Unsigned<sizeof(T)>;
        auto y = sub(Bits(0x7EB53567u >> (32 - 8 * sizeof(T))), x.template cast_to<Bits>())
                     .template cast_to<T>();
        y = detail::rounded_product(detail::rounded_product(detail::shortfall(1.436142f, x, y), y),
                                    broadcast<T, N>(1.9395974f));
        return detail::rounded_product(y, detail::shortfall(2.0f, x, y));
    }
}

// npu1 guesses from the bits and takes one Newton step (Kadlec's constants), which leaves 6.5e-4.
template <detail::Float T, unsigned N> AIE_INLINE vector<T, N> invsqrt(const vector<T, N> &x) {
    if constexpr (detail::is_npu2) {
        return detail::inverse_by_element<true>(x);
    } else {
        constexpr float scale = 0.703952253f;
        const auto bits = vector_cast<int32>(accum<accfloat, N>(x));
        const auto y =
            vector_cast<accfloat>(sub(0x5F1FFFF9, downshift(bits, 1))).template to_vector<T>();
        const auto scaled = detail::rounded_product(x, broadcast<T, N>(scale));
        return detail::rounded_product(
            y, detail::shortfall(scale * 2.38924456f, scaled, detail::rounded_product(y, y)));
    }
}

template <detail::OneOf<bfloat16> R = bfloat16, unsigned N>
AIE_INLINE vector<R, N> exp2(const vector<float, N> &x) {
    return detail::nonlinear([](auto raw) { return detail::interpolated_exp2(raw); }, x);
}

template <detail::OneOf<bfloat16> R = bfloat16, unsigned N>
AIE_INLINE vector<R, N> tanh(const vector<float, N> &x) {
    return detail::nonlinear([](auto raw) { return detail::interpolated_tanh(raw); }, x);
}

} // namespace aie
