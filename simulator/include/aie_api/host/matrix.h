// Small matrix products, and the bfp16 block format.
#pragma once

#include "numerics.h"

namespace aie::host {

// Adds `product` of a (M x K) and b (K x N, or N x K if BTransposed) to c, in the order of k.
template <unsigned M, unsigned K, unsigned N, bool BTransposed = false, typename T, typename F>
AIE_INLINE Elements<T, M * N> add_products(Elements<T, M * N> c, const Elements<T, M * K> &a,
                                        const Elements<T, K * N> &b, F product) {
    AIE_UNROLL
    for (unsigned k = 0; k < K; ++k) {
        const auto column = permute<M * N>(a, [=](auto at) { return at / N * K + k; });
        const auto row = permute<M * N>(
            b, [=](auto at) { return BTransposed ? at % N * K + k : at % N + k * N; });
        c = map<T>([=](auto sum, auto x, auto y) { return sum + product(x, y); }, c, column, row);
    }
    return c;
}

inline constexpr auto times = [](auto x, auto y) { return x * y; };

// Each 32-bit element holds two 16-bit integers. This is the sum of their two products, one host
// instruction.
inline constexpr auto pair_products = [](auto x, auto y) {
    using R = decltype(x);
#if defined(__AVX512BW__) && defined(__clang__)
    if constexpr (sizeof(R) == 64)
        return (R)__builtin_ia32_pmaddwd512(reinterpret<short>(x), reinterpret<short>(y));
#elif defined(__AVX512BW__)
    if constexpr (sizeof(R) == 64)
        return (R)__builtin_ia32_pmaddwd512_mask(reinterpret<short>(x), reinterpret<short>(y),
                                                 Raw<int, 16>{}, 0xFFFF);
#elif defined(__AVX2__)
    if constexpr (sizeof(R) == 32)
        return (R)__builtin_ia32_pmaddwd256(reinterpret<short>(x), reinterpret<short>(y));
#endif
    const auto high = [](R pairs) { return reinterpret<int32_t>(pairs) >> 16; };
    return (R)(high(x) * high(y) + high(x << 16) * high(y << 16));
};

template <typename T, unsigned N>
AIE_INLINE Elements<uint32_t, N / 2> as_pairs(const Elements<T, N> &bytes) {
    return recast<uint32_t>(convert_elements<int16_t>(bytes));
}

template <unsigned N>
AIE_INLINE Elements<float, N> float_results(const Elements<float, N> &floats) {
    return map<float>([](auto raw) { return float_result(raw); }, floats);
}

template <unsigned M, unsigned K, unsigned N, typename C, typename A, typename B>
AIE_OUT_OF_LINE Elements<C, M * N>
matrix_mac(const Elements<C, M * N> &c, const Elements<A, M * K> &a, const Elements<B, K * N> &b) {
    if constexpr (sizeof(A) == 1) {
        const auto paired_rows = permute<K * N>(
            b, [](auto at) { return at / (2 * N) * (2 * N) + at % 2 * N + at / 2 % N; });
        return recast<C>(add_products<M, K / 2, N>(recast<uint32_t>(c), as_pairs(a),
                                                   as_pairs(paired_rows), pair_products));
    } else if constexpr (std::is_integral_v<C>) {
        using U = Unsigned<sizeof(C)>; // sums wrap
        return recast<C>(add_products<M, K, N>(recast<U>(c), recast<U>(convert_elements<C>(a)),
                                               recast<U>(convert_elements<C>(b)), times));
    } else if constexpr (std::is_same_v<A, float>) {
        return float_results(
            add_products<M, K, N>(c, a, b, [](auto x, auto y) { return emulated_product(x, y); }));
    } else {
        return float_results(add_products<M, K, N>(c, factors(a), factors(b), times));
    }
}

// 64 values in blocks of eight: 64 mantissas, then each block's exponent. The rest is unused.
using Blocks = Elements<int8_t, 128>;
inline constexpr unsigned block_values = 8, block_count = 8, block_bytes = 9, first_exponent = 64;

AIE_INLINE Elements<int32_t, 64> greatest_in_block(Elements<int32_t, 64> values) {
    AIE_UNROLL
    for (unsigned distance = 1; distance < block_values; distance *= 2)
        values = map<int32_t>([](auto a, auto b) { return a > b ? a : b; }, values,
                              permute<64>(values, [=](auto at) { return at ^ distance; }));
    return values;
}

// A template only so that programs without bfp16 do not pay to compile it; likewise below.
template <typename Floats> AIE_OUT_OF_LINE Blocks to_blocks(const Floats &floats) {
    const auto bits = recast<int32_t>(floats);
    const auto mantissas_under = [&](const auto &exponents) {
        return map<int32_t>(
            [](auto raw, auto shared) {
                const auto own = raw >> 23 & 0xFF;
                const auto size = own == 0 ? 0 : (raw & 0x7FFFFF) | 0x800000;
                const auto shift = shared - own + 17;
                return shift_and_round(raw < 0 ? -size : size, shift > 31 ? 31 : shift);
            },
            bits, exponents);
    };
    auto exponents =
        greatest_in_block(map<int32_t>([](auto raw) { return raw >> 23 & 0xFF; }, bits));
    // A block in which a mantissa rounds up to 128 is redone one exponent higher.
    exponents = map<int32_t>(
        [](auto shared, auto top) { return ((top > 127) & (shared < 255)) ? shared + 1 : shared; },
        exponents, greatest_in_block(mantissas_under(exponents)));
    Blocks blocks{};
    paste(blocks, 0, convert_elements<int8_t>(mantissas_under(exponents)));
    paste(blocks, first_exponent, convert_elements<int8_t>(permute<16>(exponents, [](auto at) {
              return at % block_count * block_values;
          })));
    return blocks;
}

template <typename B> AIE_INLINE Elements<uint32_t, 16> exponents_of(const B &blocks) {
    return convert_elements<uint32_t>(recast<uint8_t>(slice<16>(blocks, first_exponent)));
}

template <typename B> AIE_INLINE Elements<float, 64> from_blocks(const B &blocks) {
    return map<float>(
        [](auto mantissa, auto exponent) {
            const auto scale = reinterpret<float>(exponent == 255 ? chip_nan : exponent << 23);
            return convert<float>(mantissa) * (1.0f / 64) * scale;
        },
        convert_elements<int32_t>(slice<64>(blocks, 0)),
        permute<64>(exponents_of(blocks), [](auto at) { return at / block_values; }));
}

// The eight products of a pair of blocks sum exactly; the chip adds that sum to c.
template <typename B>
AIE_OUT_OF_LINE Elements<float, 64> blocks_mac(const Elements<float, 64> &c, const B &a,
                                            const B &b_transposed) {
    const auto sums =
        add_products<8, 4, 8, true>(Elements<uint32_t, 64>{}, as_pairs(slice<64>(a, 0)),
                                    as_pairs(slice<64>(b_transposed, 0)), pair_products);
    return map<float>(
        [](auto before, auto sum, auto row, auto column) {
            // The scale can lie outside a float's range, so it is applied in two halves.
            const auto both = reinterpret<int32_t>(row + column) - 12;
            const auto scale = [](auto biased) {
                return reinterpret<float>((biased < 0 ? 0 : biased) << 23);
            };
            const auto scaled = convert<float>(reinterpret<int32_t>(sum)) * scale(both >> 1) *
                                scale(both - (both >> 1));
            return float_result(((row == 255) | (column == 255)) ? __builtin_nanf("")
                                                                 : before + scaled);
        },
        c, sums, permute<64>(exponents_of(a), [](auto at) { return at / 8; }),
        permute<64>(exponents_of(b_transposed), [](auto at) { return at % 8; }));
}

// In memory a block is its exponent, then its mantissas.
template <typename B> AIE_INLINE B read_blocks(const int8_t *memory) {
    B stored;
    copy_bytes<64>(&stored, memory);
    copy_bytes<64>((char *)&stored + 64,
                   memory + block_count); // so the last bytes end its second half
    return permute<B::size>(stored, [](auto at) {
        const auto source =
            at < first_exponent ? at + at / block_values + 1 : at % block_count * block_bytes;
        return source < 64 ? source : source + (64 - block_count);
    });
}

template <typename B> AIE_INLINE void write_blocks(int8_t *memory, const B &blocks) {
    AIE_UNROLL
    for (unsigned block = 0; block < block_count; ++block) {
        memory[block * block_bytes] = blocks.template read<int8_t>(first_exponent + block);
        __builtin_memcpy(memory + block * block_bytes + 1,
                         (const char *)&blocks + block * block_values, block_values);
    }
}

} // namespace aie::host
