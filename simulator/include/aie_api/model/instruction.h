// Every call of the model goes through `issue`, which names the chip instructions that it becomes.
// A plain build runs the body inline. A timed build leaves a marker in Clang's IR instead, which
// the cost model prices and then replaces with a call to the body.
#pragma once

#include "../host/numerics.h"

namespace aie::detail {

using host::Elements;
using host::least;
using host::most;

inline constexpr bool is_npu2 = __AIE_ARCH__ == 21;

// The cost model reads this list, and has a row for each name.
enum class Op {
    vector_alu,
    shuffle,
    broadcast,
    get_element,
    set_element,
    widen,
    narrow,
    pack,
    unpack,
    integer_mac,
    float_mac,
    block_mac,
    float_compare,
    float_product,
    to_float,
    to_fixed,
    nonlinear,
    scalar_nonlinear,
    to_blocks,
    load_blocks,
    store_blocks,
    load_table,
    get_mode,
    set_mode,
};

// How many instructions it takes to cover `elements`.
constexpr unsigned steps(unsigned elements, unsigned elements_per_step) {
    return (elements + elements_per_step - 1) / elements_per_step;
}
template <typename T, unsigned N> inline constexpr unsigned registers = steps(N * sizeof(T), 64);

#ifndef NPU_SIM_TIMED

template <Op, unsigned Count, typename Body, typename... In>
[[gnu::flatten]] AIE_INLINE auto issue(Body body, const In &...in) {
    return body(in...);
}

#else

template <typename T> AIE_INLINE T operand(const T &scalar) { return scalar; }
template <typename T, unsigned N>
AIE_INLINE host::Raw<T, N> operand(const Elements<T, N> &elements) {
    return elements.parts[0];
}

template <typename Body, typename Out, typename... In>
[[gnu::flatten]] void run_body(Out *out, const In *...in) {
// A build that is only read, and never run, is quicker without the bodies.
#ifndef NPU_SIM_SKIP_BODIES
    *out = Body{}(*in...);
#endif
}

// Assembly operands, unlike arguments, stay plain values of any width on every host.
#define AIE_MARK(...)                                                                              \
    Out out;                                                                                       \
    asm("npu.op" : "=r"(out) : "i"(int(Name)), "i"(Count), "i"(Run), __VA_ARGS__);                 \
    return out
template <Op Name, unsigned Count, auto Run, typename Out> struct Marker {
    AIE_INLINE static Out on(auto a) { AIE_MARK("r"(a)); }
    AIE_INLINE static Out on(auto a, auto b) { AIE_MARK("r"(a), "r"(b)); }
    AIE_INLINE static Out on(auto a, auto b, auto c) { AIE_MARK("r"(a), "r"(b), "r"(c)); }
};
#undef AIE_MARK

template <Op Name, unsigned Count, typename Body, typename... In>
AIE_INLINE auto issue(Body body, const In &...in) {
    using Out = decltype(body(in...));
    return Out{Marker<Name, Count, &run_body<Body, Out, In...>, decltype(operand(Out{}))>::on(
        operand(in)...)};
}

#endif

// A rule about an argument. It is no instruction of the chip, so a timed build leaves it out.
AIE_INLINE void require([[maybe_unused]] bool holds, [[maybe_unused]] const char *rule) {
#ifndef NPU_SIM_TIMED
    host::require(holds, rule);
#endif
}

// The chip spends `Count` instructions on `in` that the host does not need.
template <Op Name, unsigned Count, typename T> AIE_INLINE T charge(const T &in) {
    if constexpr (Count == 0)
        return in;
    else
        return issue<Name, Count>([](const T &same) { return same; }, in);
}

} // namespace aie::detail
