// What a program is compiled for. designs/gemm/kernels.py sets the macros.
#pragma once

#include <stdint.h>

#include <aie_api/aie.hpp>

#include "common/floats.h"
#include "common/loops.h"

#define GEMM_UNROLL _Pragma("GCC unroll 32")
#define GEMM_INLINE __attribute__((always_inline)) inline
#define GEMM_INLINE_BODY __attribute__((always_inline))
// Keeps one copy of a loop, with registers and a stack frame of its own.
#define GEMM_OUTLINE __attribute__((noinline)) inline

namespace gemm {

// The commands of designs/gemm/commands/.
GEMM_COMMANDS

enum class Input { i8, bf16, f16, f32 };

constexpr Input kInput = Input::GEMM_INPUT;
constexpr int kInputBytes = kInput == Input::i8 ? 1 : kInput == Input::f32 ? 4 : 2;
// An operand is multiplied as the sum of this many parts, in bfp16 or else in bf16.
constexpr int kParts = GEMM_PARTS;

// A block is 8 x 8 elements, stored row by row.
constexpr int kSide = 8;
constexpr int kBlock = kSide * kSide;
// A sliver is eight rows of 32 bytes, as blocks: one of f32, two of 16 bits or four of int8.
constexpr int kSliverRowBytes = 32;
constexpr int kSliverBytes = kSide * kSliverRowBytes;
constexpr int kSliverBlocks = 4 / kInputBytes;
// A panel is eight rows of A or eight columns of B, over one step along K.
constexpr int kPanelBlocks = GEMM_STEP / kSide;
constexpr int kPanelSlivers = kPanelBlocks / kSliverBlocks;
constexpr int kPanelBytes = GEMM_PANEL_BYTES;

constexpr int kWords = 16;
constexpr int kVectorBytes = 64;
using Words = aie::vector<int32_t, kWords>;

constexpr int lesser(int a, int b) { return a < b ? a : b; }
constexpr int greater(int a, int b) { return a < b ? b : a; }
template <unsigned kDivisor>
constexpr int ceildiv(int amount) {
  return (unsigned(amount) + kDivisor - 1) / kDivisor;
}

inline Words load_words(const uint8_t *from) {
  return aie::load_v<kWords>(reinterpret_cast<const int32_t *>(from));
}

inline void store_words(uint8_t *to, Words words) {
  aie::store_v(reinterpret_cast<int32_t *>(to), words);
}

// Runs a body `count` times, which is at least kLeast. Only that promise lets trips overlap.
//
// Trips overlap only if no load may alias a store, too. So loops that work in place are handed
// their memory twice, as two restrict parameters, which C++ leaves undefined. All that it frees the
// compiler to do is to reorder loads and stores. Each of these loops stores only to places that
// this trip or an earlier one has loaded, and never needs a value that it has overwritten. So data
// dependence alone keeps every load before the store that could spoil it.
template <int kLeast, typename Body>
GEMM_INLINE void repeat(int count, Body body) {
  LOOP_AT_LEAST(kLeast)
  LOOP_ROLLED
  do body();
  while (--count > 0);
}

// Each trip that overlaps is a copy of a loop's code. The programs with a fused softmax have no
// room to overlap the loops that their models seldom run, and those of npu2 that multiply few rows
// have none for the loops that only many rows keep busy.
template <int kLeast>
constexpr int kIfSeldomRun = GEMM_IS_CROWDED ? 1 : kLeast;
template <int kLeast>
constexpr int kForManyRows =
    GEMM_MULTIPLIES_ROWS && kInput == Input::bf16 && __AIE_ARCH__ == 21 ? 1 : kLeast;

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
