// The taps of a window that keeps channels apart: depthwise convolution, pooling and padding.
#pragma once

#include "gemm/core.h"

namespace gemm::taps {

// So many pixels keep their running results in registers, while the taps go by.
constexpr int kPixels = 4;
// A sum has so many taps or more. Only that promise lets the trips of its loop overlap.
constexpr int kLeastTaps = 3;
// Thirty-two elements, but for f32, of which that is more than a vector.
constexpr int kBytes = kInput == Input::i8 ? 32 : kVectorBytes;
constexpr int kElements = kBytes / kInputBytes;
constexpr bool kIntegers = kInput == Input::i8;
// A second loop is twice as quick on aligned pixels. npu2's programs for floats have no room for it.
constexpr bool kHasAlignedSums = kIntegers || __AIE_ARCH__ == 20;

using Format = std::conditional_t<kInput == Input::f32, floats::F32,
                                  std::conditional_t<kInput == Input::f16, floats::F16, floats::BF16>>;
using Bits = std::conditional_t<kIntegers, int8_t, Format::Bits>;
using Vector = aie::vector<Bits, kElements>;

// Pixels lie as the stream had them, so they may start on any word.
template <bool kAligned>
inline Vector load(const uint8_t *from) {
  if constexpr (kAligned) return aie::load_v<kElements>(reinterpret_cast<const Bits *>(from));
  else return aie::load_unaligned_v<kElements>(reinterpret_cast<const Bits *>(from), 4 / kInputBytes);
}

// One vector of channels, of a group of pixels.
struct Group {
  const uint8_t *from[kPixels], *weight;
  const uint16_t *tap;
  uint8_t *to;
  int taps, pitch, weight_pitch;

  // `add` takes each tap of each pixel, and `finish` gives the vector to store.
  template <int kLeast, bool kAligned, typename Result, typename Add, typename Finish>
  GEMM_INLINE void combine(Result first, Add add, Finish finish) {
    Result results[kPixels];
    GEMM_UNROLL
    for (Result &each : results) each = first;
    // Each trip loads the next one's offset, so that its own loads need not wait.
    int offset = 0;
    repeat<kLeast>(taps, [&]() GEMM_INLINE_BODY {
      GEMM_UNROLL
      for (int i = 0; i < kPixels; ++i) results[i] = add(results[i], load<kAligned>(from[i] + offset));
      offset = *tap++;
      weight += weight_pitch;
    });
    GEMM_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      const auto result = finish(results[i]);
      aie::store_v(reinterpret_cast<typename decltype(result)::value_type *>(to), result);
      to += pitch;
    }
  }

  template <bool kAligned>
  GEMM_INLINE void sum(Bits flip) {
    using Factor = std::conditional_t<kIntegers, int8_t, bfloat16>;
    using Sum = std::conditional_t<kIntegers, int32_t, float>;
    using Tag = std::conditional_t<kIntegers, acc32, accfloat>;
    const auto add = [&](auto sum, Vector x) GEMM_INLINE_BODY {
      if constexpr (kIntegers) x = aie::add(x, flip);
      const auto factor = aie::load_v<kElements>(reinterpret_cast<const Factor *>(weight));
      return aie::mac(sum, aie::vector_cast<Factor>(x), factor);
    };
    const auto finish = [](auto sum) GEMM_INLINE_BODY { return sum.template to_vector<Sum>(); };
    combine<kLeastTaps, kAligned>(aie::zeros<Tag, kElements>(), add, finish);
  }

  // It is taken of integer keys. The subtraction wraps, which turns uint8 into int8, and puts every
  // NaN above infinity. No bit is lost, so the maximum of one tap is a copy.
  GEMM_INLINE void maximum(Bits flip) {
    const Bits turn = kIntegers ? flip : Bits(Format::kMagnitude - Format::kInfinity);
    const auto ordered = [](auto x) GEMM_INLINE_BODY {
      if constexpr (kIntegers) return x;
      else return floats::ordered<Format>(x);
    };
    combine<1, false>(
        aie::broadcast<Bits, kElements>(Bits(1u << (8 * kInputBytes - 1))),
        [=](Vector most, Vector x) GEMM_INLINE_BODY { return aie::max(most, aie::sub(ordered(x), turn)); },
        [=](Vector most) GEMM_INLINE_BODY { return ordered(aie::add(most, turn)); });
  }
};

// It is a template so that a program compiles only the sum of its own type.
template <typename Command>
GEMM_OUTLINE void run(const Command &command, Core &core) {
  constexpr bool kMultiplies = kIntegers || kInput == Input::bf16;
  const bool sums = kMultiplies && command.combine == Combine::kMultiplyAdd;
  const uint8_t *from = core.at(command.source), *weights = core.memory() + command.weights;
  const uint16_t *table = core.table(core.offset(command.pixels)), *taps = core.table(command.taps);
  const int count = command.tap_count, pitch = command.pitch, weight_pitch = command.weight_pitch;
  const Bits flip = command.flip;
  const bool is_aligned = command.aligned;
  uint8_t *target = core.memory() + command.target;
  repeat<1>(command.vectors, [&]() GEMM_INLINE_BODY {
    const uint16_t *pixel = table;
    uint8_t *to = target;
    repeat<1>(command.groups, [&]() GEMM_INLINE_BODY {
      Group group{{}, weights, taps, to, count, pitch, weight_pitch};
      GEMM_UNROLL
      for (auto &each : group.from) each = from + *pixel++;
      if (!sums) {
        group.maximum(flip);
      } else if constexpr (kMultiplies) {
        if (kHasAlignedSums && is_aligned) group.template sum<kHasAlignedSums>(flip);
        else group.template sum<false>(flip);
      }
      to = group.to;
    });
    from -= kBytes, weights -= kBytes, target -= command.step;
  });
}

GEMM_INLINE void spread(const Spread &command, uint8_t *__restrict to,
                         const uint8_t *__restrict from) {
  constexpr int kHalf = kWords / 2;
  const auto *words = reinterpret_cast<const uint32_t *>(from);
  auto *row = reinterpret_cast<uint32_t *>(to);
  repeat<1>(command.rows, [&] {
    const auto value = aie::broadcast<uint32_t, kHalf>((*words++ & command.mask) * command.copies);
    repeat<1>(command.row_bytes >> 5, [&] {
      aie::store_v(row, value);
      row += kHalf;
    });
  });
}

}  // namespace gemm::taps

namespace gemm {

GEMM_INLINE void run(const Taps &command, Core &core) { taps::run(command, core); }

GEMM_INLINE void run(const Spread &command, Core &core) {
  taps::spread(command, core.memory() + command.target, core.memory() + command.source);
}

}  // namespace gemm
