// aie::mask: one bit per element, held in scalar registers.
#pragma once

#include "types.h"

namespace aie {

template <unsigned N> class mask {
    static_assert(detail::is_power_of_two(N) && N <= 128,
                  "the model's masks are a power of two of at most 128 elements");
    using Bits = host::MaskBits<N>;
    static constexpr Bits all = Bits(-1) >> (8 * sizeof(Bits) - N);

    template <unsigned Width, typename... Words>
    AIE_INLINE static constexpr mask from_words(Words... words) {
        Bits bits = 0;
        unsigned index = 0;
        ((bits |= Bits(words) << index++ * Width), ...);
        return of(bits & all);
    }

    AIE_INLINE static Bits bit(unsigned element) {
        detail::require(element < N, "mask: the index is past the last element");
        return Bits{1} << element;
    }

  public:
    Bits bits_;

    AIE_INLINE constexpr explicit mask(bool all_set = false) : bits_(all_set ? all : 0) {}

    AIE_INLINE static constexpr mask of(Bits bits) {
        mask made;
        made.bits_ = bits;
        return made;
    }

    static constexpr unsigned size() { return N; }

    template <detail::OneOf<unsigned>... Words>
        requires(sizeof...(Words) == detail::steps(N, 32))
    AIE_INLINE static constexpr mask from_uint32(Words... words) {
        return from_words<32>(words...);
    }

    template <detail::OneOf<unsigned long long, uint64_t>... Words>
        requires(sizeof...(Words) == detail::steps(N, 64))
    AIE_INLINE static constexpr mask from_uint64(Words... words) {
        return from_words<64>(words...);
    }

    template <unsigned M, detail::OneOf<mask<M>>... Rest>
        requires(M * (1 + sizeof...(Rest)) == N)
    AIE_INLINE static constexpr mask from_masks(const mask<M> &first, const Rest &...rest) {
        return from_words<M>(first.bits_, rest.bits_...);
    }

    AIE_INLINE constexpr unsigned to_uint32(unsigned word) const {
        return unsigned(bits_ >> 32 * word);
    }
    AIE_INLINE constexpr unsigned to_uint32() const
        requires(N <= 32)
    {
        return bits_;
    }
    AIE_INLINE constexpr uint64_t to_uint64(unsigned word) const {
        return uint64_t(bits_ >> 64 * word);
    }
    AIE_INLINE constexpr uint64_t to_uint64() const
        requires(N == 64)
    {
        return bits_;
    }

    template <unsigned M> AIE_INLINE constexpr mask<M> extract(unsigned part) const {
        static_assert(M <= N, "extract cannot grow");
        return mask<M>::of(bits_ >> part * M) & mask<M>(true);
    }

    AIE_INLINE bool test(unsigned element) const { return bits_ & bit(element); }
    AIE_INLINE void set(unsigned element) { bits_ |= bit(element); }
    AIE_INLINE void clear(unsigned element) { bits_ &= ~bit(element); }
    AIE_INLINE constexpr bool empty() const { return bits_ == 0; }
    AIE_INLINE constexpr bool full() const { return bits_ == all; }

    AIE_INLINE constexpr unsigned count() const {
        if constexpr (N > 64)
            return extract<64>(0).count() + extract<64>(1).count();
        else
            return __builtin_popcountll(bits_);
    }

    constexpr bool operator==(const mask &) const = default;
    AIE_INLINE constexpr mask operator~() const { return of(bits_ ^ all); }
    AIE_INLINE constexpr mask operator&(const mask &other) const { return of(bits_ & other.bits_); }
    AIE_INLINE constexpr mask operator|(const mask &other) const { return of(bits_ | other.bits_); }
    AIE_INLINE constexpr mask operator<<(unsigned elements) const {
        return of(elements < N ? bits_ << elements & all : 0);
    }
    AIE_INLINE constexpr mask operator>>(unsigned elements) const {
        return of(elements < N ? bits_ >> elements : 0);
    }
    AIE_INLINE constexpr mask &operator&=(const mask &other) { return *this = *this & other; }
    AIE_INLINE constexpr mask &operator|=(const mask &other) { return *this = *this | other; }
    AIE_INLINE constexpr mask &operator<<=(unsigned elements) { return *this = *this << elements; }
    AIE_INLINE constexpr mask &operator>>=(unsigned elements) { return *this = *this >> elements; }
};

} // namespace aie
