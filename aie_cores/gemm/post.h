// Runs the epilogue: short lists of instructions, each of them one pass over some sums.
#pragma once

#include "gemm/activations.h"
#include "gemm/arithmetic.h"
#include "gemm/blocks.h"
#include "gemm/job.h"

namespace gemm::post {

constexpr int kMaxCount = GEMM_SQUARE ? 512 : kSide * kMaxColumns;

struct alignas(kVectorBytes) Scratch {
  int32_t temporary[kMaxCount];
  int32_t operand[kMaxCount];
  int32_t constant[kLanes];
};

// Over at least one block.
struct Pass {
  int32_t *target;
  const int32_t *left, *right;
  int left_step, right_step;
  int count;

  template <bool kOverlaps = true, typename Function>
  GEMM_INLINE void of(Function function) {
    repeat_at_least<kOverlaps ? if_room(kBlock / kLanes, 1) : 1>(steps_in<kLanes>(count), [&] {
      store_words(target, function(load_words(left), load_words(right)));
      target += kLanes;
      left += left_step;
      right += right_step;
    });
  }
};

// Rounded to nearest even, and bounded well outside int8. NaN gives 0.
inline Words to_integer(Words x) {
  using namespace arithmetic;
  constexpr int32_t kBound = (kBias + 10) << kFractionBits;
  const Words bounded = aie::bit_or(aie::min(magnitude(x), kBound), sign(x));
  const Words rounded = aie::sub(add(bounded, counter(0)), counter(0));
  return aie::select(rounded, int32_t(0), floats::is_nan<F32>(x));
}

#ifdef GEMM_HARD
// Inlined into a loop, its many constants would be made beforehand and spilled to the stack.
GEMM_SHARED void activate(int32_t *target, const int32_t *source) {
  const Words x = load_words(source);
  store_words(target, aie::select(activations::GEMM_HARD(x), x, floats::is_nan<floats::F32>(x)));
}
#endif

GEMM_SHARED void execute(const Instruction &instruction, int32_t *__restrict target,
                         const int32_t *__restrict left, const int32_t *__restrict right,
                         int count) {
  using namespace arithmetic;
  const Op op = instruction.op;
  Pass pass{target,
            left,
            right,
            instruction.left == kConstant ? 0 : kLanes,
            instruction.right == kConstant ? 0 : kLanes,
            count};
  // Operations share loops in pairs, which saves program memory.
  switch (op) {
    case Op::add:
    case Op::sub: {
      // Adding the sign bit to a float's bits negates it.
      const int32_t negation = op == Op::sub ? F32::kSign : 0;
      return pass.of([=](Words x, Words y) { return add(x, aie::add(y, negation)); });
    }
    case Op::mul:
    case Op::prelu: {
      // A product keeps no x, and prelu those from just above 0 to infinity.
      const int32_t greatest_kept = op == Op::prelu ? F32::kInfinity : 0;
      // Overlapping these long trips takes more room than npu1's flexible kernel has.
      return pass.of<GEMM_SQUARE || __AIE_ARCH__ != 20>([=](Words x, Words y) {
        return aie::select(multiply(x, y), x, aie::gt(x, int32_t(0)) & aie::le(x, greatest_kept));
      });
    }
    case Op::max:
    case Op::min:
      return pass.of([=](Words x, Words y) { return extreme(x, y, op == Op::max); });
    case Op::relu:
    case Op::abs: {
      const int32_t kept_bits = op == Op::abs ? ~F32::kSign : 0;
      return pass.of([=](Words x, Words) {
        return aie::select(x, aie::bit_and(kept_bits, x), is_negative(x));
      });
    }
    case Op::hard:
#ifdef GEMM_HARD
      for (int step = 0; step < steps_in<kLanes>(count); ++step) {
        activate(target + step * kLanes, left + step * pass.left_step);
      }
#endif
      return;
    case Op::add_integers:
      if constexpr (kInput == Input::i8) pass.of([](Words x, Words y) { return aie::add(x, y); });
      return;
    case Op::from_integer:
      if constexpr (kInput == Input::i8) pass.of([](Words x, Words) { return from_integer(x); });
      return;
    case Op::to_integer:
      if constexpr (kInput == Input::i8) pass.of([](Words x, Words) { return to_integer(x); });
      return;
  }
}

// A stage that has an operand finds it in the scratch, and leaves it as it was.
GEMM_SHARED void run(const Job &job, int stage, int32_t *sums, int count, Scratch &scratch) {
  const Instruction *first = job.instructions + job.stage_starts[stage];
  const Instruction *end = job.instructions + job.stage_starts[stage + 1];
  for (; count > 0 && first < end; count -= kMaxCount, sums += kMaxCount) {
    int32_t *const registers[kRegisters] = {sums, scratch.temporary, scratch.constant,
                                            scratch.operand};
    for (const Instruction *next = first; next < end; ++next) {
      store_words(scratch.constant, arithmetic::all(next->constant));
      execute(*next, registers[next->target], registers[next->left], registers[next->right],
              lesser(count, kMaxCount));
    }
  }
}

GEMM_INLINE void widen_block(const uint8_t *__restrict from, int32_t *__restrict to) {
  GEMM_KEEP_LOOP
  for (int i = 0; i < kBlock; i += 2 * kLanes) {
    const auto narrow = aie::load_v<2 * kLanes>(reinterpret_cast<const int16_t *>(from) + i);
    aie::store_v(reinterpret_cast<float *>(to) + i, widened(narrow));
  }
}

// Eight rows of an operand, which is f32 or of the inputs' type, as `panels` blocks of f32.
inline void load_operand(const uint8_t *from, int pitch, int panels, int element_bytes,
                         Scratch &scratch) {
  const blocks::EvenRows rows{from, pitch, kSliceBytes};
  if (kInputBytes != 2 || element_bytes == 4) {
    blocks::gather<4, false>(rows, panels, reinterpret_cast<uint8_t *>(scratch.operand),
                             blocks::kUnitBytes, blocks::kUnitBytes);
    return;
  }
  auto *narrow = reinterpret_cast<uint8_t *>(scratch.temporary);
  blocks::gather<2, false>(rows, panels >> 1, narrow, 2 * kBlock, blocks::kUnitBytes);
  GEMM_KEEP_LOOP
  for (int i = 0; i < panels * kBlock; i += kBlock)
    widen_block(narrow + 2 * i, scratch.operand + i);
}

}  // namespace gemm::post
