// The element-wise commands that read or make 8- and 16-bit values. Each does in one pass what
// nearly every layer of a model ends with.
#pragma once

#include "gemm/config.h"

namespace gemm::element_wise {

// A trip takes two vectors of 32-bit elements, and every command has at least four such pairs.
constexpr int kPair = 2 * kWords;
// Overlapping f16's long trips would take more program memory than they are worth.
constexpr int kLeastPairs = kInput == Input::f16 ? 1 : 4;

using Bytes = aie::vector<int8_t, kPair>;
using Halves = aie::vector<int16_t, kPair>;

// Vectors that start again after a period, unless that is 0.
class Periodic {
 public:
  GEMM_INLINE Periodic(const uint8_t *first, int period)
      : first_(first), last_(first + period - kVectorBytes), next_(first) {}

  GEMM_INLINE Words next() {
    const Words words = load_words(next_);
    next_ = next_ == last_ ? first_ : next_ + kVectorBytes;
    return words;
  }

  GEMM_INLINE aie::vector<int32_t, kPair> next_pair() {
    const Words low = next();
    return aie::concat(low, next());
  }

 private:
  const uint8_t *first_, *last_, *next_;
};

template <typename Element>
GEMM_INLINE aie::vector<Element, kPair> load_pair(const uint8_t *from) {
  return aie::load_v<kPair>(reinterpret_cast<const Element *>(from));
}

template <typename Element>
GEMM_INLINE void store_pair(uint8_t *to, aie::vector<Element, kPair> pair) {
  aie::store_v(reinterpret_cast<Element *>(to), pair);
}

GEMM_INLINE Halves all_halves(int value) { return aie::broadcast<int16_t, kPair>(int16_t(value)); }

// From the inputs' type to 32 bits.
GEMM_OUTLINE void widen(const ElementWise &command, uint8_t *__restrict to,
                        const uint8_t *__restrict from) {
  repeat<kIfSeldomRun<kLeastPairs>>(command.vectors >> 1, [&] {
    if constexpr (kInput == Input::i8) {
      store_pair(to, aie::accum<acc32, kPair>(load_pair<int8_t>(from)).to_vector<int32_t>());
    } else {
      store_pair(to, widened(load_pair<int16_t>(from)));
    }
    from += kPair * kInputBytes;
    to += 2 * kVectorBytes;
  });
}

// And back, for floats. Rounding keeps the order of values, so the clamp can follow it.
GEMM_OUTLINE void narrow(const ElementWise &command, uint8_t *__restrict to,
                         const uint8_t *__restrict from, const uint8_t *__restrict row,
                         const uint8_t *__restrict residual) {
  using floats::BF16;
  const int bounds = command.shift, step = command.constants & 4 ? 0 : kVectorBytes;
  const auto low = aie::vector_cast<bfloat16>(all_halves(bounds ^ BF16::kSign ^ BF16::kInfinity));
  const auto high = aie::vector_cast<bfloat16>(all_halves(bounds >> 16 ^ BF16::kInfinity));
  Periodic bias(row, command.period);
  constexpr int kLeast = GEMM_IS_CROWDED ? kForManyRows<kLeastPairs> : kLeastPairs;
  repeat<kLeast>(command.vectors >> 1, [&]() GEMM_INLINE_BODY {
    if constexpr (kInput == Input::f16) {
      store_pair(to, narrowed(load_pair<float>(from)));
    } else {
      aie::accum<accfloat, kPair> sums(load_pair<float>(from));
      sums = aie::add(sums, aie::vector_cast<float>(bias.next_pair()));
      sums = aie::mac(sums, load_pair<bfloat16>(residual), floats::bf16_ones<kPair>());
      const auto clamped = aie::min(aie::max(sums.to_vector<bfloat16>(), low), high);
      store_pair(to, floats::keeping_nan(clamped, sums.to_vector<float>()));
    }
    from += 2 * kVectorBytes;
    residual += step;
    to += kVectorBytes;
  });
}

// Makes codes of products that were added to `start`. That puts the lowest code at -128, where
// saturation clamps for nothing. It sets the core's modes for as long as it lives.
class Rounder {
 public:
  using Products = aie::accum<acc64, kPair>;
  const Products start;

  GEMM_INLINE explicit Rounder(const Rounding &how)
      : start(all_halves(-128 - how.low), how.shift),
        shift_(how.shift),
        highest_(aie::broadcast<int8_t, kPair>(int8_t(how.high - how.low - 128))),
        to_codes_(aie::broadcast<int8_t, kPair>(int8_t(how.low + 128 + how.zero_point))) {
    aie::set_saturation(aie::saturation_mode::saturate);
    // After an odd start, a tie that should go to an even step lies beside an odd one.
    aie::set_rounding(how.low & 1 ? aie::rounding_mode::conv_odd : aie::rounding_mode::conv_even);
  }
  GEMM_INLINE ~Rounder() { floats::set_modes(); }

  GEMM_INLINE Bytes codes(Products products) const {
    return aie::add(aie::min(products.to_vector<int16_t>(shift_).pack(), highest_), to_codes_);
  }

 private:
  const int shift_;
  const Bytes highest_, to_codes_;
};

GEMM_OUTLINE void requantise(const ElementWise &command, const uint8_t *parameters,
                             uint8_t *__restrict to, const uint8_t *__restrict from,
                             const uint8_t *__restrict factor_row,
                             const uint8_t *__restrict offset_row) {
  Periodic factors(factor_row, command.constants & 2 ? kVectorBytes : command.period);
  Periodic offsets(offset_row, command.constants & 4 ? kVectorBytes : command.period);
  const Rounder rounder(*reinterpret_cast<const Rounding *>(parameters));
  repeat<kLeastPairs>(command.vectors >> 1, [&]() GEMM_INLINE_BODY {
    const auto sums = aie::sub(load_pair<int32_t>(from), offsets.next_pair());
    store_pair(to, rounder.codes(aie::mac(rounder.start, sums, factors.next_pair())));
    from += 2 * kVectorBytes, to += kPair;
  });
}

// It goes down two columns of blocks, two rows a trip, so that their factors stay in registers.
GEMM_OUTLINE void requantise_blocks(const RequantiseBlocks &command, uint8_t *__restrict to,
                                    const uint8_t *__restrict from,
                                    const uint8_t *__restrict factor_row,
                                    const uint8_t *__restrict offset_row) {
  constexpr int kBlockBytes = kBlock * sizeof(int32_t), kTripsInBlock = kSide / 2;
  const int columns = command.columns;
  const int to_block_below = columns * kSide * sizeof(int32_t) - kBlockBytes + kVectorBytes;
  const auto for_two_rows = [](const uint8_t *row) GEMM_INLINE_BODY {
    const auto *words = reinterpret_cast<const int32_t *>(row);
    const auto left = aie::load_v<kSide>(words), right = aie::load_v<kSide>(words + kSide);
    return aie::concat(left, left, right, right);
  };
  const Rounder rounder(command.rounding);
  repeat<1>(columns >> 4, [&]() GEMM_INLINE_BODY {
    const auto factors = for_two_rows(factor_row);
    const auto start = aie::msc(rounder.start, for_two_rows(offset_row), factors);
    const uint8_t *sums = from;
    auto *row = reinterpret_cast<int8_t *>(to);
    unsigned trip = 0;
    repeat<kTripsInBlock>(command.row_pairs, [&]() GEMM_INLINE_BODY {
      const auto both = aie::concat(load_words(sums), load_words(sums + kBlockBytes));
      const Bytes codes = rounder.codes(aie::mac(start, both, factors));
      aie::store_v(row, aie::filter_even(codes, kSide));
      aie::store_v(row + columns, aie::filter_odd(codes, kSide));
      row += 2 * columns;
      sums += ++trip % kTripsInBlock ? kVectorBytes : to_block_below;
    });
    from += 2 * kBlockBytes, to += kWords;
    factor_row += command.factor_step, offset_row += command.offset_step;
  });
}

GEMM_OUTLINE void rescale(const ElementWise &command, const uint8_t *parameters,
                          uint8_t *__restrict to, const uint8_t *__restrict a,
                          const uint8_t *__restrict c) {
  const auto &how = *reinterpret_cast<const Rescaling *>(parameters);
  const Term first = how.a, second = how.c;
  const auto centred = [](const uint8_t *from, const Term &term) GEMM_INLINE_BODY {
    const Bytes codes = aie::add(load_pair<int8_t>(from), int8_t(term.flip));
    return aie::sub(codes.unpack(), int16_t(term.zero_point));
  };
  const Rounder rounder(how.rounding);
  repeat<kLeastPairs>(command.vectors >> 1, [&]() GEMM_INLINE_BODY {
    const auto product = aie::mac(rounder.start, centred(a, first), first.factor);
    store_pair(to, rounder.codes(aie::mac(product, centred(c, second), second.factor)));
    a += kPair, c += kPair, to += kPair;
  });
}

// Peano cannot tell a table's loads from any store, and keeps them in order. So that trips still
// overlap, each stores the entries of the one before. The first stores its own keys.
GEMM_OUTLINE void look_up(const ElementWise &command, const uint8_t *entries, uint8_t *to,
                          const uint8_t *__restrict from) {
  using Table = aie::lut<4, uint8_t>;
  const Table table(256, entries, entries);
  aie::parallel_lookup<uint8_t, Table, aie::lut_oor_policy::truncate> lookup(table);
  auto late = load_pair<uint8_t>(from);
  uint8_t *place = to;
  repeat<3>(command.vectors >> 1, [&]() GEMM_INLINE_BODY {
    const auto found = lookup.fetch(load_pair<uint8_t>(from));
    store_pair(place, late);
    late = found;
    place = to;
    from += kPair, to += kPair;
  });
  store_pair(place, late);
}

}  // namespace gemm::element_wise
