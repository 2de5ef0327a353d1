// The chip's element types and accumulator tags. It has no float16, double or 64-bit integer.
#pragma once

#include <limits>

#include "instruction.h"

using int8 = int8_t;
using uint8 = uint8_t;
using int16 = int16_t;
using uint16 = uint16_t;
using int32 = int32_t;
using uint32 = uint32_t;

struct bfloat16 {
    bfloat16() = default;
    // Rounds to nearest even, as the compiler does with a constant.
    template <typename T>
        requires std::is_arithmetic_v<T>
    AIE_INLINE constexpr bfloat16(T value) {
        const auto bits = __builtin_bit_cast(uint32_t, float(value));
        const bool is_nan = (bits & ~aie::host::sign_bit) > aie::host::exponent_bits;
        bits_ = is_nan ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    }
    AIE_INLINE constexpr operator float() const {
        return __builtin_bit_cast(float, uint32_t{bits_} << 16);
    }
    AIE_INLINE constexpr bfloat16 operator-() const {
        return __builtin_bit_cast(bfloat16, uint16_t(bits_ ^ 0x8000));
    }
    AIE_INLINE constexpr bfloat16 &operator+=(float other) { return *this = *this + other; }
    AIE_INLINE constexpr bfloat16 &operator-=(float other) { return *this = *this - other; }
    AIE_INLINE constexpr bfloat16 &operator*=(float other) { return *this = *this * other; }

  private:
    uint16_t bits_;
};

template <> struct std::numeric_limits<bfloat16> {
    static constexpr bool is_specialized = true;
    static constexpr bfloat16 max() { return __builtin_bit_cast(bfloat16, uint16_t{0x7F7F}); }
    static constexpr bfloat16 lowest() { return -max(); }
    static constexpr bfloat16 infinity() { return __builtin_bit_cast(bfloat16, uint16_t{0x7F80}); }
};

struct acc32 {
    using Stored = int32_t;
};
struct acc48 {
    using Stored = int64_t;
};
struct acc64 {
    using Stored = int64_t;
};
struct accfloat {
    using Stored = float;
};
struct accauto;

// Which memory bank a pointer is in: a hint to the scheduler that changes no value.
enum class aie_dm_resource { none, a, b, c, d };

namespace aie::detail {

template <typename T, typename... Any>
concept OneOf = (std::is_same_v<T, Any> || ...);
template <typename T>
concept Integer = OneOf<T, int8, uint8, int16, uint16, int32, uint32>;
template <typename T>
concept Float = OneOf<T, bfloat16, float>;
template <typename T>
concept Element = Integer<T> || Float<T>;
template <typename T>
concept AccumTag = OneOf<T, acc32, acc48, acc64, accfloat>;

template <typename T> using StoredAs = std::conditional_t<std::is_same_v<T, bfloat16>, uint16_t, T>;

template <typename A, typename B = A>
using DefaultTag =
    std::conditional_t<Float<A>, accfloat,
                       std::conditional_t<sizeof(A) == 4 || sizeof(B) == 4, acc64, acc32>>;
template <typename Tag, typename A, typename B>
using TagOrDefault = std::conditional_t<std::is_same_v<Tag, accauto>, DefaultTag<A, B>, Tag>;

constexpr bool is_power_of_two(unsigned n) { return n != 0 && (n & (n - 1)) == 0; }

} // namespace aie::detail
