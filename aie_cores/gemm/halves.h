// Products of f32 values to 16 bits, on the bf16 multiplier. An infinite factor gives NaN.
#pragma once

#include "gemm/config.h"

namespace gemm::halves {

template <unsigned N>
using Floats = aie::accum<accfloat, N>;
template <unsigned N>
using Narrow = aie::vector<bfloat16, N>;

template <unsigned N>
GEMM_INLINE Floats<N> load(const uint8_t *from) {
  return Floats<N>(aie::load_v<N>(reinterpret_cast<const float *>(from)));
}

template <unsigned N>
GEMM_INLINE Narrow<N> load_narrow(const uint8_t *from) {
  return aie::load_v<N>(reinterpret_cast<const bfloat16 *>(from));
}

template <unsigned N>
GEMM_INLINE void store(uint8_t *to, Floats<N> values) {
  aie::store_v(reinterpret_cast<float *>(to), values.template to_vector<float>());
}

// The bf16 with these bits.
template <unsigned N>
GEMM_INLINE Narrow<N> all(uint16_t bits) {
  return aie::vector_cast<bfloat16>(aie::broadcast<uint16_t, N>(bits));
}

// Each value as the difference of two bf16. A NaN that narrows to an infinity thus stays a NaN.
template <unsigned N>
struct Split {
  Narrow<N> high, excess;

  GEMM_INLINE explicit Split(Floats<N> values)
      : high(values.template to_vector<bfloat16>()),
        excess(aie::sub(Floats<N>(high), values).template to_vector<bfloat16>()) {}

  GEMM_INLINE Split(Narrow<N> high, Narrow<N> excess) : high(high), excess(excess) {}

  GEMM_INLINE explicit Split(const uint8_t *from)
      : high(load_narrow<N>(from)), excess(load_narrow<N>(from + sizeof(high))) {}

  GEMM_INLINE void store(uint8_t *to) const {
    aie::store_v(reinterpret_cast<bfloat16 *>(to), high);
    aie::store_v(reinterpret_cast<bfloat16 *>(to) + N, excess);
  }

  GEMM_INLINE Floats<N> times(Narrow<N> factor, Floats<N> plus) const {
    return aie::msc(aie::mac(plus, high, factor), excess, factor);
  }

  GEMM_INLINE Floats<N> times(const Split &factor, Floats<N> plus) const {
    return times(factor.high, aie::msc(plus, high, factor.excess));
  }
};

}  // namespace gemm::halves
