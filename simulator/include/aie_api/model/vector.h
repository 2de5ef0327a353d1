// aie::vector, and the calls that make, load, store and join vectors.
#pragma once

#include "memory.h"
#include "types.h"

namespace aie {

inline constexpr unsigned vector_decl_align = detail::access_alignment<64>;
template <typename T> inline constexpr unsigned native_vector_length_v = 64 / sizeof(T);
template <typename T, unsigned N> inline constexpr unsigned vector_ldst_align_v = detail::access_alignment<sizeof(T) * N>;

namespace detail {

template <typename V> concept Vector = V::is_vector;
template <typename A> concept Accum = A::is_accum;

// What vectors and accumulators share: a row of lanes that splits into parts and grows.
template <template <typename, unsigned> class Row, typename T, typename Lane, unsigned N>
struct alignas(access_alignment<sizeof(Lane) * N>) RowBase {
    using value_type = T;
    using Storage = Lanes<Lane, N>;
    Storage lanes_ = host::poison<Lane, N>();

    static constexpr unsigned size() { return N; }
    static constexpr unsigned bits() { return 8 * sizeof(Storage); }

    AIE_INLINE static Row<T, N> of(const Storage &lanes) {
        Row<T, N> row;
        row.lanes_ = lanes;
        return row;
    }

    template <unsigned M> AIE_INLINE Row<T, M> extract(unsigned part) const {
        static_assert(M <= N, "extract cannot grow");
        require(part < N / M, "extract: the index is past the last part");
        return Row<T, M>::of(host::slice<M>(lanes_, part % (N / M) * M));
    }

    template <unsigned M> AIE_INLINE Row<T, N> &insert(unsigned part, const Row<T, M> &piece) {
        static_assert(M <= N, "insert needs a piece that fits");
        require(part < N / M, "insert: the index is past the last part");
        host::paste(lanes_, part % (N / M) * M, piece.lanes_);
        return static_cast<Row<T, N> &>(*this);
    }

    template <unsigned M> AIE_INLINE Row<T, M> grow(unsigned part = 0) const { return Row<T, M>().insert(part, of(lanes_)); }

    template <unsigned M> AIE_INLINE Row<T, M> grow_extract(unsigned part) const {
        if constexpr (M > N)
            return grow<M>();
        else
            return extract<M>(part);
    }

    template <unsigned M> AIE_INLINE Row<T, M> grow_replicate() const {
        static_assert(M >= N, "grow_replicate cannot shrink");
        return Row<T, M>::of(issue<Op::shuffle, registers<Lane, M>>([](const Storage &in) {
            return host::permute<M>(in, [](auto at) { return at % N; });
        }, lanes_));
    }
};

} // namespace detail

template <typename T, unsigned N = native_vector_length_v<T>> class vector;

template <typename T, unsigned N> struct vector_elem_ref {
    using referenced_type = T;
    vector<T, N> &parent;
    unsigned offset;

    AIE_INLINE operator T() const { return parent.get(offset); }
    AIE_INLINE vector_elem_ref &operator=(T value) { return parent.set(value, offset), *this; }
    AIE_INLINE vector_elem_ref &operator=(const vector_elem_ref &other) { return *this = T(other); }
};

template <typename T, unsigned N> class vector : public detail::RowBase<vector, T, detail::LaneFor<T>, N> {
    static_assert(detail::Element<T>, "the chip has no vector of this element type");
    static_assert(detail::is_power_of_two(N) && sizeof(T) * N >= 16, "a vector is a power of two of at least 128 bits");
    using Lane = detail::LaneFor<T>;
    using Bits = host::Unsigned<sizeof(T)>;
    using Op = detail::Op;
    using Wider = host::Unsigned<2 * sizeof(T)>;
    using Narrower = host::Unsigned<(sizeof(T) + 1) / 2>;
    template <typename U> using SignedAlike = std::conditional_t<std::is_signed_v<T>, std::make_signed_t<U>, U>;

  public:
    using Storage = host::Lanes<Lane, N>;
    static constexpr bool is_vector = true;
    static constexpr unsigned bytes() { return sizeof(T) * N; }
    static constexpr unsigned type_bits() { return 8 * sizeof(T); }
    static constexpr bool is_signed() { return !std::is_unsigned_v<T>; }
    static constexpr bool is_floating_point() { return detail::Float<T>; }
    static constexpr bool is_integral() { return detail::Integer<T>; }

    vector() = default;

    template <typename... Rest> AIE_INLINE explicit vector(T first, Rest... rest) {
        static_assert(sizeof...(Rest) < N, "more values than lanes");
        unsigned lane = 0;
        set(first, lane++), (set(rest, lane++), ...);
    }

    template <typename U> AIE_INLINE auto cast_to() const {
        return vector<U, bytes() / sizeof(U)>::of(host::recast<detail::LaneFor<U>>(this->lanes_));
    }

    AIE_INLINE T get(unsigned lane) const {
        return host::bits_as<T>(detail::issue<Op::get_lane, 1>([](const Storage &in, unsigned at) {
            host::require(at < N, "get: the index is past the last lane");
            return in.template read<Bits>(at);
        }, this->lanes_, lane));
    }

    AIE_INLINE void set(T value, unsigned lane) {
        this->lanes_ = detail::issue<Op::set_lane, 1>([](Storage in, Bits bits, unsigned at) {
            host::require(at < N, "set: the index is past the last lane");
            in.write(at, bits);
            return in;
        }, this->lanes_, host::bits_as<Bits>(value), lane);
    }

    AIE_INLINE vector &push(T value) {
        this->lanes_ = detail::issue<Op::shuffle, detail::registers<T, N>>([](const Storage &in, Bits bits) {
            Storage out = host::permute<N>(in, [](auto at) { return (at - 1) % N; });
            out.write(0, bits);
            return out;
        }, this->lanes_, host::bits_as<Bits>(value));
        return *this;
    }

    AIE_INLINE T operator[](unsigned lane) const { return get(lane); }
    AIE_INLINE vector_elem_ref<T, N> operator[](unsigned lane) { return {*this, lane}; }

    AIE_INLINE void load(const T *from) { this->lanes_ = detail::load<Storage>(from); }
    AIE_INLINE void store(T *to) const { detail::store(to, this->lanes_); }

    AIE_INLINE void load_unaligned(const T *from, unsigned aligned_elems = 1) {
        detail::require_promised_alignment(from, aligned_elems * sizeof(T));
        if (is_known_aligned(aligned_elems))
            load(from);
        else
            this->lanes_ = detail::load_unaligned<Storage>(from);
    }

    AIE_INLINE void store_unaligned(T *to, unsigned aligned_elems = 1) const {
        detail::require_promised_alignment(to, aligned_elems * sizeof(T));
        if (is_known_aligned(aligned_elems))
            store(to);
        else
            detail::store_unaligned(to, this->lanes_);
    }

    template <typename U = SignedAlike<Wider>> AIE_INLINE vector<U, N> unpack() const {
        static_assert(detail::Integer<T> && detail::Integer<U> && sizeof(U) == 2 * sizeof(T), "unpack doubles the width of integers");
        const auto body = [](const Storage &in) { return host::convert_lanes<U>(in); };
        // Only bytes have an instruction; wider lanes are interleaved with their sign.
        return vector<U, N>::of(detail::issue<sizeof(T) == 1 ? Op::unpack : Op::shuffle, detail::registers<U, N>>(body, this->lanes_));
    }

    template <typename U = SignedAlike<Narrower>> AIE_INLINE vector<U, N> pack() const {
        static_assert(detail::Integer<T> && detail::Integer<U> && 2 * sizeof(U) == sizeof(T), "pack halves the width of integers");
        using Source = std::conditional_t<std::is_signed_v<U>, std::make_signed_t<T>, std::make_unsigned_t<T>>;
        const auto body = [](const Storage &in) { return host::saturate<U>(host::recast<Source>(in)); };
        return vector<U, N>::of(detail::issue<Op::pack, detail::registers<T, N>>(body, this->lanes_));
    }

  private:
    AIE_INLINE static bool is_known_aligned(unsigned aligned_elems) { return aligned_elems * sizeof(T) >= vector_ldst_align_v<T, N>; }
};

namespace detail {

template <typename E> struct ScalarOf { using type = E; };
template <typename T, unsigned N> struct ScalarOf<vector_elem_ref<T, N>> { using type = T; };
template <typename E> using Scalar = typename ScalarOf<E>::type;
template <typename E> concept ScalarOperand = Element<Scalar<E>>;

} // namespace detail

template <detail::ScalarOperand E, unsigned N = native_vector_length_v<detail::Scalar<E>>>
AIE_INLINE vector<detail::Scalar<E>, N> broadcast(E value) {
    using T = detail::Scalar<E>;
    using Bits = host::Unsigned<sizeof(T)>;
    return vector<T, N>::of(detail::issue<detail::Op::broadcast, 1>([](Bits bits) {
        return host::recast<detail::LaneFor<T>>(host::splat<N>(bits));
    }, host::bits_as<Bits>(T(value))));
}

template <detail::Element T, unsigned N = native_vector_length_v<T>> AIE_INLINE vector<T, N> zeros() { return vector<T, N>::of({}); }

template <detail::Element U, typename T, unsigned N> AIE_INLINE auto vector_cast(const vector<T, N> &v) { return v.template cast_to<U>(); }
template <typename T, unsigned N> AIE_INLINE auto unpack(const vector<T, N> &v) { return v.unpack(); }
template <typename T, unsigned N> AIE_INLINE auto pack(const vector<T, N> &v) { return v.pack(); }

template <template <typename, unsigned> class Row, typename T, unsigned N, detail::OneOf<Row<T, N>>... Rest>
AIE_INLINE auto concat(const Row<T, N> &first, const Rest &...rest) {
    Row<T, N * (1 + sizeof...(Rest))> whole;
    unsigned part = 0;
    whole.insert(part++, first), (whole.insert(part++, rest), ...);
    return whole;
}

template <unsigned N, aie_dm_resource = aie_dm_resource::none, typename T> AIE_INLINE vector<T, N> load_v(const T *from) {
    vector<T, N> v;
    v.load(from);
    return v;
}
template <typename T> AIE_INLINE vector<T> load_v(const T *from) { return load_v<native_vector_length_v<T>>(from); }

template <unsigned N, aie_dm_resource = aie_dm_resource::none, typename T>
AIE_INLINE vector<T, N> load_unaligned_v(const T *from, unsigned aligned_elems = 1) {
    vector<T, N> v;
    v.load_unaligned(from, aligned_elems);
    return v;
}

template <unsigned N, typename T> AIE_INLINE vector<T, N> load_floor_v(const T *from, unsigned elems = N) {
    return load_v<N>((const T *)((const char *)from - uintptr_t(from) % (elems * sizeof(T))));
}

template <aie_dm_resource = aie_dm_resource::none, typename T, unsigned N> AIE_INLINE T *store_v(T *to, const vector<T, N> &v) {
    v.store(to);
    return to;
}

template <typename T, unsigned N> AIE_INLINE T *store_unaligned_v(T *to, const vector<T, N> &v, unsigned aligned_elems = 1) {
    v.store_unaligned(to, aligned_elems);
    return to;
}

namespace detail {

// Element-wise calls take two vectors of one type, or a vector and a scalar of exactly its element type.
template <typename A, typename B> using VectorAmong = std::conditional_t<Vector<A>, A, B>;
template <typename E, typename V> concept OperandFor = OneOf<E, V> || OneOf<Scalar<E>, typename V::value_type>;
template <typename A, typename B>
concept Operands = Vector<VectorAmong<A, B>> && OperandFor<A, VectorAmong<A, B>> && OperandFor<B, VectorAmong<A, B>>;

template <unsigned N, typename E> AIE_INLINE auto as_vector(const E &operand) {
    if constexpr (Vector<E>)
        return operand;
    else
        return broadcast<Scalar<E>, N>(operand);
}

template <typename V, typename E> AIE_INLINE typename V::Storage lanes_of(const E &operand) { return as_vector<V::size()>(operand).lanes_; }

// One instruction of the vector ALU per register, with F applied to the lanes as unsigned bits.
template <typename V, typename F, typename... E> AIE_INLINE V on_bits(F, const E &...operands) {
    using Lane = typename V::Storage::Lane;
    return V::of(issue<Op::vector_alu, registers<Lane, V::size()>>([](const auto &...in) {
        return host::map<Lane>(F{}, host::recast<host::Unsigned<sizeof(Lane)>>(in)...);
    }, lanes_of<V>(operands)...));
}

} // namespace detail

} // namespace aie
