// The operator spellings of the element-wise calls.
#pragma once

#include "aie.hpp"

namespace aie::operators {

#define AIE_OPERATOR(symbol, call)                                                                 \
    template <typename A, typename B>                                                              \
        requires(detail::Vector<A> || detail::Accum<A> || detail::Vector<B>)                       \
    AIE_INLINE auto operator symbol(const A &a, const B &b)->decltype(aie::call(a, b)) {           \
        return aie::call(a, b);                                                                    \
    }
AIE_OPERATOR(+, add)
AIE_OPERATOR(-, sub)
AIE_OPERATOR(<, lt)
AIE_OPERATOR(<=, le)
AIE_OPERATOR(>, gt)
AIE_OPERATOR(>=, ge)
AIE_OPERATOR(==, eq)
AIE_OPERATOR(!=, neq)
AIE_OPERATOR(&, bit_and)
AIE_OPERATOR(|, bit_or)
AIE_OPERATOR(^, bit_xor)
AIE_OPERATOR(<<, upshift)
AIE_OPERATOR(>>, downshift)
#undef AIE_OPERATOR

} // namespace aie::operators
