// What a program is compiled for. designs/gemm/kernels.py sets the macros.
#pragma once

#include <stdint.h>

#include <aie_api/aie.hpp>

#include "common/floats.h"
#include "common/loops.h"

#define GEMM_UNROLL _Pragma("GCC unroll 32")
#define GEMM_KEEP_LOOP _Pragma("GCC unroll 1")
#define GEMM_INLINE __attribute__((always_inline)) inline
#define GEMM_INLINE_BODY __attribute__((always_inline))
// For code with several callers, as a program has 16 KiB in all.
#define GEMM_SHARED __attribute__((noinline)) inline

namespace gemm {

enum class Input { i8, bf16, f16, f32 };

constexpr Input kInput = Input::GEMM_INPUT;
constexpr int kInputBytes = kInput == Input::i8 ? 1 : kInput == Input::f32 ? 4 : 2;
// An operand is multiplied as the sum of this many parts, in bfp16 or else in bf16.
constexpr int kParts = GEMM_PARTS;
constexpr bool kBlockFloat = GEMM_BLOCK_FLOAT;
constexpr bool kFused = GEMM_FUSED;

constexpr int kMaxRows = GEMM_MAX_ROWS;
constexpr int kMaxColumns = GEMM_MAX_COLUMNS;
constexpr int kSumsStep = GEMM_SUMS_STEP;
constexpr int kCoresPerColumn = 4;
constexpr int kChainCores = GEMM_CHAIN_CORES;  // that share a stream of results

// Everything is worked on in blocks of 8 x 8 elements, each stored row by row.
constexpr int kSide = 8;
constexpr int kBlock = kSide * kSide;
// K advances by a slice of this many bytes.
constexpr int kSliceBytes = 32;
constexpr int kSliceDepth = kSliceBytes / kInputBytes;
constexpr int kSliceBlocks = kSliceDepth / kSide;

constexpr int kLanes = 16;
constexpr int kVectorBytes = 64;
using Words = aie::vector<int32_t, kLanes>;

constexpr int lesser(int a, int b) { return a < b ? a : b; }
constexpr int greater(int a, int b) { return a < b ? b : a; }
// Steps are powers of two.
constexpr int round_up(int amount, int step) { return (amount + step - 1) & -step; }
template <unsigned kStep>
constexpr int steps_in(int amount) {
  return (unsigned(amount) + kStep - 1) / kStep;
}

inline Words load_words(const void *from) {
  return aie::load_v<kLanes>(static_cast<const int32_t *>(from));
}

inline void store_words(void *to, Words words) { aie::store_v(static_cast<int32_t *>(to), words); }

// Runs a body `count` times, which is at least kLeast. Only that promise lets trips overlap.
//
// Trips overlap only if no load may alias a store, too. So loops that work in place are handed
// their memory twice, as two restrict parameters, which C++ leaves undefined. All that it frees the
// compiler to do is to reorder loads and stores. Each of these loops stores to a place only a value
// computed from its load of that place, and never loads a place once it has changed it. So data
// dependence alone keeps every load before the store that could spoil it.
template <int kLeast, typename Body>
GEMM_INLINE void repeat_at_least(int count, Body body) {
  LOOP_AT_LEAST(kLeast)
  GEMM_KEEP_LOOP
  for (; count > 0; --count) body();
}

// Each trip that overlaps is a copy of the loop. A hard activation leaves the flexible kernel no
// room for those in the loops that matter least.
constexpr int if_room(int trips, int otherwise) {
#ifdef GEMM_HARD
  if (!GEMM_SQUARE && kInputBytes == 2) return otherwise;
#endif
  return trips;
}

// The same for any count, at the price of a second copy of the body. 0 promises nothing.
template <int kLeast, typename Body>
GEMM_INLINE void repeat(int count, Body body) {
  if constexpr (kLeast > 0) {
    if (count >= kLeast) return repeat_at_least<kLeast>(count, body);
  }
  GEMM_KEEP_LOOP
  for (; count > 0; --count) body();
}

constexpr int kLeastCopyBytes = 8 * kVectorBytes;

// At least that many bytes, in whole vectors.
GEMM_SHARED void copy_vectors(void *__restrict target, const void *__restrict source, int bytes) {
  auto *to = static_cast<int32_t *>(target);
  auto *from = static_cast<const int32_t *>(source);
  repeat_at_least<8>(steps_in<kVectorBytes>(bytes), [&] {
    store_words(to, load_words(from));
    to += kLanes;
    from += kLanes;
  });
}

// Sixteen-bit inputs, to and from f32.
template <unsigned N>
inline aie::vector<float, N> widened(aie::vector<int16_t, N> bits) {
  if constexpr (kInput == Input::f16) return floats::from_f16(bits);
  else return floats::from_bf16(bits);
}

template <unsigned N>
inline aie::vector<int16_t, N> narrowed(aie::vector<float, N> value) {
  if constexpr (kInput == Input::f16) return floats::to_f16(value);
  else return floats::to_bf16(value);
}

}  // namespace gemm
