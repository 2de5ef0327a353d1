// Multiplies up to four rows of bf16 by a packed weight, as its stream brings it.
#pragma once

#include "gemm/convert.h"
#include "gemm/expand.h"

namespace gemm {
namespace few_rows {

// A quad is four panels, whose sums stay in the registers while a unit of K goes by.
constexpr int kQuad = 4, kQuadColumns = kQuad * kSide, kMostRows = 4;
constexpr int kBlockBytes = kBlock * sizeof(bfloat16);
constexpr bool kIsNpu1 = __AIE_ARCH__ == 20;
constexpr Stream kStream = kIsNpu1 ? Stream::kRow : Stream::kColumn;

// Visits each 8 values of K, with their place in a row and a quad's first block of weights.
template <typename Body>
GEMM_INLINE void each_block(const MultiplyRows &command, const uint8_t *weights, Body body) {
  const int sliver_stride = command.sliver_stride;
  int step = kBlockBytes, at = 0;
  repeat<kIsNpu1 ? 2 : 4>(2 * command.expand.slivers, [&]() GEMM_INLINE_BODY {
    body(at, reinterpret_cast<const bfloat16 *>(weights));
    at += kSide * sizeof(bfloat16);
    weights += step;
    step = sliver_stride - step;
  });
}

inline auto eight_values(const uint8_t *row) {
  return aie::load_v<kSide>(reinterpret_cast<const int16_t *>(row));
}

template <unsigned N>
GEMM_INLINE void add_to(uint8_t *sums, aie::vector<float, N> terms) {
  auto *place = reinterpret_cast<float *>(sums);
  aie::store_v(place, aie::add(aie::load_v<N>(place), terms));
}

#if __AIE_ARCH__ == 20

// The multiplier takes four rows, however few are wanted.
GEMM_INLINE void add_quad(const MultiplyRows &command, const uint8_t *a, const uint8_t *weights,
                          uint8_t *sums) {
  constexpr int kHalf = kBlock / 2;
  const int pitch = command.a_pitch, sums_pitch = command.sums_pitch;
  aie::mmul<kMostRows, kSide, kSide, bfloat16, bfloat16> products[kQuad];
  each_block(command, weights, [&](int at, const bfloat16 *block) GEMM_INLINE_BODY {
    const auto rows = aie::vector_cast<bfloat16>(
        aie::concat(eight_values(a + at), eight_values(a + pitch + at),
                    eight_values(a + 2 * pitch + at), eight_values(a + 3 * pitch + at)));
    GEMM_UNROLL
    for (int panel = 0; panel < kQuad; ++panel, block += 2 * kBlock) {
      products[panel].mac(rows, aie::load_v<kBlock>(block));
    }
  });
  aie::vector<float, kHalf> blocks[kQuad];
  GEMM_UNROLL
  for (int panel = 0; panel < kQuad; ++panel) blocks[panel] = products[panel].to_vector<float>();
  GEMM_UNROLL
  for (int row = 0; row < kMostRows; ++row, sums += sums_pitch) {
    const auto part = [&](int panel) { return blocks[panel].extract<kSide>(row); };
    add_to(sums, aie::concat(part(0), part(1), part(2), part(3)));
  }
}

#else

// npu2 has only element-wise products of bf16. Each lane of a block sums its own k and end.
GEMM_INLINE void add_quad(const MultiplyRows &command, const uint8_t *a, const uint8_t *weights,
                          uint8_t *sums) {
  repeat<1>(command.rows, [&]() GEMM_INLINE_BODY {
    aie::accum<accfloat, kBlock> blocks[kQuad];
    GEMM_UNROLL
    for (auto &block : blocks) block = aie::zeros<accfloat, kBlock>();
    each_block(command, weights, [&](int at, const bfloat16 *block) GEMM_INLINE_BODY {
      const auto repeated = eight_values(a + at).grow_replicate<kBlock>();
      const auto spread = aie::vector_cast<bfloat16>(aie::transpose(repeated, kSide, kSide));
      GEMM_UNROLL
      for (int panel = 0; panel < kQuad; ++panel, block += 2 * kBlock) {
        blocks[panel] = aie::mac(blocks[panel], spread, aie::load_v<kBlock>(block));
      }
    });
    const auto two_rows = [&](int panel) GEMM_INLINE_BODY {
      const auto four = aie::add(blocks[panel].extract<32>(0), blocks[panel].extract<32>(1));
      return aie::add(four.extract<16>(0), four.extract<16>(1)).to_vector<float>();
    };
    const auto rows = aie::interleave_unzip(aie::concat(two_rows(0), two_rows(1)),
                                            aie::concat(two_rows(2), two_rows(3)), kSide);
    add_to(sums, aie::add(rows.first, rows.second));
    a += command.a_pitch;
    sums += command.sums_pitch;
  });
}

#endif

GEMM_INLINE void add_products(const MultiplyRows &command, const uint8_t *__restrict a,
                               const uint8_t *__restrict weights, uint8_t *__restrict sums) {
  repeat<1>(kIsNpu1 ? 1 : unsigned(command.expand.panels) / kQuad, [&]() GEMM_INLINE_BODY {
    add_quad(command, a, weights, sums);
    weights += kQuad * kSliverBytes;
    sums += kQuadColumns * sizeof(float);
  });
}

#if GEMM_BLOCK_FLOAT

// Turns bfp16 panels back into slivers. A product with the identity adds and transposes the parts.
GEMM_OUTLINE void restore(const Expand &command, uint8_t *__restrict to,
                          const uint8_t *__restrict from) {
  constexpr int16_t kOne = 0x3f80;
  const auto identity = convert::diagonal(kOne);
  const int sliver_stride = command.panels * kSliverBytes;
  repeat<1>(unsigned(command.slivers) / kPanelSlivers, [&]() GEMM_INLINE_BODY {
    const uint8_t *panel = from;
    repeat<2>(command.panels, [&]() GEMM_INLINE_BODY {
      aie::block_vector_input_buffer_stream<bfp16ebs8, kBlock> planes(
          reinterpret_cast<const bfp16ebs8 *>(panel));
      GEMM_UNROLL
      for (int i = 0; i < kPanelBlocks; ++i) {
        convert::BlockMultiplier block;
        GEMM_UNROLL
        for (int part = 0; part < kParts; ++part) {
          block.mac(identity, aie::op_transpose(planes.pop()));
        }
        auto *sliver = reinterpret_cast<bfloat16 *>(to + i / 2 * sliver_stride);
        aie::store_v(sliver + i % 2 * kBlock, block.to_vector<bfloat16>());
      }
      panel += kPanelBytes;
      to += kSliverBytes;
    });
    from += command.plane_bytes;
    to += (kPanelSlivers - 1) * sliver_stride;
  });
}

#endif

// As far as the end of the stream's object. A unit may span objects, so it is collected first.
GEMM_OUTLINE void go_on(Core &core, End &end) {
  uint8_t *memory = core.memory();
  auto &command = *reinterpret_cast<MultiplyRows *>(memory + core.few_rows);
  do {
    const int used = end.used, filled = command.filled, wanted = command.unit_end - filled;
    const int count = lesser(end.bytes - used, wanted);
    end.used = used + count;
    command.filled = filled + count;
    copy_bytes(memory, filled, end.object, used, count);
    if (count < wanted) return;

    const int depth = command.depth, next = depth + command.expand.slivers * kSliverDepth;
    command.depth = next;
    command.filled = next & command.chunk_mask ? command.unit : command.planes;
    uint8_t *weights = memory + command.expand.target;
    if (command.chunk_mask) expand(command.expand, weights, memory, depth & command.chunk_mask);
#if GEMM_BLOCK_FLOAT
    if (command.is_converted) restore(command.expand, weights, memory + command.expand.codes);
#endif
    add_products(command, memory + command.a + depth * kInputBytes, weights, core.at(command.sums));
    core.few_rows = --command.units_left > 0 ? core.few_rows : 0;
  } while ((core.few_rows != 0) & (end.used < end.bytes));
}

}  // namespace few_rows

GEMM_INLINE bool execute(MultiplyRows &command, Core &core, int &) {
  End &end = core.streams.end(few_rows::kStream);
  const bool pauses = core.streams.request(few_rows::kStream, command.bytes, core.requests);
  core.few_rows = core.offset_of(&command);
  command.units_left = command.units;
  command.depth = core.offset(command.expand.depth);
  command.filled = command.first;
  if (end.used < end.bytes) few_rows::go_on(core, end);
  return !pauses;
}

}  // namespace gemm
