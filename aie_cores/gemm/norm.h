// Layer norm and RMS norm of bf16 rows, in place.
#pragma once

#include "gemm/arithmetic.h"
#include "gemm/core.h"
#include "gemm/halves.h"

namespace gemm::norm {

constexpr unsigned kWidth = 2 * kWords;
using Floats = halves::Floats<kWidth>;
using Narrow = halves::Narrow<kWidth>;
using Split = halves::Split<kWidth>;

GEMM_INLINE Floats all(int32_t bits) {
  return Floats(aie::vector_cast<float>(aie::broadcast<int32_t, kWidth>(bits)));
}

GEMM_INLINE Floats none() { return aie::zeros<accfloat, kWidth>(); }

// An infinity becomes the largest number of its sign, which is the one whose bits come before.
GEMM_INLINE Narrow finite(Narrow values) {
  const auto positive = aie::min(aie::vector_cast<int16_t>(values), int16_t(0x7f7f));
  return aie::vector_cast<bfloat16>(
      aie::min(aie::vector_cast<uint16_t>(positive), uint16_t(0xff7f)));
}

// The mean of how far a centre exceeds a row's values, and the mean of the squares of that.
struct Moments {
  int32_t first, second;
};

// x² - 2cx + c² is exact wherever it cancels, as the products of bf16 are.
GEMM_INLINE Moments moments(const Normalise &command, const uint8_t *row, Narrow centre,
                            bool is_centred) {
  const Floats wide_centre(centre), square = aie::mul(centre, centre);
  const Narrow twice = aie::add(wide_centre, wide_centre).to_vector<bfloat16>();
  // An infinity must not meet a centre of 0.
  const auto kept = aie::mask<kWidth>::from_uint32(unsigned(-int(is_centred)));
  Floats distances = none(), squares = none();
  repeat<kForManyRows<3>>(command.vectors, [&]() GEMM_INLINE_BODY {
    const Narrow x = halves::load_narrow<kWidth>(row);
    distances = aie::add(distances, aie::msc(wide_centre, x, floats::bf16_ones<kWidth>()));
    const Floats term = aie::msc(aie::mac(square, x, x), aie::select(twice, x, kept), twice);
    squares = aie::add(squares, term);
    row += kVectorBytes;
  });
  // Neighbours are added, until the two sums take turns in the elements.
  const auto halved = [](Floats sums) GEMM_INLINE_BODY {
    return aie::vector_cast<int32_t>(aie::add(sums.extract<kWords>(0), sums.extract<kWords>(1)));
  };
  Words sums = halved(distances), others = halved(squares);
  LOOP_ROLLED
  for (int elements = kWords; elements > 1; elements >>= 1) {
    const auto pair = aie::interleave_unzip(sums, others, 1);
    sums = others = arithmetic::add(pair.first, pair.second);
  }
  using Half = halves::Floats<kWords>;
  const halves::Split<kWords> split{Half(aie::vector_cast<float>(sums))};
  const auto high = halves::all<kWords>(command.inverse_length >> 16);
  const auto low = halves::all<kWords>(command.inverse_length);
  const auto means = aie::vector_cast<int32_t>(split.times(high, aie::mul(split.high, low)));
  const int32_t total = sums.get(1);
  return {means.get(0), total == floats::F32::kInfinity ? total : means.get(1)};
}

GEMM_OUTLINE void rows(const Normalise &command, uint8_t *__restrict to,
                       const uint8_t *__restrict from, const uint8_t *__restrict weights,
                       const uint8_t *__restrict biases) {
  const int vectors = command.vectors, passes = command.passes;
  repeat<1>(command.rows, [&]() GEMM_INLINE_BODY {
    // The second pass is about the bf16 that is nearest to the first's mean.
    Narrow centre = halves::all<kWidth>(0);
    Moments found{0, 0};
    int pass = 0;
    repeat<1>(passes, [&]() GEMM_INLINE_BODY {
      centre = aie::sub(none(), all(found.first)).to_vector<bfloat16>();
      found = moments(command, from, centre, pass++ > 0);
    });
    const Split excess(all(passes > 1 ? found.first : 0));
    const Floats second = aie::add(all(found.second), all(command.eps));
    const float variance = aie::sub(second, excess.times(excess, none())).to_vector<float>().get(0);
    const Split factor(Floats(aie::broadcast<float, kWidth>(aie::invsqrt(variance))));
    // A row without variance cancels exactly, as these are added apart.
    const Floats coarse = aie::negmul(centre, factor.high);
    const Floats fine = excess.times(factor, aie::mul(centre, factor.excess));
    int at = 0;
    repeat<kForManyRows<3>>(vectors, [&]() GEMM_INLINE_BODY {
      const Narrow x = halves::load_narrow<kWidth>(from + at);
      const Floats scaled = aie::msc(aie::mac(coarse, x, factor.high), x, factor.excess);
      const Split unit(aie::add(scaled, fine));
      const Floats bias(halves::load_narrow<kWidth>(biases + at));
      const Narrow weight = halves::load_narrow<kWidth>(weights + at);
      // An infinite weight must enter only one of the two products, or they could cancel to NaN.
      const Floats y = aie::msc(aie::mac(bias, unit.high, weight), unit.excess, finite(weight));
      aie::store_v(reinterpret_cast<int16_t *>(to + at), floats::to_bf16(y.to_vector<float>()));
      at += kVectorBytes;
    });
    from += at, to += at;
  });
}

}  // namespace gemm::norm

namespace gemm {

GEMM_INLINE void run(const Normalise &command, Core &core) {
  uint8_t *memory = core.memory(), *rows = memory + command.address;
  norm::rows(command, rows, rows, memory + command.weights, memory + command.biases);
}

}  // namespace gemm
