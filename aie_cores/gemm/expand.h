// Turns a weight's 4- or 8-bit codes into slivers. See designs/gemm/expansion.py for the layout.
#pragma once

#include "gemm/core.h"

namespace gemm {

// The values of K that share a scale, and the bytes of a panel's scales for them.
constexpr int kGroupDepth = 32, kGroupBytes = kSide * sizeof(bfloat16);

// npu1 has less program memory to spare, and a longer trip.
constexpr int kLeastPanels = __AIE_ARCH__ == 20 ? 4 : 8;

// A trip makes half a block, in which each column has one scale and one zero point.
GEMM_OUTLINE void expand(const Expand &command, uint8_t *__restrict to,
                         const uint8_t *__restrict codes, const uint8_t *__restrict parameters) {
  constexpr int kHalf = kBlock / 2;
  using Element = std::conditional_t<kInput == Input::f32, float, bfloat16>;
  // The low bits of this f32, which is 1.5 * 2^19, count sixteenths.
  constexpr int32_t kCounter = 0x49400000;
  constexpr int kOne = 16;
  const aie::accum<acc32, kHalf> counter(aie::broadcast<int32_t, kHalf>(kCounter));
  const aie::accum<acc32, kHalf> middle(
      aie::broadcast<int32_t, kHalf>(kCounter + (command.nibbles ? 8 : 128) * kOne));
  const int panel_bytes = command.panel_bytes, plane_bytes = command.plane_bytes;

  LOOP_ROLLED
  for (int half = 0; half < 2 * kSliverBlocks; ++half) {
    // A high nibble is in sixteenths already.
    const bool is_high = half & command.nibbles;
    const uint8_t mask = is_high ? 0xf0 : command.nibbles ? 0x0f : 0xff;
    const uint8_t factor = is_high ? 1 : kOne;
    const uint8_t *from = codes + (half >> command.nibbles) * kHalf, *columns = parameters;
    uint8_t *target = to + half * kHalf * kInputBytes;
    const auto plane = [&](int number) GEMM_INLINE_BODY {
      const auto *first = reinterpret_cast<const int16_t *>(columns + number * plane_bytes);
      return aie::load_v<kSide>(first).grow_replicate<kHalf>();
    };
    repeat<kLeastPanels>(command.panels, [&]() GEMM_INLINE_BODY {
      auto counted = aie::mac(counter, aie::bit_and(mask, aie::load_v<kHalf>(from)), factor);
      counted = aie::msc(counted, plane(0), int16_t(kOne));
      const auto steps = aie::sub(counted.cast_to<accfloat>(), middle.cast_to<accfloat>())
                             .to_vector<bfloat16>();
      const auto scale = [&](int part) { return aie::vector_cast<bfloat16>(plane(1 + part)); };
      constexpr int kScaleParts = kInput == Input::f32 ? 3 : 1;
      auto weights = aie::mul(steps, scale(kScaleParts - 1));
      GEMM_UNROLL
      for (int part = kScaleParts - 2; part >= 0; --part) {
        weights = aie::mac(weights, steps, scale(part));
      }
      aie::store_v(reinterpret_cast<Element *>(target), weights.to_vector<Element>());
      from += panel_bytes;
      columns += panel_bytes;
      target += kSliverBytes;
    });
  }
}

GEMM_INLINE void run(const Expand &command, Core &core) {
  uint8_t *memory = core.memory();
  const int group = unsigned(core.offset(command.depth)) / kGroupDepth;
  expand(command, memory + command.target, memory + command.codes,
         memory + command.parameters + group * kGroupBytes);
}

}  // namespace gemm
