// Turns a weight's 4- or 8-bit codes into slivers. See designs/gemm/products/expansion.py for the layout.
#pragma once

#include "gemm/core.h"

namespace gemm {

// The values of K that share a scale, and the bytes of a panel's scales for them.
constexpr int kGroupDepth = 32, kGroupBytes = kSide * sizeof(bfloat16);
constexpr int kSliverDepth = kSliverRowBytes / kInputBytes, kHalfBlock = kBlock / 2;
constexpr int kScaleParts = kInput == Input::f32 ? 3 : kInput == Input::f16 ? 2 : 1;

// Each trip that overlaps is a copy of the loop, and npu1's is the longer.
constexpr int kStages = __AIE_ARCH__ == 20 ? 2 : 3;

inline auto eight_halves(const uint8_t *from) {
  return aie::load_v<kSide>(reinterpret_cast<const int16_t *>(from));
}

// A trip makes a sliver, in which each column has one scale and one zero point. `depth` is how far
// along the chunk of K the codes start. Without scales it makes bf16, and for f16 it makes f32.
template <bool kScales>
GEMM_OUTLINE void expand(const Expand &command, uint8_t *__restrict to,
                         const uint8_t *__restrict memory, int depth) {
  using Element = std::conditional_t<kScales && kInput != Input::bf16, float, bfloat16>;
  // The low bits of the f32 1.5 * 2^19 count sixteenths.
  constexpr int32_t kCounter = 0x49400000;
  constexpr uint8_t kOne = 16;
  const int nibbles = command.nibbles, panels = command.panels, panel_bytes = command.panel_bytes;
  const aie::accum<acc32, kHalfBlock> counter(aie::broadcast<int32_t, kHalfBlock>(kCounter));
  const aie::accum<acc32, kHalfBlock> middle(
      aie::broadcast<int32_t, kHalfBlock>(kCounter + (nibbles ? 8 : 128) * kOne));
  const int plane_bytes = command.plane_bytes, back = command.back;
  const int to_next_entry = back + plane_bytes;
  const int to_next_scales = back + kSliverDepth * kGroupBytes / kGroupDepth;
  const uint8_t *upper = memory + command.codes;
  const uint8_t *lower = upper + (nibbles ? 0 : kSliverBlocks * kHalfBlock);
  int scales_at = command.parameters + unsigned(depth) * kGroupBytes / kGroupDepth, left = panels;

  repeat<kScales ? kStages : 4>(command.slivers, [&]() GEMM_INLINE_BODY {
    const auto plane = [&](int number) GEMM_INLINE_BODY {
      const uint8_t *group = memory + number * plane_bytes + (scales_at & -kGroupBytes);
      return eight_halves(group).template grow_replicate<kHalfBlock>();
    };
    const auto start = aie::msc(counter, plane(0), int16_t(kOne));
    aie::vector<bfloat16, kHalfBlock> scales[kScaleParts];
    if constexpr (kScales) {
      GEMM_UNROLL
      for (int part = 0; part < kScaleParts; ++part) {
        scales[part] = aie::vector_cast<bfloat16>(plane(kScaleParts - part));
      }
    }
    GEMM_UNROLL
    for (int half = 0; half < 2 * kSliverBlocks; ++half) {
      const bool is_lower = half % 2;
      const auto bytes = aie::load_v<kHalfBlock>((is_lower ? lower : upper) + half / 2 * kHalfBlock);
      // A lower half is in the high nibbles, which are in sixteenths already.
      const uint8_t mask = nibbles ? (is_lower ? 0xf0 : 0x0f) : 0xff;
      const uint8_t factor = nibbles & is_lower ? 1 : kOne;
      const auto counted = aie::mac(start, aie::bit_and(mask, bytes), factor);
      auto values = aie::sub(counted.template cast_to<accfloat>(), middle.template cast_to<accfloat>());
      if constexpr (kScales) {
        const auto steps = values.template to_vector<bfloat16>();
        values = aie::mul(steps, scales[0]);
        GEMM_UNROLL
        for (int part = 1; part < kScaleParts; ++part) values = aie::mac(values, steps, scales[part]);
      }
      aie::store_v(reinterpret_cast<Element *>(to), values.template to_vector<Element>());
      to += kHalfBlock * sizeof(Element);
    }
    const bool ends_entry = --left == 0;
    left = ends_entry ? panels : left;
    const int step = ends_entry ? to_next_entry : panel_bytes;
    upper += step, lower += step;
    scales_at += ends_entry ? to_next_scales : panel_bytes;
  });
}

GEMM_INLINE void run(const Expand &command, Core &core) {
  expand<true>(command, core.memory() + command.target, core.memory(), core.offset(command.depth));
}

}  // namespace gemm
