// The sum or the maximum of each row of f32 values, on which norms and softmax are built.
#pragma once

#include "gemm/arithmetic.h"
#include "gemm/core.h"

namespace gemm::reduce {

// Integers that compare as the floats do, with every NaN above them.
inline Words ordered(Words x) {
  const Words size = arithmetic::magnitude(x);
  return aie::select(size, aie::sub(int32_t(-1), size), arithmetic::is_negative(x));
}

// It finds both, as one loop takes less program memory than two, and the two use different slots.
GEMM_OUTLINE void rows(const Reduce &command, uint8_t *__restrict to,
                       const uint8_t *__restrict from) {
  using floats::F32;
  auto *results = reinterpret_cast<int32_t *>(to);
  const int whole = unsigned(command.values - 1) / kWords;
  const auto last = aie::mask<kWords>::from_uint32((1u << (command.values - whole * kWords)) - 1);
  const int32_t identity = command.maximum ? F32::kSign | F32::kInfinity : 0;
  repeat<1>(command.rows, [&]() GEMM_INLINE_BODY {
    Words sum = aie::select(identity, load_words(from + whole * kVectorBytes), last);
    Words greatest = ordered(sum);
    LOOP_ROLLED
    for (int i = 0; i < whole; ++i) {
      const Words x = load_words(from + i * kVectorBytes);
      sum = arithmetic::add(sum, x);
      greatest = aie::max(greatest, ordered(x));
    }
    LOOP_ROLLED
    for (int elements = kWords / 2; elements > 0; elements >>= 1) {
      sum = arithmetic::add(sum, aie::shuffle_down(sum, elements));
      greatest = aie::max(greatest, aie::shuffle_down(greatest, elements));
    }
    const int32_t key = greatest.get(0), total = sum.get(0);
    *results++ = command.maximum ? key ^ (key >> 31 & F32::kMagnitude) : total;
    from += command.pitch;
  });
}

}  // namespace gemm::reduce

namespace gemm {

GEMM_INLINE void run(const Reduce &command, Core &core) {
  reduce::rows(command, core.memory() + command.target, core.memory() + command.source);
}

}  // namespace gemm
