// Turns a weight's 4- or 8-bit codes into slivers. See designs/gemm/expansion.py for the layout.
#pragma once

#include "gemm/core.h"

namespace gemm {

// The values of K that share a scale, and the bytes of a panel's scales for them.
constexpr int kGroupDepth = 32, kGroupBytes = kSide * sizeof(bfloat16);
constexpr int kSliverDepth = kSliverRowBytes / kInputBytes;
// Each trip that overlaps is a copy of the loop, and npu1's is the longer.
constexpr int kStages = __AIE_ARCH__ == 20 ? 2 : 3;

template <unsigned N>
GEMM_INLINE void store_rounded(uint8_t *to, aie::accum<accfloat, N> values) {
  if constexpr (kInput == Input::f16) {
    aie::store_v(reinterpret_cast<int16_t *>(to), narrowed(values.template to_vector<float>()));
  } else {
    using Element = std::conditional_t<kInput == Input::f32, float, bfloat16>;
    aie::store_v(reinterpret_cast<Element *>(to), values.template to_vector<Element>());
  }
}

// A trip makes a sliver, in which each column has one scale and one zero point. `depth` is how far
// along the chunk of K the codes start.
GEMM_OUTLINE void expand(const Expand &command, uint8_t *__restrict to,
                         const uint8_t *__restrict memory, int depth) {
  constexpr int kHalf = kBlock / 2, kScaleParts = kInput == Input::f32 ? 3 : 1 + (kInput == Input::f16);
  // The low bits of this f32, which is 1.5 * 2^19, count sixteenths.
  constexpr int32_t kCounter = 0x49400000;
  constexpr uint8_t kOne = 16;
  const int nibbles = command.nibbles, panels = command.panels;
  const aie::accum<acc32, kHalf> counter(aie::broadcast<int32_t, kHalf>(kCounter));
  const aie::accum<acc32, kHalf> middle(
      aie::broadcast<int32_t, kHalf>(kCounter + (nibbles ? 8 : 128) * kOne));
  const int panel_bytes = command.panel_bytes, plane_bytes = command.plane_bytes;
  const int back = panel_bytes - panels * panel_bytes;
  const int to_next_entry = back + plane_bytes;
  const int to_next_scales = back + kSliverDepth * kGroupBytes / kGroupDepth;
  const uint8_t *upper = memory + command.codes, *lower = upper + (nibbles ? 0 : kSliverBlocks * kHalf);
  int scales_at = command.parameters + unsigned(depth) * kGroupBytes / kGroupDepth, left = panels;

  repeat<kStages>(panels * command.slivers, [&]() GEMM_INLINE_BODY {
    const auto plane = [&](int number) GEMM_INLINE_BODY {
      const uint8_t *group = memory + number * plane_bytes + (scales_at & -kGroupBytes);
      return aie::load_v<kSide>(reinterpret_cast<const int16_t *>(group)).grow_replicate<kHalf>();
    };
    const auto start = aie::msc(counter, plane(0), int16_t(kOne));
    aie::vector<bfloat16, kHalf> scales[kScaleParts];
    GEMM_UNROLL
    for (int part = 0; part < kScaleParts; ++part) {
      scales[part] = aie::vector_cast<bfloat16>(plane(kScaleParts - part));
    }
    const auto make = [&](unsigned half) GEMM_INLINE_BODY {
      const bool is_lower = half % 2;
      const auto bytes = aie::load_v<kHalf>((is_lower ? lower : upper) + half / 2 * kHalf);
      // A lower half is in the high nibbles, which are in sixteenths already.
      const uint8_t mask = nibbles ? (is_lower ? 0xf0 : 0x0f) : 0xff;
      const uint8_t factor = nibbles & is_lower ? 1 : kOne;
      const auto counted = aie::mac(start, aie::bit_and(mask, bytes), factor);
      const auto steps = aie::sub(counted.cast_to<accfloat>(), middle.cast_to<accfloat>())
                             .to_vector<bfloat16>();
      auto weights = aie::mul(steps, scales[0]);
      GEMM_UNROLL
      for (int part = 1; part < kScaleParts; ++part) {
        weights = aie::mac(weights, steps, scales[part]);
      }
      store_rounded(to + half * kHalf * kInputBytes, weights);
    };
    if constexpr (kInput == Input::f16) {
      // Rounding to f16 takes too much code for more than one copy, which a constant count invites.
      int half = 0;
      repeat<1>(unsigned(panel_bytes << nibbles) / kHalf, [&]() GEMM_INLINE_BODY { make(half++); });
    } else {
      GEMM_UNROLL
      for (int half = 0; half < 2 * kSliverBlocks; ++half) make(half);
    }
    to += kSliverBytes;
    const bool ends_entry = --left == 0;
    left = ends_entry ? panels : left;
    const int step = ends_entry ? to_next_entry : panel_bytes;
    upper += step, lower += step;
    scales_at += ends_entry ? to_next_scales : panel_bytes;
  });
}

GEMM_INLINE void run(const Expand &command, Core &core) {
  expand(command, core.memory() + command.target, core.memory(), core.offset(command.depth));
}

}  // namespace gemm
