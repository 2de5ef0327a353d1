// One tap of a window that keeps channels apart: depthwise convolution, pooling and padding.
#pragma once

#include "gemm/core.h"

namespace gemm::taps {

// A tap has four pixels or more. Each trip that overlaps is a copy of the loop, which the 16-bit
// programs have little room for.
constexpr int kLeastSums = 4, kLeastMaxima = kInputBytes == 2 ? 1 : 4;
// Thirty-two elements, but for f32, of which that is more than a vector.
constexpr int kBytes = kInput == Input::i8 ? 32 : kVectorBytes;
constexpr int kElements = kBytes / kInputBytes;
constexpr bool kMultiplies = kInput == Input::i8 || kInput == Input::bf16;

using Format = std::conditional_t<kInput == Input::f32, floats::F32,
                                  std::conditional_t<kInput == Input::f16, floats::F16, floats::BF16>>;
using Bits = std::conditional_t<kInput == Input::i8, int8_t, Format::Bits>;

template <typename Element>
inline aie::vector<Element, kElements> load(const uint8_t *from) {
  return aie::load_v<kElements>(reinterpret_cast<const Element *>(from));
}

template <typename Element>
inline void store(uint8_t *to, aie::vector<Element, kElements> value) {
  aie::store_v(reinterpret_cast<Element *>(to), value);
}

template <int kTrips>
using Least = std::integral_constant<int, kTrips>;

// NaN if either is.
template <typename Vector>
inline Vector larger(Vector a, Vector b) {
  using namespace floats;
  if constexpr (kInput == Input::i8) {
    return aie::max(a, b);
  } else {
    const auto sizes = aie::max(magnitude<Format>(a), magnitude<Format>(b));
    const auto number = aie::select(a, b, aie::lt(ordered<Format>(a), ordered<Format>(b)));
    return aie::select(number, Format::kNan, aie::gt(sizes, Format::kInfinity));
  }
}

// Of one vector of channels. `before` and `after` are the same memory: see `repeat`.
GEMM_OUTLINE void run(const Tap &command, uint8_t *__restrict after,
                      const uint8_t *__restrict before, const uint8_t *__restrict source,
                      const uint8_t *__restrict weights, const uint16_t *__restrict table) {
  const int pitch = command.pitch;
  const auto each_pixel = [&](auto least, auto function) GEMM_INLINE_BODY {
    repeat<decltype(least)::value>(command.pixels, [&]() GEMM_INLINE_BODY {
      store(after, function(source + *table++));
      after += pitch;
      before += pitch;
    });
  };
  // The addition wraps, and so undoes itself.
  const auto flipped = [flip = int8_t(command.flip)](auto value) GEMM_INLINE_BODY {
    if constexpr (kInput == Input::i8) return aie::add(value, flip);
    else return value;
  };
  if (!kMultiplies || command.combine != Combine::kMultiplyAdd) {
    // One loop serves both, as program memory is scarce.
    const uint32_t replaces = command.combine == Combine::kReplace ? ~0u >> (32 - kElements) : 0;
    const auto replaced = aie::mask<kElements>::from_uint32(replaces);
    each_pixel(Least<kLeastMaxima>(), [&](const uint8_t *from) GEMM_INLINE_BODY {
      const auto x = load<Bits>(from);
      return aie::select(flipped(larger(flipped(load<Bits>(before)), flipped(x))), x, replaced);
    });
  } else if constexpr (kMultiplies) {
    constexpr bool kIntegers = kInput == Input::i8;
    using Factor = std::conditional_t<kIntegers, int8_t, bfloat16>;
    using Sum = std::conditional_t<kIntegers, int32_t, float>;
    using Sums = aie::accum<std::conditional_t<kIntegers, acc32, accfloat>, kElements>;
    const auto weight = load<Factor>(weights);
    each_pixel(Least<kLeastSums>(), [&](const uint8_t *x) GEMM_INLINE_BODY {
      const Sums sums(load<Sum>(before));
      return aie::mac(sums, flipped(load<Factor>(x)), weight).template to_vector<Sum>();
    });
  }
}

GEMM_INLINE void spread(const Spread &command, uint8_t *__restrict to,
                         const uint8_t *__restrict from) {
  constexpr int kWords = 8;
  const auto *words = reinterpret_cast<const uint32_t *>(from);
  auto *row = reinterpret_cast<uint32_t *>(to);
  repeat<1>(command.rows, [&] {
    const auto value = aie::broadcast<uint32_t, kWords>((*words++ & command.mask) * command.copies);
    repeat<1>(command.row_bytes >> 5, [&] {
      aie::store_v(row, value);
      row += kWords;
    });
  });
}

}  // namespace gemm::taps

namespace gemm {

GEMM_INLINE void run(const Tap &command, Core &core) {
  uint8_t *target = core.memory() + command.target;
  const uint8_t *source = core.at(command.source), *weights = core.at(command.weights);
  LOOP_ROLLED
  for (int done = 0; done < command.row_bytes; done += taps::kBytes) {
    taps::run(command, target, target, source + done, weights + done, core.table(command.table));
    target += command.step;
  }
}

GEMM_INLINE void run(const Spread &command, Core &core) {
  taps::spread(command, core.memory() + command.target, core.memory() + command.source);
}

}  // namespace gemm
