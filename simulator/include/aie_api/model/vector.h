// aie::vector, and the calls that make, load, store and join vectors.
#pragma once

#include "row.h"

namespace aie {

inline constexpr unsigned vector_decl_align = detail::access_alignment<64>;
template <typename T> inline constexpr unsigned native_vector_length_v = 64 / sizeof(T);
template <typename T, unsigned N>
inline constexpr unsigned vector_ldst_align_v = detail::access_alignment<sizeof(T) * N>;

template <typename T, unsigned N = native_vector_length_v<T>> class vector;

template <typename T, unsigned N> struct vector_elem_ref {
    using referenced_type = T;
    vector<T, N> &parent;
    unsigned offset;

    AIE_INLINE operator T() const { return parent.get(offset); }
    AIE_INLINE vector_elem_ref &operator=(T value) { return parent.set(value, offset), *this; }
    AIE_INLINE vector_elem_ref &operator=(const vector_elem_ref &other) { return *this = T(other); }
};

template <typename T, unsigned N>
class vector : public detail::RowBase<vector, T, detail::StoredAs<T>, N> {
    static_assert(detail::Element<T>, "the chip has no vector of this element type");
    static_assert(detail::is_power_of_two(N) && sizeof(T) * N >= 16,
                  "a vector is a power of two of at least 128 bits");
    using Stored = detail::StoredAs<T>;
    using Bits = host::Unsigned<sizeof(T)>;
    using Op = detail::Op;
    using Wider = host::Unsigned<2 * sizeof(T)>;
    using Narrower = host::Unsigned<(sizeof(T) + 1) / 2>;
    template <typename U>
    using SignedAlike = std::conditional_t<std::is_signed_v<T>, std::make_signed_t<U>, U>;

  public:
    using Storage = host::Elements<Stored, N>;
    static constexpr bool is_vector = true;
    static constexpr unsigned bytes() { return sizeof(T) * N; }
    static constexpr unsigned type_bits() { return 8 * sizeof(T); }
    static constexpr bool is_signed() { return !std::is_unsigned_v<T>; }
    static constexpr bool is_floating_point() { return detail::Float<T>; }
    static constexpr bool is_integral() { return detail::Integer<T>; }

    vector() = default;

    template <typename... Rest> AIE_INLINE explicit vector(T first, Rest... rest) {
        static_assert(sizeof...(Rest) < N, "more values than elements");
        unsigned element = 0;
        set(first, element++), (set(rest, element++), ...);
    }

    template <typename U> AIE_INLINE auto cast_to() const {
        return vector<U, bytes() / sizeof(U)>::of(
            host::recast<detail::StoredAs<U>>(this->elements_));
    }

    AIE_INLINE T get(unsigned element) const {
        return host::bits_as<T>(detail::issue<Op::get_element, 1>(
            [](const Storage &in, unsigned at) {
                host::require(at < N, "get: the index is past the last element");
                return in.template read<Bits>(at);
            },
            this->elements_, element));
    }

    AIE_INLINE void set(T value, unsigned element) {
        this->elements_ = detail::issue<Op::set_element, 1>(
            [](Storage in, Bits bits, unsigned at) {
                host::require(at < N, "set: the index is past the last element");
                in.write(at, bits);
                return in;
            },
            this->elements_, host::bits_as<Bits>(value), element);
    }

    AIE_INLINE vector &push(T value) {
        this->elements_ = detail::issue<Op::shuffle, detail::registers<T, N>>(
            [](const Storage &in, Bits bits) {
                Storage out = host::permute<N>(in, [](auto at) { return (at - 1) % N; });
                out.write(0, bits);
                return out;
            },
            this->elements_, host::bits_as<Bits>(value));
        return *this;
    }

    AIE_INLINE T operator[](unsigned element) const { return get(element); }
    AIE_INLINE vector_elem_ref<T, N> operator[](unsigned element) { return {*this, element}; }

    AIE_INLINE void load(const T *from) { this->elements_ = detail::load<Storage>(from); }
    AIE_INLINE void store(T *to) const { detail::store(to, this->elements_); }

    AIE_INLINE void load_unaligned(const T *from, unsigned aligned_elems = 1) {
        detail::require_promised_alignment(from, aligned_elems * sizeof(T));
        if (is_known_aligned(aligned_elems))
            load(from);
        else
            this->elements_ = detail::load_unaligned<Storage>(from);
    }

    AIE_INLINE void store_unaligned(T *to, unsigned aligned_elems = 1) const {
        detail::require_promised_alignment(to, aligned_elems * sizeof(T));
        if (is_known_aligned(aligned_elems))
            store(to);
        else
            detail::store_unaligned(to, this->elements_);
    }

    template <typename U = SignedAlike<Wider>> AIE_INLINE vector<U, N> unpack() const {
        static_assert(detail::Integer<T> && detail::Integer<U> && sizeof(U) == 2 * sizeof(T),
                      "unpack doubles the width of integers");
        const auto body = [](const Storage &in) { return host::convert_elements<U>(in); };
        // Only bytes have an instruction; wider elements are interleaved with their sign.
        return vector<U, N>::of(
            detail::issue<sizeof(T) == 1 ? Op::unpack : Op::shuffle, detail::registers<U, N>>(
                body, this->elements_));
    }

    template <typename U = SignedAlike<Narrower>> AIE_INLINE vector<U, N> pack() const {
        static_assert(detail::Integer<T> && detail::Integer<U> && 2 * sizeof(U) == sizeof(T),
                      "pack halves the width of integers");
        using Source =
            std::conditional_t<std::is_signed_v<U>, std::make_signed_t<T>, std::make_unsigned_t<T>>;
        const auto body = [](const Storage &in) {
            return host::saturate<U>(host::recast<Source>(in));
        };
        return vector<U, N>::of(
            detail::issue<Op::pack, detail::registers<T, N>>(body, this->elements_));
    }

  private:
    AIE_INLINE static bool is_known_aligned(unsigned aligned_elems) {
        return aligned_elems * sizeof(T) >= vector_ldst_align_v<T, N>;
    }
};

namespace detail {

template <typename E> struct ScalarOf {
    using type = E;
};
template <typename T, unsigned N> struct ScalarOf<vector_elem_ref<T, N>> {
    using type = T;
};
template <typename E> using Scalar = typename ScalarOf<E>::type;
template <typename E>
concept ScalarOperand = Element<Scalar<E>>;

} // namespace detail

template <detail::ScalarOperand E, unsigned N = native_vector_length_v<detail::Scalar<E>>>
AIE_INLINE vector<detail::Scalar<E>, N> broadcast(E value) {
    using T = detail::Scalar<E>;
    using Bits = host::Unsigned<sizeof(T)>;
    return vector<T, N>::of(detail::issue<detail::Op::broadcast, 1>(
        [](Bits bits) { return host::recast<detail::StoredAs<T>>(host::splat<N>(bits)); },
        host::bits_as<Bits>(T(value))));
}

template <detail::Element T, unsigned N = native_vector_length_v<T>>
AIE_INLINE vector<T, N> zeros() {
    return vector<T, N>::of({});
}

template <detail::Element U, typename T, unsigned N>
AIE_INLINE auto vector_cast(const vector<T, N> &v) {
    return v.template cast_to<U>();
}
template <typename T, unsigned N> AIE_INLINE auto unpack(const vector<T, N> &v) {
    return v.unpack();
}
template <typename T, unsigned N> AIE_INLINE auto pack(const vector<T, N> &v) { return v.pack(); }

template <template <typename, unsigned> class Row, typename T, unsigned N,
          detail::OneOf<Row<T, N>>... Rest>
AIE_INLINE auto concat(const Row<T, N> &first, const Rest &...rest) {
    Row<T, N * (1 + sizeof...(Rest))> whole;
    unsigned part = 0;
    whole.insert(part++, first), (whole.insert(part++, rest), ...);
    return whole;
}

template <unsigned N, aie_dm_resource = aie_dm_resource::none, typename T>
AIE_INLINE vector<T, N> load_v(const T *from) {
    vector<T, N> v;
    v.load(from);
    return v;
}
template <typename T> AIE_INLINE vector<T> load_v(const T *from) {
    return load_v<native_vector_length_v<T>>(from);
}

template <unsigned N, aie_dm_resource = aie_dm_resource::none, typename T>
AIE_INLINE vector<T, N> load_unaligned_v(const T *from, unsigned aligned_elems = 1) {
    vector<T, N> v;
    v.load_unaligned(from, aligned_elems);
    return v;
}

template <unsigned N, typename T>
AIE_INLINE vector<T, N> load_floor_v(const T *from, unsigned elems = N) {
    return load_v<N>((const T *)((const char *)from - uintptr_t(from) % (elems * sizeof(T))));
}

template <aie_dm_resource = aie_dm_resource::none, typename T, unsigned N>
AIE_INLINE T *store_v(T *to, const vector<T, N> &v) {
    v.store(to);
    return to;
}

template <typename T, unsigned N>
AIE_INLINE T *store_unaligned_v(T *to, const vector<T, N> &v, unsigned aligned_elems = 1) {
    v.store_unaligned(to, aligned_elems);
    return to;
}

} // namespace aie
