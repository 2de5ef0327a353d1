// Adds one slice's products to a tile of sums.
//
// A few columns of B stay in registers while the rows of A and of the sums stream past, so the one
// inner loop is as long as the tile is high and loads less than the multiplier can use.
#pragma once

#include "gemm/blocks.h"
#include "gemm/parts.h"

namespace gemm {

// The sums lie block by block, `panels` of them to a row of blocks.
struct Shape {
  int row_blocks, panels;

  int sums() const { return row_blocks * panels * kBlock; }
};

#if GEMM_BLOCK_FLOAT

constexpr int kPanelsAtOnce = GEMM_SQUARE && kParts == 1 ? 4 : 2;

GEMM_SHARED void multiply(const uint8_t *__restrict a, const uint8_t *__restrict b,
                          const int32_t *__restrict before, int32_t *__restrict after, Shape shape) {
  using Planes = aie::block_vector_input_buffer_stream<bfp16ebs8, kBlock>;
  Planes from_b(reinterpret_cast<const bfp16ebs8 *>(b));
  for (int panel = 0; panel < shape.panels; panel += kPanelsAtOnce) {
    aie::block_vector<bfp16ebs8, kBlock> held[kPanelsAtOnce * parts::kPerSlice];
    GEMM_UNROLL
    for (auto &plane : held) plane = from_b.pop();

    Planes from_a(reinterpret_cast<const bfp16ebs8 *>(a));
    auto *from = reinterpret_cast<const float *>(before) + panel * kBlock;
    auto *to = reinterpret_cast<float *>(after) + panel * kBlock;
    repeat<3>(shape.row_blocks, [&] {
      aie::block_vector<bfp16ebs8, kBlock> passing[parts::kPerSlice];
      GEMM_UNROLL
      for (auto &plane : passing) plane = from_a.pop();
      GEMM_UNROLL
      for (int p = 0; p < kPanelsAtOnce; ++p) {
        parts::BlockMultiplier sum(aie::load_v<kBlock>(from + p * kBlock));
        GEMM_UNROLL
        for (int i = 0; i < parts::kTerms * kSliceBlocks; ++i) {
          const parts::Term term = parts::term(i / kSliceBlocks);
          const int planes = i % kSliceBlocks * parts::kPlanes;
          sum.mac(passing[planes + term.a],
                  aie::op_transpose(held[p * parts::kPerSlice + planes + term.b]));
        }
        aie::store_v(to + p * kBlock, sum.to_vector<float>());
      }
      from += shape.panels * kBlock;
      to += shape.panels * kBlock;
    });
  }
}

inline void order_sums(const int32_t *, int32_t *, Shape) {}

#else

constexpr bool kIntegers = kInput == Input::i8;
using Factor = std::conditional_t<kIntegers, int8_t, bfloat16>;
using Sum = std::conditional_t<kIntegers, int32_t, float>;

constexpr int kRowsAtOnce = __AIE_ARCH__ == 21 && kIntegers ? 8 : 4;
constexpr int kColumnsAtOnce = __AIE_ARCH__ == 20 && !kIntegers ? 4 : 8;
using Multiplier = aie::mmul<kRowsAtOnce, kSide, kColumnsAtOnce, Factor, Factor>;
constexpr int kRowGroups = kSide / kRowsAtOnce, kColumnGroups = kSide / kColumnsAtOnce;

// A loop is pipelined only if it is short. Split operands take many products, and npu2 builds its
// bf16 product from eight instructions.
constexpr bool kSlowProduct = kParts > 1 || (__AIE_ARCH__ == 21 && !kIntegers);
constexpr int kPanelsAtOnce = kSlowProduct ? 1 : 2;
constexpr int kGroupsAtOnce = kSlowProduct ? 1 : kRowGroups;

using Held = aie::vector<Factor, Multiplier::size_B>[parts::kPerSlice];

inline void hold(const Factor *b, Held (&held)[kPanelsAtOnce * kColumnGroups]) {
  GEMM_UNROLL
  for (int i = 0; i < kPanelsAtOnce * parts::kPerSlice; ++i, b += kBlock) {
    const int group = i / parts::kPerSlice * kColumnGroups, plane = i % parts::kPerSlice;
    if constexpr (kColumnGroups == 1) {
      held[group][plane] = aie::load_v<Multiplier::size_B>(b);
    } else {
      const auto sides = aie::interleave_unzip(aie::load_v<Multiplier::size_B>(b),
                                               aie::load_v<Multiplier::size_B>(b + kBlock / 2), 4);
      held[group][plane] = sides.first;
      held[group + 1][plane] = sides.second;
    }
  }
}

using Sums = aie::vector<Sum, Multiplier::size_C>;

GEMM_INLINE Sums with_products(Sums before, const Factor *a, const Held &b) {
  // The lesser parts' products would be lost in a large sum, so they meet each other first.
  Multiplier sum = kParts > 1 ? Multiplier() : Multiplier(before);
  GEMM_UNROLL
  for (int i = 0; i < parts::kTerms * kSliceBlocks; ++i) {
    const parts::Term term = parts::term(i / kSliceBlocks);
    const int planes = i % kSliceBlocks * parts::kPlanes;
    sum.mac(aie::load_v<Multiplier::size_A>(a + (planes + term.a) * kBlock), b[planes + term.b]);
  }
  if constexpr (kParts > 1) return aie::add(before, sum.to_vector<Sum>());
  else return sum.to_vector<Sum>();
}

GEMM_SHARED void multiply(const uint8_t *__restrict a, const uint8_t *__restrict b,
                          const int32_t *__restrict before, int32_t *__restrict after, Shape shape) {
  constexpr int kSliceFactors = parts::kPerSlice * kBlock;
  const unsigned groups = shape.row_blocks * kRowGroups;
  for (int panel = 0; panel < shape.panels; panel += kPanelsAtOnce) {
    Held held[kPanelsAtOnce * kColumnGroups];
    hold(reinterpret_cast<const Factor *>(b) + panel * kSliceFactors, held);

    auto *rows = reinterpret_cast<const Factor *>(a);
    auto *from = reinterpret_cast<const Sum *>(before) + panel * kBlock;
    auto *to = reinterpret_cast<Sum *>(after) + panel * kBlock;
    unsigned first = 0;
    repeat<kParts == 1 ? 3 : 2>(groups / kGroupsAtOnce, [&] {
      GEMM_UNROLL
      for (unsigned i = 0; i < kGroupsAtOnce; ++i) {
        const int within = (first + i) % kRowGroups * kRowsAtOnce * kSide;
        GEMM_UNROLL
        for (int g = 0; g < kPanelsAtOnce * kColumnGroups; ++g) {
          const int across = g / kColumnGroups * kBlock + g % kColumnGroups * Multiplier::size_C;
          const auto sums = aie::load_v<Multiplier::size_C>(from + within + across);
          aie::store_v(to + within + across, with_products(sums, rows + within, held[g]));
        }
      }
      first = (first + kGroupsAtOnce) % kRowGroups;
      const int if_block_done = first == 0 ? -1 : 0;
      rows += kSliceFactors & if_block_done;
      from += shape.panels * kBlock & if_block_done;
      to += shape.panels * kBlock & if_block_done;
    });
  }
}

// Puts each block of sums in row order, once the last slice is in.
GEMM_SHARED void order_sums(const int32_t *__restrict from, int32_t *__restrict to, Shape shape) {
  if constexpr (kColumnGroups == 2) {
    repeat<4>(steps_in<2 * kLanes>(shape.sums()), [&] {
      Words left = load_words(from), right = load_words(from + kLanes);
      blocks::zip(left, right, kColumnsAtOnce);
      store_words(to, left);
      store_words(to + kLanes, right);
      from += 2 * kLanes;
      to += 2 * kLanes;
    });
  }
}

#endif

}  // namespace gemm
