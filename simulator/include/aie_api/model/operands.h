// The operands of element-wise calls: two vectors of one type, or a vector and a scalar of exactly
// its element type.
#pragma once

#include "vector.h"

namespace aie::detail {

template <typename A, typename B> using VectorAmong = std::conditional_t<Vector<A>, A, B>;
template <typename E, typename V>
concept OperandFor = OneOf<E, V> || OneOf<Scalar<E>, typename V::value_type>;
template <typename A, typename B>
concept Operands = Vector<VectorAmong<A, B>> && OperandFor<A, VectorAmong<A, B>> &&
                   OperandFor<B, VectorAmong<A, B>>;

template <unsigned N, typename E> AIE_INLINE auto as_vector(const E &operand) {
    if constexpr (Vector<E>)
        return operand;
    else
        return broadcast<Scalar<E>, N>(operand);
}

template <typename V, typename E> AIE_INLINE typename V::Storage elements_of(const E &operand) {
    return as_vector<V::size()>(operand).elements_;
}

// One instruction of the vector ALU per register, with F applied to the elements as unsigned bits.
template <typename V, typename F, typename... E> AIE_INLINE V on_bits(F, const E &...operands) {
    using Stored = typename V::Storage::Stored;
    return V::of(issue<Op::vector_alu, registers<Stored, V::size()>>(
        [](const auto &...in) {
            return host::map<Stored>(F{}, host::recast<host::Unsigned<sizeof(Stored)>>(in)...);
        },
        elements_of<V>(operands)...));
}

} // namespace aie::detail
