// Between the formats of tensors and working values.
#pragma once

#include "common/floats.h"
#include "pool/copies.h"

namespace pool {

using Floats = aie::vector<float, 32>;

// Input elements to turn into working values.
struct Load {
  Address source;
  uint8_t *target;  // a whole block
  int elements;
  int lead;  // how many elements come before the first row's, so that the target is aligned
  uint32_t first_index;  // of the first row, for a maximum with indices
};

// Adding an integer to this float leaves the integer in the low bits.
constexpr float kIntegerBias = 0x1.8p23f;
constexpr int32_t kIntegerBiasBits = 0x4b400000;

inline uint8_t sign_bit_of(Format format) { return format == kI8 ? 0x80 : 0; }

// The first 32 bytes, as signed or unsigned numbers.
inline Halves widened_bytes(Bytes bytes, uint8_t sign_bit) {
  const auto biased = aie::add(bytes, sign_bit).extract<32>(0).unpack();
  return aie::sub(as<int16_t>(biased), int16_t(sign_bit));
}

inline aie::vector<uint8_t, 32> low_bytes(Halves halves) {
  return aie::filter_even(as<uint8_t>(halves), 1);
}

inline aie::vector<uint8_t, 32> low_bytes(aie::vector<int32_t, 32> words) {
  return low_bytes(aie::filter_even(as<int16_t>(words), 1));
}

// Calls `convert` on every `kSourceStep` bytes, and stores the vectors that it returns.
template <int kSourceStep, int kItemBytes, typename Convert>
inline void convert_input(uint8_t *memory, const Load &load, Convert convert) {
  int offset = load.source;
  map<kSourceStep>(load.target, memory + block_of(offset), load.elements * kItemBytes,
                   [&](const uint8_t *block) {
                     if constexpr (kSourceStep == kBlock) {
                       return convert(load_from(block, within_block(offset)));
                     } else {
                       offset += kSourceStep;
                       return convert(load_from(memory, offset - kSourceStep));
                     }
                   });
}

// Any input format to f32, exactly. `then` maps the bits, 16 or 32 elements at a time.
template <typename Then>
inline void load_floats(Format format, uint8_t *memory, const Load &load, Then then) {
  if (format == kF32) {
    convert_input<64, 4>(memory, load, [&](Bytes raw) { return then(as<int32_t>(raw)); });
  } else if (format == kBf16) {
    convert_input<64, 2>(memory, load, [&](Bytes raw) {
      return then(floats::shifted_up(as<int16_t>(raw), 16));
    });
  } else if (format == kF16) {
    convert_input<64, 2>(memory, load, [&](Bytes raw) {
      return then(as<int32_t>(floats::from_f16(as<int16_t>(raw))));
    });
  } else {
    const uint8_t sign_bit = sign_bit_of(format);
    convert_input<32, 1>(memory, load, [&](Bytes raw) {
      const auto words = floats::shifted_up(widened_bytes(raw, sign_bit), 0);
      const Floats biased = as<float>(aie::add(words, kIntegerBiasBits));
      return then(as<int32_t>(aie::sub(biased, aie::broadcast<float, 32>(kIntegerBias))));
    });
  }
}

// Calls `convert` on every 32 words, and stores the vectors that it returns.
template <typename Convert>
inline void convert_words(uint8_t *target, const uint8_t *source, int elements, Convert convert) {
  map<2 * kBlock>(target, source, 4 * elements, [&](const uint8_t *blocks) {
    return convert(as<int32_t>(aie::load_v<2 * kBlock>(blocks)));
  });
}

// From f32 results to a float format. Returns where the result lies.
[[gnu::noinline]] inline Address store_floats(const Job &job, uint8_t *memory, int elements) {
  uint8_t *target = memory + job.at.output;
  const uint8_t *source = memory + job.at.results;
  if (job.target_format == kF32) return job.at.results;
  if (job.target_format == kBf16) {
    convert_words(target, source, elements, [](auto x) { return floats::to_bf16(as<float>(x)); });
  } else {
    convert_words(target, source, elements, [](auto x) { return floats::to_f16(as<float>(x)); });
  }
  return job.at.output;
}

// Partial results travel between levels as they are, with a value's two fields side by side.
template <typename Vector>
inline void load_partials(uint8_t *memory, const Load &load, int item_bytes) {
  if constexpr (Vector::kFields == 1) {
    copy(load.target, 0, memory, load.source, load.elements * item_bytes);
  } else {
    for (int block = 0; block < blocks_for(4 * load.elements); ++block) {
      const Address source = load.source + 2 * block * kBlock;
      const auto [low, high] =
          aie::interleave_unzip(load_from(memory, source), load_from(memory, source + kBlock), 4);
      Vector{{low, high}}.store(load.target + block * kBlock);
    }
  }
}

template <typename Vector>
inline Address store_partials(const Job &job, uint8_t *memory, int elements) {
  if constexpr (Vector::kFields == 1) {
    return job.at.results;
  } else {
    uint8_t *target = memory + job.at.output;
    map<kBlock>(target, memory + job.at.results, 4 * elements, [](const uint8_t *block) {
      const Vector values = Vector::load(block);
      const auto [first, second] = aie::interleave_zip(values.field[0], values.field[1], 4);
      return aie::concat(first, second);
    });
    return job.at.output;
  }
}

}  // namespace pool
