// The few compiler built-ins and raw intrinsics that mlir-aie's example kernels use, so that other
// people's designs run. npu-ops' own cores use none: the real aie_api headers do not declare them.
#pragma once

#include "compare.h"
#include "mmul.h"

#define restrict __restrict
#define chess_prepare_for_pipelining
#define chess_flatten_loop
#define chess_unroll_loop(...)
#define chess_loop_range(...)

using v64int8 = aie::vector<int8, 64>;
using v64uint8 = aie::vector<uint8, 64>;
using v32int16 = aie::vector<int16, 32>;
using v16int32 = aie::vector<int32, 16>;
using v32bfloat16 = aie::vector<bfloat16, 32>;
using v16float = aie::vector<float, 16>;

// Marks for the trace unit.
inline void event0() {}
inline void event1() {}

AIE_INLINE void set_sat() { aie::set_saturation(aie::saturation_mode::saturate); }

template <typename T = bfloat16> AIE_INLINE auto broadcast_zero_bfloat16() {
    return aie::zeros<T, 32>();
}
template <typename T = bfloat16> AIE_INLINE auto broadcast_one_to_v32bfloat16() {
    return aie::broadcast<T, 32>(1);
}
template <typename T> AIE_INLINE auto broadcast_to_v16int32(T value) {
    return aie::broadcast<std::common_type_t<T, int32>, 16>(value);
}
template <aie::detail::Vector V> AIE_INLINE auto extract_elem(const V &v, unsigned element) {
    return v.get(element);
}

template <aie::detail::Vector V>
AIE_INLINE V shift_bytes(const V &low, const V &high, unsigned bytes) {
    return aie::shuffle_down_fill(low.template cast_to<uint8>(), high.template cast_to<uint8>(),
                                  bytes)
        .template cast_to<typename V::value_type>();
}

using aie::concat;
template <aie::detail::Vector V> AIE_INLINE auto mul_elem_64(const V &a, const V &b) {
    return aie::mul(a, b);
}

template <typename Blocks, typename Acc>
AIE_INLINE Acc mac_8x8_8x8T(const Blocks &a, const Blocks &b, const Acc &c) {
    return aie::detail::blocks_mac(c, a, b);
}
