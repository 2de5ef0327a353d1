// Sums, and their division by the number of taps. A window's divisor is its row's count of taps,
// from a RowDivisor, times its column's, from a table.
#pragma once

#include "pool/formats.h"
#include "pool/mantissas.h"
#include "pool/roots.h"
#include "pool/means16.h"

namespace pool {

// From any format, in f32.
struct FloatSum {
  using Vector = Values<1>;
  static constexpr int kItemBytes = 4;
  static constexpr bool kAlignsRows = true;  // The host does, for a quicker fused 3x3 pass.

  static Vector identity() { return {{filled_with(int32_t(0))}}; }
  static Vector combine(const Vector &a, const Vector &b) {
    return {{as<uint8_t>(aie::add(as<float>(a.field[0]), as<float>(b.field[0])))}};
  }

  // A global mean adds thousands of tiles, so their total carries its rounding error (Kahan).
  static void add_compensated(uint8_t *to, const uint8_t *so_far, int to_lost, const uint8_t *more,
                              bool none_lost) {
    const Words lost =
        aie::select(load_as<int32_t>(so_far + to_lost), int32_t(0), aie::mask<16>(none_lost));
    const auto before = load_as<float>(so_far);
    const auto term = aie::add(load_as<float>(more), as<float>(lost));
    const auto after = aie::add(before, term);
    const Words error = as<int32_t>(aie::sub(term, aie::sub(after, before)));
    const auto not_finite = aie::ge(mantissas::exponent_of(error), floats::F32::kInfinity);
    store_bytes(to, after);
    store_bytes(to + to_lost, aie::select(error, int32_t(0), not_finite));
  }

  static void load(const Job &job, uint8_t *memory, const Load &load) {
    load_floats(job.source_format, memory, load, [](auto bits) { return bits; });
  }

  static void divide_by_columns(const Job &job, uint8_t *memory, int elements) {
    if (!job.column_divisor_step) return;
    const uint8_t *divisors = memory + job.at.column_divisors;
    map_in_place<int32_t>(memory + job.at.results, elements, [&](Words sum) {
      const Words reciprocal = load_as<int32_t>(divisors);
      const Words exponent = load_as<int32_t>(divisors + kBlock);
      divisors += 2 * kBlock;
      return mantissas::quotient(sum, reciprocal, exponent);
    });
  }

  // Where all columns are alike, the host has put their count into the row's reciprocal.
  static void divide_by_row(uint8_t *sums, const RowDivisor &row, int elements) {
    if (!row.exponent) return;
    const Words reciprocal = aie::broadcast<int32_t, 16>(row.reciprocal);
    const Words exponent = aie::broadcast<int32_t, 16>(row.exponent);
    map_in_place<int32_t>(sums, elements, [&](Words sum) {
      return mantissas::quotient(sum, reciprocal, exponent);
    });
  }

  static Address finish(const Job &job, uint8_t *memory, const RowDivisor &row, int elements) {
    divide_by_columns(job, memory, elements);
    uint8_t *sums = memory + job.at.results, *target = memory + job.at.output;
    if (job.target_format == kF32) {
      divide_by_row(sums, row, elements);
      return job.at.results;
    }
    if (job.target_format == kBf16) {
      means16::to_bf16(target, sums, row, elements);
    } else {
      means16::to_f16(target, sums, row, elements);
    }
    return job.at.output;
  }
};

// For rms and l2.
struct SquareSum : FloatSum {
  static constexpr bool kAlignsRows = false;  // Program memory has no room for that loop.

  static void load(const Job &job, uint8_t *memory, const Load &load) {
    if (job.source_format == kBf16) {
      convert_input<64, 2>(memory, load, [](Bytes raw) {
        return aie::mul_square(as<bfloat16>(raw)).to_vector<float>();
      });
      return;
    }
    FloatSum::load(job, memory, load);
    map_in_place<int32_t>(load.target, load.elements,
                          [](Words bits) { return mantissas::square(bits); });
  }

  static Address finish(const Job &job, uint8_t *memory, const RowDivisor &row, int elements) {
    divide_by_columns(job, memory, elements);
    divide_by_row(memory + job.at.results, row, elements);
    roots::take_roots(memory + job.at.results, memory + job.at.output, elements,
                      /*rough=*/job.target_format != kF32);
    return store_floats(job, memory, elements);
  }
};

// Bytes, in windows of at most 64 taps.
struct Sum16 {
  using Vector = Values<1>;
  static constexpr int kItemBytes = 2;
  static constexpr int kReciprocalBits = 15;
  // The host found that one product with the row's reciprocal rounds every possible sum rightly.
  static constexpr int kReciprocalIsExact = 1;

  static Vector identity() { return {{filled_with(int16_t(0))}}; }
  static Vector combine(const Vector &a, const Vector &b) {
    return {{as<uint8_t>(aie::add(as<int16_t>(a.field[0]), as<int16_t>(b.field[0])))}};
  }

  static void load(const Job &job, uint8_t *memory, const Load &load) {
    const uint8_t sign_bit = sign_bit_of(job.source_format);
    convert_input<32, 1>(memory, load, [&](Bytes raw) { return widened_bytes(raw, sign_bit); });
  }

  static Halves product(Halves a, Halves b, int shift = 0) {
    return aie::mul<acc32>(a, b).to_vector<int16_t>(shift);
  }

  // The estimate is off by at most one, and the remainder tells which way. Halves go to even.
  static Halves corrected(Halves estimate, Halves sum, Halves divisor) {
    const Halves remainder = aie::sub(sum, product(estimate, divisor));
    const Halves twice = aie::add(remainder, remainder);
    const Halves limit = aie::sub(divisor, aie::bit_and(int16_t(1), estimate));
    const Halves up = aie::select(int16_t(0), int16_t(1), aie::gt(twice, limit));
    const auto down = aie::lt(aie::add(twice, limit), int16_t(0));
    return aie::add(estimate, aie::select(up, int16_t(-1), down));
  }

  static Address finish(const Job &job, uint8_t *memory, const RowDivisor &row, int elements) {
    const Halves row_taps = aie::broadcast<int16_t, 32>(int16_t(row.taps));
    const Halves row_reciprocal = aie::broadcast<int16_t, 32>(int16_t(row.reciprocal));
    uint8_t *target = memory + job.at.output;
    const uint8_t *sums = memory + job.at.results, *divisors = memory + job.at.column_divisors;
    if (row.exponent == kReciprocalIsExact) {
      map<kBlock>(target, sums, elements * kItemBytes, [&](const uint8_t *block) {
        return low_bytes(product(load_as<int16_t>(block), row_reciprocal, kReciprocalBits));
      });
      return job.at.output;
    }
    const int divisor_step = job.column_divisor_step;
    map<kBlock>(target, sums, elements * kItemBytes, [&](const uint8_t *block) {
      const Halves sum = load_as<int16_t>(block);
      const Halves estimate = product(product(sum, row_reciprocal, kReciprocalBits),
                                      load_as<int16_t>(divisors + kBlock), kReciprocalBits);
      const Halves divisor = product(load_as<int16_t>(divisors), row_taps);
      divisors += divisor_step;
      return low_bytes(corrected(estimate, sum, divisor));
    });
    return job.at.output;
  }
};

// Bytes, in integers of one or two words, for larger windows.
template <int kWords>
struct WideSum {
  using Vector = Values<kWords>;
  static constexpr int kItemBytes = 4;

  static Vector extended(Words low) {
    const Words high = aie::select(int32_t(0), int32_t(-1), aie::lt(low, int32_t(0)));
    return Vector::each([&](int i) { return as<uint8_t>(i == 0 ? low : high); });
  }

  static Vector identity() { return extended(aie::broadcast<int32_t, 16>(0)); }

  static auto word(const Vector &value, int i) { return as<uint32_t>(value.field[i]); }
  static auto one_where(aie::mask<16> chosen) {
    return aie::select(uint32_t(0), uint32_t(1), chosen);
  }

  static Vector combine(const Vector &a, const Vector &b) {
    const auto low = aie::add(word(a, 0), word(b, 0));
    return Vector::each([&](int i) {
      if (i == 0) return as<uint8_t>(low);
      const auto carry = one_where(aie::lt(low, word(a, 0)));
      return as<uint8_t>(aie::add(aie::add(word(a, i), word(b, i)), carry));
    });
  }

  static Vector difference(const Vector &a, const Vector &b) {
    return Vector::each([&](int i) {
      const auto plain = aie::sub(word(a, i), word(b, i));
      if (i == 0) return as<uint8_t>(plain);
      return as<uint8_t>(aie::sub(plain, one_where(aie::lt(word(a, 0), word(b, 0)))));
    });
  }

  static aie::mask<16> negative(const Vector &value) {
    return aie::lt(as<int32_t>(value.field[kWords - 1]), int32_t(0));
  }

  static Vector choose(const Vector &a, const Vector &b, aie::mask<16> take_b) {
    return Vector::each(
        [&](int i) { return as<uint8_t>(aie::select(word(a, i), word(b, i), take_b)); });
  }

  // 256 times the product of the two counts, by shifts and adds.
  static Vector scaled_divisor(Words column_taps, uint32_t row_taps) {
    Vector total = identity(), term = extended(aie::upshift(column_taps, 8));
    for (; row_taps; row_taps >>= 1, term = combine(term, term)) {
      if (row_taps & 1) total = combine(total, term);
    }
    return total;
  }

  // Long division, to the eight bits of the result. Halves go to even.
  static Words quotient(Vector rest, const Vector &scaled) {
    // This adds 256 to a negative quotient, which leaves its low byte as it is.
    rest = choose(rest, combine(rest, scaled), negative(rest));
    Words result = aie::broadcast<int32_t, 16>(0);
    LOOP_ROLLED
    for (int bit = 0; bit < 8; ++bit) {
      rest = combine(rest, rest);
      const Vector less = difference(rest, scaled);
      const auto too_small = negative(less);
      rest = choose(less, rest, too_small);
      result = aie::add(aie::add(result, result), aie::select(int32_t(1), int32_t(0), too_small));
    }
    const Vector twice = combine(combine(rest, rest), extended(aie::bit_and(int32_t(1), result)));
    return aie::add(result, as<int32_t>(one_where(negative(difference(scaled, twice)))));
  }

  static void load(const Job &job, uint8_t *memory, const Load &load) {
    const uint8_t sign_bit = sign_bit_of(job.source_format);
    convert_input<32, 1>(memory, load, [&](Bytes raw) {
      return floats::shifted_up(widened_bytes(raw, sign_bit), 0);
    });
    if constexpr (kWords == 2) {
      uint8_t *low = load.target;
      map<kBlock>(low + kFieldDistance, low, load.elements * kItemBytes,
                  [](const uint8_t *block) { return extended(load_as<int32_t>(block)).field[1]; });
    }
  }

  static Address finish(const Job &job, uint8_t *memory, const RowDivisor &row, int elements) {
    const uint8_t *divisors = memory + job.at.column_divisors;
    uint8_t *block = memory + job.at.results;
    Vector scaled = scaled_divisor(load_as<int32_t>(divisors), row.taps);
    for (int left = blocks_for(elements * kItemBytes); left > 0; --left, block += kBlock) {
      store_bytes(block, quotient(Vector::load(block), scaled));
      if (job.column_divisor_step) {
        divisors += job.column_divisor_step;
        scaled = scaled_divisor(load_as<int32_t>(divisors), row.taps);
      }
    }
    convert_words(memory + job.at.output, memory + job.at.results, elements,
                  [](auto words) { return low_bytes(words); });
    return job.at.output;
  }
};

using Sum32 = WideSum<1>;
using Sum64 = WideSum<2>;

}  // namespace pool
