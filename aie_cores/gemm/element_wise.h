// The element-wise commands, of which designs/gemm/epilogue/stages.py builds every post-op.
#pragma once

#include "gemm/arithmetic.h"
#include "gemm/core.h"
#include "gemm/gate.h"
#include "gemm/narrowing.h"

namespace gemm::element_wise {

// Programs that are short of room give commands that their models seldom run one loop to share.
constexpr bool kIsFull = GEMM_IS_CROWDED;
// The fullest, which multiplies few rows, does so for addition and the integer commands too.
constexpr bool kSharesSums = kIsFull && GEMM_MULTIPLIES_ROWS;
// npu1 overlaps few trips of those for whose work a table or the gate mostly stands in.
constexpr bool kIsTight =
    __AIE_ARCH__ == 20 && (kInput == Input::i8 || GEMM_HAS_GATE) && GEMM_IS_VISION;

// One loop over the arguments.
struct Arguments {
  uint8_t *target;
  const uint8_t *a;
  Periodic b;
  uint8_t *c;
  int a_step, c_step, vectors;

  // Each trip that overlaps is a copy of the loop, so long bodies promise few.
  template <int kLeast, typename Function>
  GEMM_INLINE void map(Function function) {
    repeat<kLeast>(vectors, [&]() GEMM_INLINE_BODY {
      store_words(target, function(load_words(a), b.next(), load_words(c)));
      target += kVectorBytes;
      a += a_step;
      c += c_step;
    });
  }

  // Each trip finishes the product that the one before began, which overlaps them in one copy of
  // the code. The first has none, and overwrites the constant `c`. The last reads past the end.
  GEMM_INLINE void multiply() {
    arithmetic::Product begun;
    uint8_t *place = c;
    repeat<1>(vectors + 1, [&]() GEMM_INLINE_BODY {
      store_words(place, arithmetic::bounded(begun));
      begun = arithmetic::product_of(load_words(a), b.next());
      place = target;
      target += kVectorBytes;
      a += a_step;
    });
  }

  // The function that `chosen` counts to. A shared loop works them all out, and keeps one.
  template <bool kShared, int kLeast, int kLeastOfRest = kLeast, typename First, typename... Rest>
  GEMM_INLINE void map_one_of(int chosen, First first, Rest... rest) {
    if constexpr (sizeof...(rest) == 0) {
      map<kLeast>(first);
    } else if constexpr (kShared) {
      map<kLeast>([=](Words a, Words b, Words c) GEMM_INLINE_BODY {
        Words kept = first(a, b, c);
        int number = 0;
        ((kept = aie::select(kept, rest(a, b, c), aie::mask<kWords>(chosen == ++number))), ...);
        return kept;
      });
    } else {
      chosen == 0 ? map<kLeast>(first) : map_one_of<false, kLeastOfRest>(chosen - 1, rest...);
    }
  }
};

GEMM_OUTLINE void run(Op op, const ElementWise &command, uint8_t *__restrict target,
                      const uint8_t *__restrict first, const uint8_t *__restrict second,
                      uint8_t *__restrict third) {
  using namespace arithmetic;
  const int shift = command.shift;
  const int a_step = command.constants & 1 ? 0 : kVectorBytes;
  const int c_step = command.constants & 4 ? 0 : kVectorBytes;
  Arguments each{target, first, {second, command.period}, third, a_step, c_step, command.vectors};
  const Words flip = all(op == Op::kSub ? F32::kSign : 0);
  const auto sum = [=](Words a, Words b, Words) { return add(a, aie::add(b, flip)); };
  const auto lowered_sum = [=](Words a, Words b, Words c) { return lowered(sum(a, b, c), shift); };
  // A shared loop also multiplies for the others, whose `shift` is no number of places.
  const int places = kSharesSums && op != Op::kIntegerMultiplyAdd ? 0 : shift;
  const auto product = [=](Words a, Words b, Words c) { return aie::add(times(a, b, places), c); };
  const auto difference = [](Words a, Words b, Words) { return aie::sub(a, b); };
  const auto masked = [](Words a, Words b, Words c) { return aie::bit_or(aie::bit_and(a, b), c); };
  const auto chosen = [=](Words a, Words b, Words c) {
    return aie::select(c, b, aie::lt(a, int32_t(shift)));
  };
  const auto extremum = [=](Words a, Words b, Words) { return extreme(a, b, op == Op::kMax); };
  const auto fixed = [=](Words a, Words, Words) { return to_fixed(a, shift); };
  const auto floating = [=](Words a, Words b, Words) { return assemble(a, b, shift); };
  const auto since = [=](Op start) { return int(op) - int(start); };

  if (kSharesSums && op <= Op::kSelect) {
    each.map_one_of<true, 1>(since(Op::kSub), lowered_sum, product, difference, masked, chosen);
  } else if (op <= Op::kSub && (kIsFull || (GEMM_HAS_GATE && shift))) {
    each.map<kIsFull ? 2 : 1>(lowered_sum);
  } else if (op <= Op::kSub) {
    each.map<7>(sum);
  } else if (op <= Op::kSelect) {
    each.map_one_of<false, kIsFull ? 3 : 4, kIsFull || kIsTight ? 2 : 4>(
        since(Op::kIntegerMultiplyAdd), product, difference, masked, chosen);
  } else if (op == Op::kMul) {
    each.multiply();
  } else if (kInput == Input::i8 && op == Op::kFromInteger) {
    each.map<3>([](Words a, Words, Words) { return from_fixed(a, 0); });
  } else if constexpr (kIsFull) {
    each.map_one_of<true, 1>(since(Op::kMin), extremum, fixed, floating);
  } else {
    each.map_one_of<false, 2, kIsTight ? 1 : 2>(greater(since(Op::kMin), 0), extremum, fixed,
                                                floating);
  }
}

// Kahan's step: moves the sums `a` into the totals, but for what that rounds off, which stays.
GEMM_OUTLINE void accumulate(const ElementWise &command, uint8_t *__restrict new_totals,
                             const uint8_t *__restrict totals, uint8_t *__restrict new_sums,
                             const uint8_t *__restrict sums) {
  using namespace arithmetic;
  repeat<kIfSeldomRun<4>>(command.vectors, [&] {
    const Words total = load_words(totals), sum = load_words(sums), rounded = add(total, sum);
    const auto is_finite = aie::lt(magnitude(rounded), F32::kInfinity);
    store_words(new_totals, rounded);
    store_words(new_sums, aie::select(int32_t(0), sub(sum, sub(rounded, total)), is_finite));
    new_totals += kVectorBytes, totals += kVectorBytes;
    new_sums += kVectorBytes, sums += kVectorBytes;
  });
}

}  // namespace gemm::element_wise

namespace gemm {

GEMM_INLINE uint8_t *argument(const ElementWise &command, Core &core, int place, int field) {
  const bool is_constant = command.constants >> place & 1;
  uint8_t *vectors = core.at(is_constant ? 0 : field);
  return is_constant ? core.constants[place] : vectors;
}

GEMM_INLINE void run(const RequantiseBlocks &command, Core &core) {
  uint8_t *memory = core.memory();
  element_wise::requantise_blocks(command, memory + command.target, memory + command.source,
                                  memory + command.factors, memory + command.offsets);
}

GEMM_INLINE void run(Op op, const ElementWise &command, Core &core) {
  using namespace element_wise;
  uint8_t *target = core.at(command.target), *a = argument(command, core, 0, command.a);
  uint8_t *b = argument(command, core, 1, command.b), *c = argument(command, core, 2, command.c);
  // The stores come last, as any load after one would wait for it.
  const int fields[] = {command.a, command.b, command.c};
  GEMM_UNROLL
  for (int i = 0; i < 3; ++i) store_words(core.constants[i], arithmetic::all(fields[i]));
  if (op < Op::kAccumulate) return element_wise::run(op, command, target, a, b, c);
  if constexpr (kInput != Input::f32) {
    if (op == Op::kWiden) return widen(command, target, a);
  }
  const uint8_t *parameters = core.memory() + command.shift;
  if constexpr (GEMM_HAS_GATE) {
    if (op == Op::kGate) return gate::run(command, {parameters}, target, a, b);
  }
  if constexpr (kInput == Input::i8) {
    if (op == Op::kRequantise) return requantise(command, parameters, target, a, b, c);
    if (op == Op::kRescale) return rescale(command, parameters, target, a, c);
    look_up(command, parameters, target, a);
  } else {
    if constexpr (kInput != Input::f32) {
      if (op == Op::kNarrow) return narrow(command, target, a, b, c);
    }
    accumulate(command, target, target, a, a);
  }
}

}  // namespace gemm
