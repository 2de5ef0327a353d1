// Small matrix products, and the bfp16 block format.
#pragma once

#include "numerics.h"

namespace aie::host {

// Adds `product` of a (M x K) and b (K x N, or N x K if BTransposed) to c, in the order of k.
template <unsigned M, unsigned K, unsigned N, bool BTransposed = false, typename T, typename F>
AIE_INLINE Lanes<T, M * N> add_products(Lanes<T, M * N> c, const Lanes<T, M * K> &a, const Lanes<T, K * N> &b, F product) {
    AIE_UNROLL for (unsigned k = 0; k < K; ++k) {
        const auto column = permute<M * N>(a, [=](auto at) { return at / N * K + k; });
        const auto row = permute<M * N>(b, [=](auto at) { return BTransposed ? at % N * K + k : at % N + k * N; });
        c = map<T>([=](auto sum, auto x, auto y) { return sum + product(x, y); }, c, column, row);
    }
    return c;
}

inline constexpr auto times = [](auto x, auto y) { return x * y; };

template <unsigned N> AIE_INLINE Lanes<float, N> float_results(const Lanes<float, N> &floats) {
    return map<float>([](auto raw) { return float_result(raw); }, floats);
}

template <unsigned M, unsigned K, unsigned N, typename C, typename A, typename B>
AIE_OUT_OF_LINE Lanes<C, M * N> matrix_mac(const Lanes<C, M * N> &c, const Lanes<A, M * K> &a, const Lanes<B, K * N> &b) {
    if constexpr (std::is_integral_v<C>) {
        using U = Unsigned<sizeof(C)>; // sums wrap
        return recast<C>(add_products<M, K, N>(recast<U>(c), recast<U>(convert_lanes<C>(a)), recast<U>(convert_lanes<C>(b)), times));
    } else if constexpr (std::is_same_v<A, float>) {
        return float_results(add_products<M, K, N>(c, a, b, [](auto x, auto y) { return emulated_product(x, y); }));
    } else {
        return float_results(add_products<M, K, N>(c, factors(a), factors(b), times));
    }
}

// 64 values in blocks of eight: 64 mantissas, then each block's exponent. The rest is unused.
using Blocks = Lanes<int8_t, 128>;
inline constexpr unsigned block_values = 8, block_count = 8, block_bytes = 9, first_exponent = 64;

AIE_INLINE Lanes<int32_t, 64> greatest_in_block(Lanes<int32_t, 64> values) {
    AIE_UNROLL for (unsigned distance = 1; distance < block_values; distance *= 2)
        values = map<int32_t>([](auto a, auto b) { return a > b ? a : b; }, values,
                              permute<64>(values, [=](auto at) { return at ^ distance; }));
    return values;
}

// A template only so that programs without bfp16 do not pay to compile it; likewise below.
template <typename Floats> AIE_OUT_OF_LINE Blocks to_blocks(const Floats &floats) {
    const auto bits = recast<int32_t>(floats);
    const auto mantissas_under = [&](const auto &exponents) {
        return map<int32_t>([](auto raw, auto shared) {
            const auto own = raw >> 23 & 0xFF;
            const auto size = own == 0 ? 0 : (raw & 0x7FFFFF) | 0x800000;
            const auto shift = shared - own + 17;
            return shift_and_round(raw < 0 ? -size : size, shift > 31 ? 31 : shift);
        }, bits, exponents);
    };
    auto exponents = greatest_in_block(map<int32_t>([](auto raw) { return raw >> 23 & 0xFF; }, bits));
    // A block in which a mantissa rounds up to 128 is redone one exponent higher.
    exponents = map<int32_t>([](auto shared, auto top) { return ((top > 127) & (shared < 255)) ? shared + 1 : shared; },
                             exponents, greatest_in_block(mantissas_under(exponents)));
    Blocks blocks{};
    paste(blocks, 0, convert_lanes<int8_t>(mantissas_under(exponents)));
    paste(blocks, first_exponent, convert_lanes<int8_t>(permute<16>(exponents, [](auto at) { return at % block_count * block_values; })));
    return blocks;
}

template <typename B> AIE_INLINE Lanes<float, 64> from_blocks(const B &blocks) {
    const auto exponents = convert_lanes<uint32_t>(recast<uint8_t>(slice<16>(blocks, first_exponent)));
    return map<float>([](auto mantissa, auto exponent) {
        const auto scale = reinterpret<float>(exponent == 255 ? chip_nan : exponent << 23);
        return convert<float>(mantissa) * (1.0f / 64) * scale;
    }, convert_lanes<int32_t>(slice<64>(blocks, 0)), permute<64>(exponents, [](auto at) { return at / block_values; }));
}

// The eight products of a pair of blocks sum exactly; the chip adds that sum to c.
template <typename B> AIE_OUT_OF_LINE Lanes<float, 64> blocks_mac(const Lanes<float, 64> &c, const B &a, const B &b_transposed) {
    const auto sums = add_products<8, 8, 8, true>(Lanes<float, 64>{}, from_blocks(a), from_blocks(b_transposed), times);
    return map<float>([](auto x, auto y) { return float_result(x + y); }, c, sums);
}

// In memory a block is its exponent, then its mantissas.
template <typename B> AIE_INLINE B read_blocks(const int8_t *memory) {
    B blocks{};
    AIE_UNROLL for (unsigned block = 0; block < block_count; ++block) {
        blocks.write(first_exponent + block, memory[block * block_bytes]);
        __builtin_memcpy((char *)&blocks + block * block_values, memory + block * block_bytes + 1, block_values);
    }
    return blocks;
}

template <typename B> AIE_INLINE void write_blocks(int8_t *memory, const B &blocks) {
    AIE_UNROLL for (unsigned block = 0; block < block_count; ++block) {
        memory[block * block_bytes] = blocks.template read<int8_t>(first_exponent + block);
        __builtin_memcpy(memory + block * block_bytes + 1, (const char *)&blocks + block * block_values, block_values);
    }
}

} // namespace aie::host
