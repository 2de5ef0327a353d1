// Maxima, taken on integer keys so that they are exact for every input.
#pragma once

#include "common/floats.h"
#include "pool/formats.h"

namespace pool {

// Ordered integers, rotated so that -inf is the least. Negative NaNs wrap round to the top, where
// the positive ones are, so every NaN wins. `rotation` has the bits of the format's fraction set.
template <typename F, typename Vector>
inline Vector key_of(Vector bits, typename F::Bits rotation) {
  return aie::sub(floats::ordered<F>(bits), rotation);
}

template <typename F, typename Vector>
inline Vector value_of(Vector key, typename F::Bits rotation) {
  return floats::ordered<F>(aie::add(key, rotation));
}

template <typename F>
constexpr typename F::Bits kFraction = F::kMagnitude - F::kInfinity;

template <typename Key, Key kLeast>
struct MaxOf {
  using Vector = Values<1>;
  static constexpr int kItemBytes = sizeof(Key);

  static Vector identity() { return {{filled_with(kLeast)}}; }
  static Vector combine(const Vector &a, const Vector &b) {
    return {{as<uint8_t>(aie::max(as<Key>(a.field[0]), as<Key>(b.field[0])))}};
  }
};

struct Max8 : MaxOf<uint8_t, 0> {
  static void load(const Job &job, uint8_t *memory, const Load &load) {
    const uint8_t sign_bit = sign_bit_of(job.source_format);
    convert_input<64, 1>(memory, load, [&](Bytes raw) { return aie::add(raw, sign_bit); });
  }

  static Address finish(const Job &job, uint8_t *memory, const RowDivisor &, int elements) {
    if (const uint8_t sign_bit = sign_bit_of(job.target_format)) {
      map_in_place<uint8_t>(memory + job.at.results, elements,
                            [&](Bytes key) { return aie::add(key, sign_bit); });
    }
    return job.at.results;
  }
};

struct Max16 : MaxOf<int16_t, INT16_MIN> {
  static int16_t rotation_of(Format format) {
    return format == kF16 ? kFraction<floats::F16> : kFraction<floats::BF16>;
  }

  static void load(const Job &job, uint8_t *memory, const Load &load) {
    const int16_t rotation = rotation_of(job.source_format);
    convert_input<64, 2>(
        memory, load, [&](Bytes raw) { return key_of<floats::F16>(as<int16_t>(raw), rotation); });
  }

  static Address finish(const Job &job, uint8_t *memory, const RowDivisor &, int elements) {
    const int16_t rotation = rotation_of(job.target_format);
    map_in_place<int16_t>(memory + job.at.results, elements,
                          [&](Halves key) { return value_of<floats::F16>(key, rotation); });
    return job.at.results;
  }
};

// From any format, in f32.
struct Max32 : MaxOf<int32_t, INT32_MIN> {
  using F32 = floats::F32;

  static void load(const Job &job, uint8_t *memory, const Load &load) {
    load_floats(job.source_format, memory, load,
                [](auto bits) { return key_of<F32>(bits, kFraction<F32>); });
  }

  static Address finish(const Job &job, uint8_t *memory, const RowDivisor &, int elements) {
    const Words empty = aie::broadcast<int32_t, 16>(job.empty_maximum);
    const Words lowest = key_of<F32>(empty, kFraction<F32>);
    map_in_place<int32_t>(memory + job.at.results, elements, [&](Words key) {
      return value_of<F32>(aie::max(key, lowest), kFraction<F32>);
    });
    return store_exactly(job, memory, elements);
  }

  static Address store_exactly(const Job &job, uint8_t *memory, int elements) {
    if (job.target_item_bytes > 1) return store_floats(job, memory, elements);
    convert_words(memory + job.at.output, memory + job.at.results, elements, [](auto bits) {
      const Floats biased = aie::add(as<float>(bits), aie::broadcast<float, 32>(kIntegerBias));
      return low_bytes(as<int32_t>(biased));
    });
    return job.at.output;
  }
};

// A key, and a rank that breaks ties as PyTorch does: the first of equal numbers, and the last
// NaN. The key is the magnitude's bits with the number's sign, so the two zeros are equal. The rank
// is a NaN's index and the complement of any other. Padding has rank 0.
struct Argmax {
  using Vector = Values<2>;
  using F32 = floats::F32;
  static constexpr int kItemBytes = 4;
  static constexpr int32_t kNanKey = F32::kNan;
  static constexpr int32_t kNoIndex = -1;

  static Vector identity() { return {{filled_with(int32_t(INT32_MIN)), filled_with(int32_t(0))}}; }

  static Vector combine(const Vector &a, const Vector &b) {
    const Words key_a = as<int32_t>(a.field[0]), key_b = as<int32_t>(b.field[0]);
    const auto rank_a = as<uint32_t>(a.field[1]), rank_b = as<uint32_t>(b.field[1]);
    auto rank = aie::select(aie::max(rank_a, rank_b), rank_b, aie::lt(key_a, key_b));
    rank = aie::select(rank, rank_a, aie::lt(key_b, key_a));
    return {{as<uint8_t>(aie::max(key_a, key_b)), as<uint8_t>(rank)}};
  }

  // Its own inverse, but for -0.
  static Words signed_size(Words bits) {
    return aie::select(bits, aie::sub(F32::kSign, bits), aie::lt(bits, int32_t(0)));
  }

  static void load(const Job &job, uint8_t *memory, const Load &load) {
    load_floats(job.source_format, memory, load, [](auto bits) { return bits; });
    const uint32_t first_index = load.first_index;
    const Address first_rank = job.at.ranks - load.lead * kItemBytes;
    const uint8_t *ranks = memory + block_of(first_rank);
    uint8_t *block = load.target;
    for_each_target(block, kBlock, blocks_for(load.elements * kItemBytes), [&](uint8_t *to) {
      const Words bits = load_as<int32_t>(block);
      const auto nan = floats::is_nan<F32>(bits);
      const Words key = aie::select(signed_size(bits), kNanKey, nan);
      // The table has the ranks for a first index of 0.
      auto rank = as<uint32_t>(load_from(ranks, within_block(first_rank)));
      rank = aie::sub(aie::max(rank, first_index), first_index);
      rank = aie::select(rank, aie::bit_not(rank), nan);
      Vector{{as<uint8_t>(key), as<uint8_t>(rank)}}.store(to);
      block += kBlock;
      ranks += kBlock;
    });
  }

  static Address finish(const Job &job, uint8_t *memory, const RowDivisor &, int elements) {
    if (job.target_format == kIndex) return finish_indices(job, memory, elements);
    const Words lowest = signed_size(aie::broadcast<int32_t, 16>(job.empty_maximum));
    map_in_place<int32_t>(memory + job.at.results, elements,
                          [&](Words key) { return signed_size(aie::max(key, lowest)); });
    return Max32::store_exactly(job, memory, elements);
  }

  // Turns the two fields into the two halves of an int64.
  static Address finish_indices(const Job &job, uint8_t *memory, int elements) {
    uint8_t *block = memory + job.at.results;
    for_each_target(block, kBlock, blocks_for(elements * kItemBytes), [&](uint8_t *to) {
      const Words rank = load_as<int32_t>(block + kFieldDistance);
      const auto nan = aie::eq(load_as<int32_t>(block), kNanKey);
      const Words low = aie::select(aie::bit_not(rank), rank, nan);
      const Words high = aie::select(int32_t(0), kNoIndex, aie::eq(low, kNoIndex));
      Vector{{as<uint8_t>(low), as<uint8_t>(high)}}.store(to);
      block += kBlock;
    });
    return store_partials<Vector>(job, memory, elements);
  }
};

}  // namespace pool
