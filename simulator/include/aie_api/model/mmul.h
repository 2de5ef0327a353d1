// aie::mmul, for the dense shapes that each chip has.
#pragma once

#include "block_vector.h"
#include "multiply.h"

namespace aie {

namespace detail {

enum class Inputs { bytes, shorts_by_bytes, shorts, words, bfloat16s, floats, blocks, unsupported };

template <typename A, typename B> constexpr Inputs inputs_of() {
    if constexpr (OneOf<B, bfp16ebs8>)
        return OneOf<A, bfp16ebs8, bfloat16> ? Inputs::blocks : Inputs::unsupported;
    else if constexpr (Float<A>)
        return !OneOf<B, A>     ? Inputs::unsupported
               : sizeof(A) == 2 ? Inputs::bfloat16s
                                : Inputs::floats;
    else if constexpr (!Integer<A> || !Integer<B>)
        return Inputs::unsupported;
    else if constexpr (sizeof(A) != sizeof(B))
        return sizeof(A) == 2 && sizeof(B) == 1 ? Inputs::shorts_by_bytes : Inputs::unsupported;
    else
        return sizeof(A) == 1 ? Inputs::bytes : sizeof(A) == 2 ? Inputs::shorts : Inputs::words;
}

// One shape, with the multiply instructions that it takes and the shuffles that prepare each
// operand.
struct MatrixShape {
    Inputs inputs;
    unsigned m, k, n, accumulator_bits, multiplies, a_shuffles, b_shuffles;
};

inline constexpr MatrixShape matrix_shapes[] = {
#if __AIE_ARCH__ == 20
    {Inputs::bytes, 4, 8, 8, 32, 1, 0, 0},
    {Inputs::bytes, 2, 8, 8, 32, 1, 0, 0},
    {Inputs::bytes, 8, 8, 8, 32, 2, 0, 0},
    {Inputs::bytes, 4, 8, 4, 32, 1, 0, 1},
    {Inputs::bytes, 8, 8, 4, 32, 2, 0, 1},
    {Inputs::shorts_by_bytes, 4, 4, 8, 32, 1, 0, 0},
    {Inputs::shorts_by_bytes, 8, 4, 8, 32, 2, 0, 0},
    {Inputs::shorts, 4, 2, 8, 32, 1, 0, 0},
    {Inputs::shorts, 4, 4, 4, 64, 1, 0, 0},
    {Inputs::shorts, 2, 4, 8, 64, 1, 0, 0},
    {Inputs::shorts, 4, 4, 8, 64, 2, 0, 0},
    {Inputs::words, 4, 2, 4, 64, 2, 0, 2},
    {Inputs::words, 4, 4, 4, 64, 4, 2, 2},
    {Inputs::words, 8, 2, 4, 64, 4, 0, 2},
    {Inputs::bfloat16s, 4, 8, 4, 32, 1, 0, 0},
    {Inputs::bfloat16s, 8, 8, 4, 32, 2, 0, 0},
    {Inputs::bfloat16s, 4, 8, 8, 32, 2, 0, 2},
    {Inputs::bfloat16s, 8, 8, 8, 32, 4, 0, 2},
    {Inputs::floats, 4, 8, 4, 32, 2, 0, 0},
    {Inputs::floats, 4, 1, 4, 32, 1, 2, 1},
    {Inputs::floats, 4, 1, 8, 32, 2, 4, 1},
#else
    {Inputs::bytes, 8, 8, 8, 32, 1, 0, 0},
    {Inputs::bytes, 4, 8, 8, 32, 1, 0, 0},
    {Inputs::shorts_by_bytes, 8, 4, 8, 32, 1, 0, 0},
    {Inputs::shorts, 8, 2, 8, 32, 1, 0, 0},
    {Inputs::shorts, 4, 4, 8, 64, 1, 0, 0},
    {Inputs::shorts, 2, 4, 8, 64, 1, 0, 0},
    {Inputs::words, 4, 2, 8, 64, 2, 0, 2},
    {Inputs::words, 4, 4, 4, 64, 4, 2, 4},
    {Inputs::words, 4, 4, 8, 64, 4, 2, 2},
    {Inputs::words, 8, 2, 8, 64, 4, 0, 2},
    // One element-wise product for each k, and these are the counts for each.
    {Inputs::bfloat16s, 4, 8, 8, 32, 1, 1, 1},
    {Inputs::bfloat16s, 8, 8, 8, 32, 2, 2, 1},
    {Inputs::bfloat16s, 8, 8, 4, 32, 1, 2, 1},
    {Inputs::bfloat16s, 4, 8, 4, 32, 1, 2, 1},
    {Inputs::floats, 4, 8, 4, 32, 4, 8, 8},
    {Inputs::floats, 4, 1, 4, 32, 1, 2, 1},
    {Inputs::floats, 4, 1, 8, 32, 1, 4, 1},
    {Inputs::blocks, 8, 8, 8, 32, 1, 0, 0},
#endif
};

// The narrowest accumulator of at least `bits`; a shape without multiplies if the chip has none.
constexpr MatrixShape find_shape(Inputs inputs, unsigned m, unsigned k, unsigned n, unsigned bits) {
    for (const MatrixShape &shape : matrix_shapes)
        if (shape.inputs == inputs && shape.m == m && shape.k == k && shape.n == n &&
            shape.accumulator_bits >= bits)
            return shape;
    return {};
}

template <typename Tag> inline constexpr unsigned tag_bits = 8 * sizeof(typename Tag::Stored);
template <> inline constexpr unsigned tag_bits<accauto> = 0;

// For timing runs too large to compute: the same instructions, and no values.
#ifdef NPU_SIM_SKIP_PRODUCTS
inline constexpr bool skips_products = true;
#else
inline constexpr bool skips_products = false;
#endif

#if AIE_API_EMULATE_BFLOAT16_MMUL_WITH_BFP16
inline constexpr bool multiplies_bfloat16_as_blocks = is_npu2;
#else
inline constexpr bool multiplies_bfloat16_as_blocks = false;
#endif

template <typename Acc, typename Blocks>
AIE_INLINE Acc blocks_mac(const Acc &c, const Blocks &a, const Blocks &b_transposed) {
    const auto body = [](const auto &sum, const auto &x, const auto &y) {
        return skips_products ? sum : host::blocks_mac(sum, x, y);
    };
    return Acc::of(issue<Op::block_mac, 1>(body, c.elements_, a.elements_, b_transposed.elements_));
}

template <typename V> AIE_INLINE auto as_blocks(const V &v) {
    if constexpr (Vector<V>)
        return accum<accfloat, V::size()>(v).template grow<64>().template to_vector<bfp16ebs8>();
    else
        return v;
}

} // namespace detail

template <unsigned Rows, unsigned Depth, unsigned Columns, typename A, typename B = A,
          typename Tag = accauto>
class mmul {
    using Op = detail::Op;
    static constexpr auto shape =
        detail::find_shape(detail::inputs_of<A, B>(), Rows, Depth, Columns, detail::tag_bits<Tag>);
    static_assert(shape.multiplies > 0, "the chip has no mmul of this shape and these types");
    using SumTag =
        std::conditional_t<!detail::Integer<A>, accfloat,
                           std::conditional_t<shape.accumulator_bits == 64, acc64, acc32>>;

  public:
    static constexpr unsigned M = Rows, K = Depth, N = Columns, size_A = M * K, size_B = K * N,
                              size_C = M * N;
    static constexpr unsigned size() { return size_C; }
    using accum_type = accum<SumTag, size_C>;

    mmul() = default;
    AIE_INLINE mmul(const accum_type &start) : sums_(start) {}
    template <typename T>
    AIE_INLINE mmul(const vector<T, size_C> &start, int shift = 0) : sums_(start, shift) {}

    AIE_INLINE accum_type to_accum() const { return sums_; }
    AIE_INLINE operator accum_type() const { return sums_; }
    template <typename T, typename... Shift> AIE_INLINE auto to_vector(Shift... shift) const {
        return sums_.template to_vector<T>(shift...);
    }

    template <typename VA, typename VB> AIE_INLINE mmul &mul(const VA &a, const VB &b) {
        return (*this = mmul()).mac(a, b);
    }

    template <detail::Element T>
    AIE_INLINE mmul &mac(const vector<A, size_A> &a, const vector<T, size_B> &b)
        requires std::is_same_v<T, B>
    {
        if constexpr (detail::multiplies_bfloat16_as_blocks &&
                      shape.inputs == detail::Inputs::bfloat16s && N == 8) {
            const auto sums = detail::blocks_mac(sums_.template grow<64>(), detail::as_blocks(a),
                                                 detail::as_blocks(transpose(b, K, N)));
            sums_ = sums.template extract<size_C>(0);
        } else {
            constexpr Op name = shape.inputs == detail::Inputs::floats
                                    ? Op::float_product
                                    : detail::mac_op<typename SumTag::Stored>;
            charge_earlier_steps(a.elements_, b.elements_);
            sums_.elements_ = detail::issue<name, shape.multiplies>(
                [](const auto &sums, const auto &x, const auto &y) {
                    return detail::skips_products ? sums : host::matrix_mac<M, K, N>(sums, x, y);
                },
                sums_.elements_, detail::charge<Op::shuffle, shape.a_shuffles>(a.elements_),
                detail::charge<Op::shuffle, shape.b_shuffles>(b.elements_));
        }
        return *this;
    }

    template <typename VA, detail::OneOf<B> T>
        requires(std::is_same_v<typename VA::value_type, A> && VA::size() == size_A)
    AIE_INLINE mmul &mac(const VA &a, const detail::Transposed<block_vector<T, size_B>> &b) {
        sums_ = detail::blocks_mac(sums_, detail::as_blocks(a), b.parent);
        return *this;
    }

  private:
    // npu2 multiplies bfloat16 one k at a time. The host does them all in the last step.
    template <typename LA, typename LB>
    AIE_INLINE void charge_earlier_steps(const LA &a, const LB &b) {
        if constexpr (detail::is_npu2 && shape.inputs == detail::Inputs::bfloat16s) {
            const auto first = [](const auto &kept, const auto &...) { return kept; };
            const auto columns = detail::charge<Op::shuffle, shape.a_shuffles>(a);
            AIE_UNROLL
            for (unsigned k = 0; k + 1 < K; ++k)
                sums_.elements_ = detail::issue<Op::float_mac, shape.multiplies>(
                    first, sums_.elements_,
                    detail::issue<Op::shuffle, shape.a_shuffles>(first, columns, k),
                    detail::issue<Op::shuffle, shape.b_shuffles>(first, b, k));
        }
    }

    accum_type sums_ = accum_type::of({});
};

} // namespace aie
