// Turns gathered blocks into the parts that the multiplier takes.
#pragma once

#include "gemm/config.h"

namespace gemm::parts {

constexpr bool kAsGathered = !kBlockFloat && kInput != Input::f16 && kInput != Input::f32;
// A split into bf16 has one more plane than parts: see `split`.
constexpr int kPlanes = kBlockFloat || kParts == 1 ? kParts : kParts + 1;
constexpr int kPlaneBytes = kBlockFloat           ? kBlock + kSide
                            : kInput == Input::i8 ? kBlock
                                                  : 2 * kBlock;
// What one slice of eight rows or columns becomes.
constexpr int kPerSlice = kSliceBlocks * kPlanes;

constexpr int kHalf = kBlock / 2;

inline aie::vector<float, kHalf> load_floats(const uint8_t *from) {
  if constexpr (kInput == Input::f32)
    return aie::load_v<kHalf>(reinterpret_cast<const float *>(from));
  else return widened(aie::load_v<kHalf>(reinterpret_cast<const int16_t *>(from)));
}

// The pairs of planes whose products are summed, smallest first.
struct Term {
  int a, b;
};

#if GEMM_BLOCK_FLOAT

constexpr Term kAllTerms[] = {{1, 0}, {0, 1}, {0, 0}};
constexpr int kTerms = kParts == 1 ? 1 : 3;

using BlockMultiplier = aie::mmul<kSide, kSide, kSide, bfp16ebs8, bfp16ebs8, accfloat>;

template <bool kTransposes>
inline aie::accum<accfloat, kBlock> load_block(const uint8_t *from) {
  aie::accum<accfloat, kBlock> block;
  if constexpr (kInput == Input::bf16) {
    const auto values = aie::load_v<kBlock>(reinterpret_cast<const bfloat16 *>(from));
    block.from_vector(kTransposes ? aie::transpose(values, kSide, kSide) : values);
  } else {
    static_assert(!kTransposes);
    block.from_vector(aie::concat(load_floats(from), load_floats(from + kHalf * kInputBytes)));
  }
  return block;
}

inline aie::block_vector<bfp16ebs8, kBlock> minus_identity() {
  constexpr int16_t kMinusOne = int16_t(0xbf80);
  const auto diagonal = aie::mask<kBlock>::from_uint64(0x8040201008040201ull);
  aie::accum<accfloat, kBlock> block;
  block.from_vector(aie::vector_cast<bfloat16>(aie::select(int16_t(0), kMinusOne, diagonal)));
  return block.to_vector<bfp16ebs8>();
}

// Whichever way the blocks lie, their planes leave line by line.
template <int kLineStep, int kDepthStep, bool kTransposes = false>
GEMM_SHARED void split(const uint8_t *__restrict from, int lines, uint8_t *__restrict to) {
  aie::block_vector_output_buffer_stream<bfp16ebs8, kBlock> planes(
      reinterpret_cast<bfp16ebs8 *>(to));
  const auto negator = minus_identity();
  repeat<4>(lines, [&] {
    GEMM_UNROLL
    for (int depth = 0; depth < kSliceBlocks; ++depth) {
      const aie::accum<accfloat, kBlock> block =
          load_block<kTransposes>(from + depth * kDepthStep * kBlock * kInputBytes);
      const auto high = block.to_vector<bfp16ebs8>();
      planes << high;
      if constexpr (kParts == 2) {
        // Only the multiplier reads bfp16, so it does the subtraction.
        BlockMultiplier rest(block);
        rest.mac(high, aie::op_transpose(negator));
        planes << rest.to_accum().to_vector<bfp16ebs8>();
      }
    }
    from += kLineStep * kBlock * kInputBytes;
  });
}

#else

constexpr Term kAllTerms[] = {{3, 2}, {2, 3}, {3, 1}, {1, 3}, {2, 2}, {2, 1}, {1, 2}, {0, 0}};
constexpr int kTerms = kParts == 1 ? 1 : kParts == 2 ? 4 : 8;

// Plane 0 is the leading part. Plane 1 is the same with 0 for an infinity or a NaN, and stands in
// for it beside the lesser parts, whose zeros would turn an infinity into NaN. The parts are cut
// off, not rounded, so that they share one sign and products that overflow cannot cancel.
template <int kLineStep, int kDepthStep>
GEMM_SHARED void split(const uint8_t *__restrict from, int lines, uint8_t *__restrict to) {
  static_assert(kLineStep == kSliceBlocks && kDepthStep == 1);
  using floats::F32;
  for (unsigned half = 0; half < 2u * kSliceBlocks * lines; ++half, from += kHalf * kInputBytes) {
    auto *planes = reinterpret_cast<int16_t *>(to) + half / 2 * kPlanes * kBlock + half % 2 * kHalf;
    auto rest = load_floats(from);
    if constexpr (kParts > 1) {
      const auto bits = aie::vector_cast<int32_t>(rest);
      const auto leading = aie::filter_odd(aie::vector_cast<int16_t>(bits), 1);
      aie::store_v(planes, aie::select(leading, floats::BF16::kNan, floats::is_nan<F32>(bits)));
      const auto finite = aie::lt(floats::magnitude<F32>(bits), F32::kInfinity);
      rest = aie::vector_cast<float>(aie::select(int32_t(0), bits, finite));
      GEMM_UNROLL
      for (int plane = 1; plane < kParts; ++plane) {
        const auto part = aie::filter_odd(aie::vector_cast<int16_t>(rest), 1);
        aie::store_v(planes + plane * kBlock, part);
        rest = aie::sub(rest, floats::from_bf16(part));
      }
    }
    aie::store_v(planes + (kPlanes - 1) * kBlock, floats::to_bf16(rest));
  }
}

#endif

constexpr Term term(int index) {
  return kAllTerms[sizeof(kAllTerms) / sizeof(Term) - kTerms + index];
}

}  // namespace gemm::parts
