// How the chip rounds, saturates and treats special floats. A bfloat16 is held as its bits.
#pragma once

#include <npu_sim/hooks.h>

#include "choosing.h"

namespace aie {

enum class saturation_mode : unsigned { none = 0, saturate = 1, symmetric = 3 };

enum class rounding_mode : unsigned {
    floor = 0,
    ceil = 1,
    symmetric_floor = 2,
    symmetric_ceil = 3,
    negative_inf = 8,
    positive_inf = 9,
    symmetric_zero = 10,
    symmetric_inf = 11,
    conv_even = 12,
    conv_odd = 13,
};

} // namespace aie

namespace aie::host {

AIE_INLINE void require(bool holds, const char *rule) {
    if (!holds)
        npu_sim::fault(rule);
}

// Every rounding mode adds a bias to the dropped bits and keeps the carry. In two's complement:
enum class Bias : uint8_t { none, all, under_half, half };
struct RoundingRule {
    Bias positive, negative;
    int8_t if_odd;
};
inline constexpr RoundingRule rounding_rules[] = {
    {Bias::none, Bias::none, 0},
    {Bias::all, Bias::all, 0},
    {Bias::none, Bias::all, 0},
    {Bias::all, Bias::none, 0},
    {},
    {},
    {},
    {},
    {Bias::under_half, Bias::under_half, 0},
    {Bias::half, Bias::half, 0},
    {Bias::under_half, Bias::half, 0},
    {Bias::half, Bias::under_half, 0},
    {Bias::under_half, Bias::under_half, 1},
    {Bias::half, Bias::half, -1},
};

template <typename R> AIE_INLINE R bias_value(Bias bias, R all) {
    return bias == Bias::none   ? R{}
           : bias == Bias::all  ? all
           : bias == Bias::half ? (all >> 1) + 1
                                : all >> 1;
}

// Signed elements shifted right, each by 1 or more, under the core's rounding mode.
template <typename R> AIE_INLINE R shift_and_round(R value, R shift) {
    using U = Unsigned<sizeof(StoredOf<R>)>;
    const RoundingRule rule = rounding_rules[npu_sim::core.rounding];
    const R all = (R)((reinterpret<U>(R{} + 1) << reinterpret<U>(shift)) - 1);
    const R kept = value >> shift;
    const R bias = (value < 0 ? bias_value(rule.negative, all) : bias_value(rule.positive, all)) +
                   (-(kept & 1) & rule.if_odd);
    return kept +
           (R)((reinterpret<U>(value & all) + reinterpret<U>(bias)) >> reinterpret<U>(shift));
}

// Wraps or saturates into T, under the core's saturation mode.
template <typename T, typename Wide, unsigned N>
AIE_INLINE Elements<T, N> saturate(const Elements<Wide, N> &wide) {
    constexpr Wide highest = Wide(Unsigned<sizeof(T)>(-1) >> std::is_signed_v<T>);
    const auto mode = saturation_mode(npu_sim::core.saturation);
    const Wide lowest = std::is_signed_v<T> ? -highest - (mode != saturation_mode::symmetric) : 0;
    if (mode == saturation_mode::none)
        return convert_elements<T>(wide);
    return map<T>(
        [=](auto raw) {
            const auto capped = raw > highest ? highest : raw;
            return convert<T>(capped < lowest ? lowest : capped);
        },
        wide);
}

template <typename T, unsigned N>
AIE_INLINE Elements<T, N> shift_left(const Elements<T, N> &in, int shift) {
    if (shift >= int(8 * sizeof(T)))
        return {};
    return map<T>([=](auto raw) { return reinterpret<Unsigned<sizeof(T)>>(raw) << shift; }, in);
}

inline constexpr int least_shift = -4, greatest_shift = 59;

template <typename T, typename Wide, unsigned N>
AIE_OUT_OF_LINE Elements<T, N> shift_round_saturate(const Elements<Wide, N> &wide, int shift) {
    require(least_shift <= shift && shift <= greatest_shift, "a shift must lie between -4 and 59");
    if (shift <= 0)
        return saturate<T>(shift_left(wide, -shift));
    if constexpr (sizeof(Wide) == 4)
        if (shift >= 32)
            return shift_round_saturate<T>(convert_elements<int64_t>(wide), shift);
    return saturate<T>(
        map<Wide>([=](auto raw) { return shift_and_round(raw, decltype(raw){} + shift); }, wide));
}

inline constexpr uint32_t sign_bit = 0x80000000, exponent_bits = 0x7F800000;
// The chip's NaN has its payload in the lowest bit, so dropping the low half turns it into
// infinity.
inline constexpr uint32_t chip_nan = 0x7F800001;

template <typename R> AIE_INLINE R flush_subnormals(R floats) {
    const auto bits = reinterpret<uint32_t>(floats);
    return (R)((bits & exponent_bits) == 0 ? bits & sign_bit : bits);
}

// What the float unit delivers for an IEEE result.
template <typename R> AIE_INLINE R float_result(R floats) {
    return (R)(floats != floats ? chip_nan : reinterpret<uint32_t>(flush_subnormals(floats)));
}

template <typename R> AIE_INLINE auto widen_bfloat16(R halves) {
    return reinterpret<float>(convert<uint32_t>(halves) << 16);
}

// The biases of rounding_rules for the 16 bits that a float loses, which is sign and magnitude.
struct MagnitudeBiases {
    struct Row {
        uint32_t positive, negative, if_odd;
    } of_mode[sizeof rounding_rules / sizeof(RoundingRule)] = {};

    constexpr MagnitudeBiases() {
        constexpr uint32_t values[] = {0, 0xFFFF, 0x7FFF, 0x8000};
        Row *row = of_mode;
        for (const RoundingRule rule : rounding_rules) {
            const uint32_t negative = values[unsigned(rule.negative)];
            *row++ = {values[unsigned(rule.positive)], rule.if_odd ? negative : 0xFFFF - negative,
                      uint32_t(rule.if_odd)};
        }
    }
};
inline constexpr MagnitudeBiases magnitude_biases;

// Rounds to bfloat16 under the core's mode. The result is the high half of each element.
template <typename R> AIE_INLINE auto round_to_high_half(R floats) {
    const auto &row = magnitude_biases.of_mode[npu_sim::core.rounding];
    const auto bits = reinterpret<uint32_t>(floats);
    const decltype(bits) zero{};
    const auto bias = (reinterpret<int32_t>(bits) < 0 ? zero + row.negative : zero + row.positive) +
                      (-(bits >> 16 & 1) & row.if_odd);
    const auto still_nan = (bits & 0x007F0000) == 0 ? bits | 0x00010000 : bits;
    return floats != floats ? still_nan : bits + bias;
}

template <unsigned N>
AIE_INLINE Elements<uint16_t, N> narrow_to_bfloat16(const Elements<float, N> &floats) {
    return map<uint16_t>([](auto raw) { return convert<uint16_t>(round_to_high_half(raw) >> 16); },
                         floats);
}

// The multiplier reads a subnormal bfloat16 as zero.
template <unsigned N> AIE_INLINE Elements<float, N> factors(const Elements<uint16_t, N> &halves) {
    return map<float>([](auto raw) { return flush_subnormals(widen_bfloat16(raw)); }, halves);
}

// The chip has no float multiplier. It splits each factor into three bfloat16 parts and adds the
// nine products, smallest first. Splitting an infinity computes Inf - Inf, hence NaN.
template <typename R> AIE_OUT_OF_LINE R emulated_product(R a, R b) {
    R parts[2][3];
    AIE_UNROLL
    for (int side = 0; side < 2; ++side) {
        R rest = side ? b : a;
        AIE_UNROLL
        for (R &part : parts[side]) {
            part = flush_subnormals((R)(round_to_high_half(rest) & 0xFFFF0000));
            rest = flush_subnormals(rest - part);
        }
    }
    constexpr int order[8][2] = {{2, 1}, {1, 2}, {0, 2}, {1, 1}, {2, 0}, {1, 0}, {0, 1}, {0, 0}};
    R sum = parts[0][2] * parts[1][2];
    AIE_UNROLL
    for (const auto &pair : order)
        sum = flush_subnormals(sum) + parts[0][pair[0]] * parts[1][pair[1]];
    return sum;
}

// Integers in the order of the bfloat16 values, with -0 below +0.
template <typename R> AIE_INLINE auto bfloat16_order(R halves) {
    const auto bits = reinterpret<int16_t>(halves);
    return bits ^ (bits >> 15 & 0x7FFF);
}
template <typename R> AIE_INLINE auto are_numbers(R a, R b) {
    const R a_size = a & 0x7FFF, b_size = b & 0x7FFF;
    return (a_size > b_size ? a_size : b_size) <= 0x7F80;
}

} // namespace aie::host
