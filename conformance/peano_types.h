// What Peano, the core compiler, declares before any source, as far as aie_api needs it to parse.
// core_types.py appends the vector types and the intrinsics, whose names it takes from aie_api.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <functional>
#include <type_traits>

#define __AIENGINE__ 1
#define __AIECC__ 1
#define __AIE_MODEL_VERSION__ (__AIE_ARCH__ == 21 ? 11500 : 10000)
#define AIE_VECTOR_LDST_ALIGN (__AIE_ARCH__ == 21 ? 64 : 32)

#define chess_manifest(condition) (__builtin_constant_p(condition) && (condition))
#define chess_const(value) __builtin_constant_p(value)
#define chess_copy(value) (value)
#define chess_dont_care(type) type()
#define chess_error(...)
#define chess_warning(...)
#define chess_loop_range(...)
#define chess_prepare_for_pipelining
#define chess_separator()
#define chess_separator_scheduler(...)
#define chess_separator_scheduler_local(...)
#define chess_storage(...)
#define chess_unroll_loop(...)
#define property(...)

using bfloat16 = __bf16;
using addr_t = int;
struct mask64 {
    uint64_t bits;
    mask64(uint64_t = 0);
    operator uint64_t() const;
};
struct int4_t {
    char bits;
    constexpr int4_t(int = 0);
    constexpr operator int() const;
};
struct uint4_t {
    char bits;
    constexpr uint4_t(int = 0);
    constexpr operator int() const;
};
struct cint16 {
    int16_t real, imag;
};
struct cint32 {
    int32_t real, imag;
};
struct cfloat {
    float real, imag;
};
struct acc16;
struct acc24;
struct acc32;
struct acc40;
struct acc48;
struct acc56;
struct acc64;
struct accfloat;
struct cacc16;
struct cacc24;
struct cacc32;
struct cacc40;
struct cacc48;
struct cacc56;
struct cacc64;
#if __AIE_ARCH__ == 21
struct bfp16ebs8 {
    char bits;
};
struct bfp16ebs16 {
    char bits;
};
#else
struct cbfloat16 {
    bfloat16 real, imag;
};
#endif
struct fifo_state_t {
    int pos;
};
struct dims_2d_t {
    int num1, inc1, inc2, count1;
    dims_2d_t(auto...);
};
struct dims_3d_t {
    int num1, inc1, num2, inc2, inc3, count1, count2;
    dims_3d_t(auto...);
};

enum { rnd_floor, rnd_ceil, rnd_sym_floor, rnd_sym_ceil };
enum { rnd_neg_inf = 8, rnd_pos_inf, rnd_sym_zero, rnd_sym_inf, rnd_conv_even, rnd_conv_odd };

enum class aie_dm_resource { none, a, b, c, d, ab, ac, ad, bc, bd, cd, stack };
enum class aie_stream_resource_in { none };
enum class aie_stream_resource_out { none };
template <typename T> struct aie_dm_resource_remove {
    using type = T;
};
template <typename T> using aie_dm_resource_remove_t = T;
template <typename T, aie_dm_resource> using aie_dm_resource_set_t = T;
template <typename T> constexpr aie_dm_resource aie_dm_resource_get_v = aie_dm_resource::none;

namespace peano {

// Native vectors of one size convert explicitly to one another.
template <unsigned Bits> struct alignas(8) Register {
    char bytes[(Bits + 7) / 8];
};

// The result of an intrinsic. Their signatures are not in aie_api, so each takes and gives
// anything.
struct Unknown {
    template <typename T> operator T() const;
};

// Apart, so that argument-dependent lookup inside aie_api does not find them.
namespace intrinsics {}

} // namespace peano

using namespace peano::intrinsics;

#define PEANO_VECTOR(name, bits)                                                                   \
    struct name : peano::Register<bits> {                                                          \
        name() = default;                                                                          \
        explicit name(peano::Register<bits>);                                                      \
    };
#define PEANO_INTRINSIC(name)                                                                      \
    namespace peano::intrinsics {                                                                  \
    Unknown name(auto &&...);                                                                      \
    }
