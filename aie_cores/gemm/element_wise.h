// The element-wise commands, of which designs/gemm/epilogue.py builds every post-op.
#pragma once

#include "gemm/arithmetic.h"
#include "gemm/core.h"

namespace gemm::element_wise {

// Every command has at least this many vectors.
constexpr int kLeastVectors = 8;

// One loop over the arguments. `b` starts again after each `period` bytes.
struct Arguments {
  uint8_t *target;
  const uint8_t *a, *b, *c;
  int a_step, c_step, period, vectors;

  // Each trip that overlaps is a copy of the loop, so long bodies promise few.
  template <int kLeast = kLeastVectors, typename Function>
  GEMM_INLINE void map(Function function) {
    int within = 0;
    repeat<kLeast>(vectors, [&]() GEMM_INLINE_BODY {
      store_words(target, function(load_words(a), load_words(b + within), load_words(c)));
      target += kVectorBytes;
      a += a_step;
      c += c_step;
      within = within + kVectorBytes == period ? 0 : within + kVectorBytes;
    });
  }
};

GEMM_OUTLINE void run(Op op, const ElementWise &command, uint8_t *__restrict target,
                      const uint8_t *__restrict first, const uint8_t *__restrict second,
                      const uint8_t *__restrict third) {
  using namespace arithmetic;
  const int shift = command.shift;
  const int a_step = command.constants & 1 ? 0 : kVectorBytes;
  const int c_step = command.constants & 4 ? 0 : kVectorBytes;
  Arguments each{target, first, second, third, a_step, c_step, command.period, command.vectors};
  switch (op) {
    case Op::kAdd:
      return each.map([](Words a, Words b, Words) { return add(a, b); });
    case Op::kSub:
      return each.map([](Words a, Words b, Words) { return sub(a, b); });
    case Op::kMul:
      return each.map<2>([](Words a, Words b, Words) { return multiply(a, b); });
    case Op::kMax:
    case Op::kMin:
      return each.map<2>([=](Words a, Words b, Words) { return extreme(a, b, op == Op::kMax); });
    case Op::kIntegerMultiplyAdd:
      return each.map<4>([=](Words a, Words b, Words c) { return aie::add(times(a, b, shift), c); });
    case Op::kIntegerSub:
      return each.map<4>([](Words a, Words b, Words) { return aie::sub(a, b); });
    case Op::kIntegerMin:
      return each.map<4>([](Words a, Words b, Words) { return aie::min(a, b); });
    case Op::kAndOr:
      return each.map<4>([](Words a, Words b, Words c) { return aie::bit_or(aie::bit_and(a, b), c); });
    case Op::kSelect:
      return each.map<4>(
          [=](Words a, Words b, Words c) { return aie::select(c, b, aie::lt(a, int32_t(shift))); });
    case Op::kToFixed:
      return each.map<2>([=](Words a, Words, Words) { return to_fixed(a, shift); });
    case Op::kLdexp:
      return each.map<2>([](Words a, Words b, Words) { return assemble(a, b); });
    case Op::kIntegerClamp:
      if constexpr (kInput == Input::i8) {
        each.map<4>([](Words a, Words b, Words c) { return aie::min(aie::max(a, b), c); });
      }
      return;
    case Op::kFromInteger:
      if constexpr (kInput == Input::i8) {
        each.map<3>([](Words a, Words, Words) { return from_integer(a); });
      }
      return;
    case Op::kToInteger:
      if constexpr (kInput == Input::i8) {
        each.map<3>([](Words a, Words, Words) { return to_integer(a); });
      }
      return;
    default:
      return;
  }
}

// Kahan's step: moves the sums `a` into the totals, but for what that rounds off, which stays.
GEMM_OUTLINE void accumulate(const ElementWise &command, uint8_t *__restrict new_totals,
                             const uint8_t *__restrict totals, uint8_t *__restrict new_sums,
                             const uint8_t *__restrict sums) {
  using namespace arithmetic;
  repeat<4>(command.vectors, [&] {
    const Words total = load_words(totals), sum = load_words(sums), rounded = add(total, sum);
    const auto is_finite = aie::lt(magnitude(rounded), F32::kInfinity);
    store_words(new_totals, rounded);
    store_words(new_sums, aie::select(int32_t(0), sub(sum, sub(rounded, total)), is_finite));
    new_totals += kVectorBytes, totals += kVectorBytes;
    new_sums += kVectorBytes, sums += kVectorBytes;
  });
}

constexpr int kPair = 2 * kLanes;
// Overlapping f16's long trips would take more program memory than they are worth.
constexpr int kLeastPairs = kInput == Input::f16 ? 1 : kLeastVectors / 2;

// From the inputs' type to 32 bits.
GEMM_OUTLINE void widen(const ElementWise &command, uint8_t *__restrict to,
                        const uint8_t *__restrict from) {
  repeat<kLeastPairs>(command.vectors >> 1, [&] {
    if constexpr (kInput == Input::i8) {
      const aie::accum<acc32, kPair> wide(aie::load_v<kPair>(reinterpret_cast<const int8_t *>(from)));
      aie::store_v(reinterpret_cast<int32_t *>(to), wide.to_vector<int32_t>());
    } else {
      aie::store_v(reinterpret_cast<float *>(to),
                   widened(aie::load_v<kPair>(reinterpret_cast<const int16_t *>(from))));
    }
    from += kPair * kInputBytes;
    to += 2 * kVectorBytes;
  });
}

// And back, for floats.
GEMM_OUTLINE void narrow(const ElementWise &command, uint8_t *__restrict to,
                         const uint8_t *__restrict from) {
  repeat<kLeastPairs>(command.vectors >> 1, [&] {
    aie::store_v(reinterpret_cast<int16_t *>(to),
                 narrowed(aie::load_v<kPair>(reinterpret_cast<const float *>(from))));
    from += 2 * kVectorBytes;
    to += kPair * kInputBytes;
  });
}

// Integers are multiplied, shifted down, added to the constant `c` and saturated to int8. Adding
// 128 to that, which wraps, gives uint8.
GEMM_OUTLINE void requantise(const ElementWise &command, bool is_unsigned, uint8_t *__restrict to,
                             const uint8_t *__restrict from,
                             const uint8_t *__restrict multipliers) {
  const int shift = command.shift, period = command.period;
  const Words zero_point = arithmetic::all(command.c);
  const auto flip = aie::broadcast<int8_t, kPair>(int8_t(is_unsigned << 7));
  int within = 0;
  const auto next = [&]() GEMM_INLINE_BODY {
    const Words scaled = arithmetic::times(load_words(from), load_words(multipliers + within), shift);
    from += kVectorBytes;
    within = within + kVectorBytes == period ? 0 : within + kVectorBytes;
    return aie::add(scaled, zero_point);
  };
  aie::set_saturation(aie::saturation_mode::saturate);
  repeat<kLeastPairs>(command.vectors >> 1, [&]() GEMM_INLINE_BODY {
    const Words first = next();
    const aie::accum<acc32, kPair> wide(aie::concat(first, next()));
    aie::store_v(reinterpret_cast<int8_t *>(to), aie::add(wide.to_vector<int8_t>(), flip));
    to += kPair;
  });
  floats::set_modes();
}

}  // namespace gemm::element_wise

namespace gemm {

GEMM_INLINE uint8_t *argument(const ElementWise &command, Core &core, int place, int field) {
  store_words(core.constants[place], arithmetic::all(field));
  const bool is_constant = command.constants >> place & 1;
  uint8_t *vectors = core.at(is_constant ? 0 : field);
  return is_constant ? core.constants[place] : vectors;
}

GEMM_INLINE void run(Op op, const ElementWise &command, Core &core) {
  uint8_t *target = core.at(command.target);
  uint8_t *a = argument(command, core, 0, command.a);
  if constexpr (kInput != Input::i8) {
    if (op == Op::kAccumulate) return element_wise::accumulate(command, target, target, a, a);
  }
  if constexpr (kInput != Input::f32) {
    if (op == Op::kWiden) return element_wise::widen(command, target, a);
  }
  uint8_t *b = argument(command, core, 1, command.b);
  if constexpr (kInput == Input::i8) {
    if ((op == Op::kNarrow) | (op == Op::kNarrowUnsigned)) {
      return element_wise::requantise(command, op == Op::kNarrowUnsigned, target, a, b);
    }
  } else if constexpr (kInput != Input::f32) {
    if (op == Op::kNarrow) return element_wise::narrow(command, target, a);
  }
  element_wise::run(op, command, target, a, b, argument(command, core, 2, command.c));
}

}  // namespace gemm
