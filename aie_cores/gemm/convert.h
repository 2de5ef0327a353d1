// Turns slivers into the panels that the multiplier takes. Each block becomes one or more planes.
#pragma once

#include "gemm/config.h"

namespace gemm::convert {

constexpr bool kIsNeeded = GEMM_BLOCK_FLOAT || kInput == Input::f16 || kInput == Input::f32;
// A split into bf16 has one more plane than parts: see `store_parts`.
constexpr int kPlanes = GEMM_BLOCK_FLOAT || kParts == 1 ? kParts : kParts + 1;
constexpr int kPlaneBytes = kPanelBytes / kPanelBlocks / kPlanes;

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

inline aie::accum<accfloat, kBlock> load_block(const uint8_t *from) {
  aie::accum<accfloat, kBlock> block;
  if constexpr (kInput == Input::bf16) {
    block.from_vector(aie::load_v<kBlock>(reinterpret_cast<const bfloat16 *>(from)));
  } else {
    block.from_vector(aie::concat(load_floats(from), load_floats(from + kHalf * kInputBytes)));
  }
  return block;
}

inline aie::block_vector<bfp16ebs8, kBlock> diagonal(int16_t bf16_bits) {
  const auto places = aie::mask<kBlock>::from_uint64(0x8040201008040201ull);
  aie::accum<accfloat, kBlock> block;
  block.from_vector(aie::vector_cast<bfloat16>(aie::select(int16_t(0), bf16_bits, places)));
  return block.to_vector<bfp16ebs8>();
}

// A panel's slivers lie `sliver_stride` apart. It may run on to four panels. The remainder is what
// the leading part leaves out.
template <bool kRemainder = false>
GEMM_OUTLINE void to_panels(uint8_t *__restrict to, const uint8_t *__restrict from, int panels,
                            int sliver_stride) {
  // Widening f16 is so long that its trips are not worth overlapping, and the remainder is rare.
  constexpr int kLeast = kInput == Input::f16 ? 1 : kRemainder ? 2 : 4;
  aie::block_vector_output_buffer_stream<bfp16ebs8, kBlock> planes(
      reinterpret_cast<bfp16ebs8 *>(to));
  constexpr int16_t kMinusOne = int16_t(0xbf80);
  const auto negator = diagonal(kMinusOne);
  const int to_next_panel = kSliverBytes - (kPanelSlivers - 1) * sliver_stride;
  int slivers = 0;
  repeat<kLeast>(greater(panels * kPanelSlivers, kLeast), [&]() GEMM_INLINE_BODY {
    GEMM_UNROLL
    for (int i = 0; i < kSliverBlocks; ++i) {
      const aie::accum<accfloat, kBlock> block = load_block(from + i * kBlock * kInputBytes);
      const auto high = block.to_vector<bfp16ebs8>();
      if constexpr (!kRemainder) planes << high;
      if constexpr (kParts == 2 || kRemainder) {
        // Only the multiplier reads bfp16, so it does the subtraction.
        BlockMultiplier rest(block);
        rest.mac(high, aie::op_transpose(negator));
        planes << rest.to_accum().to_vector<bfp16ebs8>();
      }
    }
    from += ++slivers & (kPanelSlivers - 1) ? sliver_stride : to_next_panel;
  });
}

#else

constexpr Term kAllTerms[] = {{3, 2}, {2, 3}, {3, 1}, {1, 3}, {2, 2}, {2, 1}, {1, 2}, {0, 0}};
constexpr int kTerms = kParts == 1 ? 1 : kParts == 2 ? 4 : 8;

using Halves = aie::vector<int16_t, kHalf>;

// Visits where each half block starts among the planes. It may run on into the next panel.
template <typename Body>
GEMM_INLINE void each_half(int panels, Body body) {
  int at = 0, step = kHalf;
  repeat<3>(greater(2 * kPanelBlocks * panels, 3), [&]() GEMM_INLINE_BODY {
    body(at);
    at += step;
    step = kPlanes * kBlock - step;
  });
}

// Plane 0 is the leading part. Plane 1 is the same with 0 for an infinity or a NaN, and stands in
// for it beside the lesser parts, whose zeros would turn an infinity into NaN. The parts are cut
// off, not rounded, so that they share one sign and products that overflow cannot cancel.
GEMM_INLINE void store_parts(aie::vector<float, kHalf> value, int16_t *planes) {
  using floats::BF16;
  if constexpr (kParts == 1) {
    aie::store_v(planes, floats::to_bf16(value));
    return;
  }
  const auto leading_of = [](auto wide) {
    return aie::filter_odd(aie::vector_cast<int16_t>(wide), 1);
  };
  const Halves leading = leading_of(value);
  const auto finite = aie::lt(floats::magnitude<BF16>(leading), BF16::kInfinity);
  // A NaN may have all of its payload in the bits that are cut off.
  const auto cut_off = aie::filter_even(aie::vector_cast<uint16_t>(value), 1);
  const auto payload = aie::vector_cast<int16_t>(aie::min(cut_off, uint16_t(1)));
  aie::store_v(planes, aie::select(aie::bit_or(leading, payload), leading, finite));
  aie::accum<accfloat, kHalf> rest(value);
  GEMM_UNROLL
  for (int plane = 1; plane < kParts; ++plane) {
    const Halves part = plane == 1 ? leading : leading_of(rest.to_vector<float>());
    aie::store_v(planes + plane * kBlock, aie::select(int16_t(0), part, finite));
    rest = aie::msc(rest, aie::vector_cast<bfloat16>(part), floats::bf16_ones<kHalf>());
  }
  const auto last = aie::vector_cast<int16_t>(rest.to_vector<bfloat16>());
  aie::store_v(planes + kParts * kBlock, aie::select(int16_t(0), last, finite));
}

// Splits the f32 values that lie in the first two planes.
GEMM_OUTLINE void split_in_place(int16_t *__restrict after, const int16_t *__restrict before,
                                 int panels) {
  each_half(panels, [&](int at) GEMM_INLINE_BODY {
    const auto bits =
        aie::concat(aie::load_v<kHalf>(before + at), aie::load_v<kHalf>(before + at + kBlock));
    store_parts(aie::vector_cast<float>(bits), after + at);
  });
}

template <bool = false>
GEMM_OUTLINE void to_panels(uint8_t *__restrict to, const uint8_t *__restrict from, int panels,
                            int) {
  static_assert(kPanelSlivers == 1);
  // One loop that widens f16 and splits it has too few registers, and is too long to pipeline.
  constexpr bool kInTwoPasses = kInput == Input::f16 && kParts > 1;
  auto *planes = reinterpret_cast<int16_t *>(to);
  each_half(panels, [&](int at) GEMM_INLINE_BODY {
    const auto value = load_floats(from);
    from += kHalf * kInputBytes;
    if constexpr (kInTwoPasses) {
      const auto bits = aie::vector_cast<int16_t>(value);
      aie::store_v(planes + at, bits.template extract<kHalf>(0));
      aie::store_v(planes + at + kBlock, bits.template extract<kHalf>(1));
    } else {
      store_parts(value, planes + at);
    }
  });
  if constexpr (kInTwoPasses) split_in_place(planes, planes, panels);
}

#endif

constexpr Term term(int index) {
  return kAllTerms[sizeof(kAllTerms) / sizeof(Term) - kTerms + index];
}

}  // namespace gemm::convert
