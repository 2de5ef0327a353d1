// Multiplies a few rows by a packed weight, as its stream brings it.
//
// bf16 rows meet slivers of bf16 weights. f32 rows are split into three bf16 parts, and take only
// weights in codes: each group is summed without its scales, which then multiply the sums.
#pragma once

#include "gemm/arithmetic.h"
#include "gemm/convert.h"
#include "gemm/expand.h"

namespace gemm {
namespace few_rows {

constexpr bool kIsNpu1 = __AIE_ARCH__ == 20, kIsWide = kInput == Input::f32;
constexpr Stream kStream = kIsNpu1 ? Stream::kRow : Stream::kColumn;
// A quad is four panels, whose sums stay in the registers while a unit of K goes by.
constexpr int kQuad = 4, kQuadColumns = kQuad * kSide, kRowParts = kIsWide ? 3 : 1;
constexpr int kSliverValues = kSliverBlocks * kBlock, kBlockBytes = kBlock * sizeof(bfloat16);

using QuadRow = aie::vector<float, kQuadColumns>;

// Visits each 8 values of K, with their place in a row and a quad's first block of weights.
template <typename Body>
GEMM_INLINE void each_block(const MultiplyRows &command, const uint8_t *weights, Body body) {
  const int sliver_stride = command.sliver_stride;
  int step = kIsWide ? sliver_stride : kBlockBytes, at = 0;
  repeat<kIsNpu1 || kIsWide ? 2 : 4>(command.blocks, [&]() GEMM_INLINE_BODY {
    body(at, reinterpret_cast<const bfloat16 *>(weights));
    at += kSide * sizeof(bfloat16);
    weights += step;
    if constexpr (!kIsWide) step = sliver_stride - step;
  });
}

GEMM_INLINE auto four_eights(const uint8_t *first, int pitch) {
  return aie::vector_cast<bfloat16>(
      aie::concat(eight_halves(first), eight_halves(first + pitch), eight_halves(first + 2 * pitch),
                  eight_halves(first + 3 * pitch)));
}

// `plane` is where the quad's zero points lie, ahead of the planes of its scales.
GEMM_INLINE QuadRow scaled(const MultiplyRows &command, const uint8_t *plane, QuadRow terms,
                           int32_t exponent) {
  const int plane_bytes = command.expand.plane_bytes, pitch = command.expand.panel_bytes;
  auto scales = aie::zeros<accfloat, kQuadColumns>();
  repeat<1>(command.scale_parts, [&]() GEMM_INLINE_BODY {
    plane += plane_bytes;
    scales = aie::mac(scales, four_eights(plane, pitch), floats::bf16_ones<kQuadColumns>());
  });
  const auto half = [&](int number) GEMM_INLINE_BODY {
    return arithmetic::bounded(
        arithmetic::product_of(aie::vector_cast<int32_t>(terms).extract<kWords>(number),
                               aie::vector_cast<int32_t>(scales).extract<kWords>(number)),
        exponent);
  };
  return aie::vector_cast<float>(aie::concat(half(0), half(1)));
}

// A quad's rows of sums.
struct Sums {
  const MultiplyRows &command;
  const uint8_t *plane;
  const int32_t *exponent;
  uint8_t *place;
  int pitch;

  GEMM_INLINE void add_next_row(QuadRow terms) {
    if constexpr (kIsWide) terms = scaled(command, plane, terms, *exponent++);
    auto *row = reinterpret_cast<float *>(place);
    aie::store_v(row, aie::add(aie::load_v<kQuadColumns>(row), terms));
    place += pitch;
  }
};

#if __AIE_ARCH__ == 20

// The multiplier takes four rows at a time, however few are left, or the parts of one.
GEMM_INLINE void add_quad(const MultiplyRows &command, const uint8_t *a, const uint8_t *weights,
                          Sums sums) {
  constexpr int kRows = 4;
  const int pitch = command.a_pitch;
  repeat<1>(kIsWide ? command.rows : ceildiv<kRows>(command.rows), [&]() GEMM_INLINE_BODY {
    aie::mmul<kRows, kSide, kSide, bfloat16, bfloat16> products[kQuad];
    each_block(command, weights, [&](int at, const bfloat16 *block) GEMM_INLINE_BODY {
      const auto rows = four_eights(a + at, pitch);
      GEMM_UNROLL
      for (int panel = 0; panel < kQuad; ++panel, block += kSliverValues) {
        products[panel].mac(rows, aie::load_v<kBlock>(block));
      }
    });
    const auto row = [&](int number) GEMM_INLINE_BODY {
      const auto part = [&](int panel) GEMM_INLINE_BODY {
        return products[panel].to_vector<float>().extract<kSide>(number);
      };
      return aie::concat(part(0), part(1), part(2), part(3));
    };
    if constexpr (kIsWide) {
      sums.add_next_row(aie::add(aie::add(row(2), row(1)), row(0)));
    } else {
      GEMM_UNROLL
      for (int number = 0; number < kRows; ++number) sums.add_next_row(row(number));
    }
    a += (kIsWide ? kRowParts : kRows) * pitch;
  });
}

#else

// npu2 has only element-wise products of bf16. Each element of a block sums its own k and column.
GEMM_INLINE void add_quad(const MultiplyRows &command, const uint8_t *a, const uint8_t *weights,
                          Sums sums) {
  const int pitch = command.a_pitch;
  repeat<1>(command.rows, [&]() GEMM_INLINE_BODY {
    aie::accum<accfloat, kBlock> blocks[kQuad];
    GEMM_UNROLL
    for (auto &block : blocks) block = aie::zeros<accfloat, kBlock>();
    each_block(command, weights, [&](int at, const bfloat16 *block) GEMM_INLINE_BODY {
      GEMM_UNROLL
      for (int part = kRowParts - 1; part >= 0; --part) {
        const auto repeated = eight_halves(a + part * pitch + at).grow_replicate<kBlock>();
        const auto spread = aie::vector_cast<bfloat16>(aie::transpose(repeated, kSide, kSide));
        GEMM_UNROLL
        for (int panel = 0; panel < kQuad; ++panel) {
          const auto values = aie::load_v<kBlock>(block + panel * kSliverValues);
          blocks[panel] = aie::mac(blocks[panel], spread, values);
        }
      }
    });
    const auto two_rows = [&](int panel) GEMM_INLINE_BODY {
      const auto four = aie::add(blocks[panel].extract<32>(0), blocks[panel].extract<32>(1));
      return aie::add(four.extract<16>(0), four.extract<16>(1)).to_vector<float>();
    };
    const auto rows = aie::interleave_unzip(aie::concat(two_rows(0), two_rows(1)),
                                            aie::concat(two_rows(2), two_rows(3)), kSide);
    sums.add_next_row(aie::add(rows.first, rows.second));
    a += kRowParts * pitch;
  });
}

#endif

GEMM_INLINE void add_products(const MultiplyRows &command, const uint8_t *__restrict a,
                              const uint8_t *__restrict weights, const uint8_t *__restrict plane,
                              const int32_t *__restrict exponents, uint8_t *__restrict sums) {
  // npu1's cores have one quad each.
  repeat<1>(kIsNpu1 && !kIsWide ? 1 : command.passes, [&]() GEMM_INLINE_BODY {
    add_quad(command, a, weights, {command, plane, exponents, sums, command.sums_pitch});
    if constexpr (kIsWide) {
      a += kGroupDepth * sizeof(bfloat16);
      weights += kGroupDepth * kQuadColumns * sizeof(bfloat16);
      plane += kGroupBytes;
    } else {
      weights += kQuad * kSliverBytes;
      sums += sizeof(QuadRow);
    }
  });
}

// A group's sum, before its scale, is less than 2^13 times the row's greatest value. A row is
// lowered by that only if the sum could overflow, as lowering costs its least values their bits.
GEMM_INLINE int32_t exponent_for(const uint8_t *row, int vectors) {
  using namespace arithmetic;
  constexpr int32_t kHeadroom = 13 << kFractionBits;
  Words greatest = all(0);
  repeat<1>(vectors, [&]() GEMM_INLINE_BODY {
    greatest = aie::max(greatest, magnitude(load_words(row)));
    row += kVectorBytes;
  });
  return aie::ge(greatest, F32::kInfinity - kHeadroom).to_uint32() ? kHeadroom : 0;
}

// The parts are cut off, so that they share one sign. An infinity or a NaN has only the first.
GEMM_OUTLINE int32_t split(const SplitRow &command, uint8_t *__restrict to,
                           const uint8_t *__restrict from) {
  using namespace arithmetic;
  const int pitch = command.pitch;
  const int32_t exponent = exponent_for(from, command.vectors);
  repeat<1>(command.vectors, [&]() GEMM_INLINE_BODY {
    const Words value = load_words(from);
    const auto is_finite = aie::lt(magnitude(value), F32::kInfinity);
    Words rest = aie::select(lowered(value, exponent), F32::kNan, floats::is_nan<F32>(value));
    GEMM_UNROLL
    for (int part = 0; part < kRowParts; ++part) {
      const auto leading = aie::filter_odd(aie::vector_cast<int16_t>(rest), 1);
      aie::store_v(reinterpret_cast<int16_t *>(to + part * pitch), leading);
      rest = sub(rest, aie::bit_and(int32_t(0xffff0000), rest));
      if (part == 0) rest = aie::select(int32_t(0), rest, is_finite);
    }
    from += kVectorBytes;
    to += kVectorBytes / 2;
  });
  return exponent;
}

#if GEMM_BLOCK_FLOAT

// Turns bfp16 panels back into slivers. A product with the identity adds and transposes the parts.
GEMM_OUTLINE void restore(const MultiplyRows &rows, uint8_t *__restrict to,
                          const uint8_t *__restrict memory) {
  constexpr int16_t kOne = 0x3f80;
  const auto identity = convert::diagonal(kOne);
  const Expand &command = rows.expand;
  const uint8_t *from = memory + command.codes;
  const int sliver_stride = rows.sliver_stride, panels = command.panels;
  const int entry_bytes = command.plane_bytes;
  repeat<1>(unsigned(rows.blocks) / kPanelBlocks, [&]() GEMM_INLINE_BODY {
    const uint8_t *panel = from;
    repeat<2>(panels, [&]() GEMM_INLINE_BODY {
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
    from += entry_bytes;
    to += (kPanelSlivers - 1) * sliver_stride;
  });
}

#endif

// As far as the end of the stream's object. A unit may span objects, so it is collected first.
GEMM_OUTLINE void go_on(Core &core, MultiplyRows &command, const uint8_t *object, int used) {
  constexpr int kBytes = kIsNpu1 ? GEMM_ROW_BYTES : GEMM_COLUMN_BYTES;
  uint8_t *memory = core.memory();
  int units_left;
  do {
    // A load would wait for any store before it.
    const int filled = command.filled, wanted = command.unit_end - filled, depth = command.depth;
    const int count = lesser(kBytes - used, wanted), chunk_mask = command.chunk_mask;
    const bool is_whole = count == wanted;
    const int next = depth + (is_whole ? command.unit_depth : 0);
    const int unit = command.unit, planes = command.planes, paused = core.few_rows;
    [[maybe_unused]] const bool is_converted = command.is_converted;
    const int in_chunk = depth & chunk_mask;
    const uint8_t *a = memory + command.a + depth * sizeof(bfloat16);
    const uint8_t *plane = memory + command.expand.parameters + unsigned(in_chunk) * kGroupBytes / kGroupDepth;
    uint8_t *weights = memory + command.expand.target, *sums = memory + command.sums_at;
    units_left = command.units_left - is_whole;
    command.units_left = units_left;
    command.depth = next;
    command.filled = !is_whole ? filled + count : next & chunk_mask ? unit : planes;
    core.few_rows = units_left > 0 ? paused : 0;
    core.streams.end(kStream).used = used + count;
    core.requests.release = used + count == kBytes;
    copy_bytes(memory, filled, object, used, count);
    if (!is_whole) return;

    used += count;
    if (kIsWide || chunk_mask) expand<!kIsWide>(command.expand, weights, memory, in_chunk);
#if GEMM_BLOCK_FLOAT
    else if (is_converted) restore(command, weights, memory);
#endif
    add_products(command, a, weights, plane, core.row_exponents, sums);
  } while ((units_left > 0) & (used < kBytes));
}

}  // namespace few_rows

GEMM_INLINE void run(const SplitRow &command, Core &core) {
  core.row_exponents[command.row] =
      few_rows::split(command, core.memory() + command.target, core.memory() + command.source);
}

GEMM_INLINE bool execute(MultiplyRows &command, Core &core, int &) {
  const End end = core.streams.end(few_rows::kStream);
  const int units = command.units, first = command.first, bytes = command.bytes;
  const int depth = core.offset(command.expand.depth), sums = core.offset(command.sums);
  const bool pauses = core.streams.request(few_rows::kStream, bytes, core.requests);
  core.few_rows = core.offset_of(&command);
  command.units_left = units, command.depth = depth, command.filled = first, command.sums_at = sums;
  if (end.used < end.bytes) few_rows::go_on(core, command, end.object, end.used);
  return !pauses;
}

}  // namespace gemm
