// What vectors and accumulators share: a row of elements that splits into parts and grows.
#pragma once

#include "memory.h"
#include "types.h"

namespace aie::detail {

template <typename V>
concept Vector = V::is_vector;
template <typename A>
concept Accum = A::is_accum;

template <template <typename, unsigned> class Row, typename T, typename Stored, unsigned N>
struct alignas(access_alignment<sizeof(Stored) * N>) RowBase {
    using value_type = T;
    using Storage = Elements<Stored, N>;
    Storage elements_ = host::poison<Stored, N>();

    static constexpr unsigned size() { return N; }
    static constexpr unsigned bits() { return 8 * sizeof(Storage); }

    AIE_INLINE static Row<T, N> of(const Storage &elements) {
        Row<T, N> row;
        row.elements_ = elements;
        return row;
    }

    template <unsigned M> AIE_INLINE Row<T, M> extract(unsigned part) const {
        static_assert(M <= N, "extract cannot grow");
        require(part < N / M, "extract: the index is past the last part");
        return Row<T, M>::of(host::slice<M>(elements_, part % (N / M) * M));
    }

    template <unsigned M> AIE_INLINE Row<T, N> &insert(unsigned part, const Row<T, M> &piece) {
        static_assert(M <= N, "insert needs a piece that fits");
        require(part < N / M, "insert: the index is past the last part");
        host::paste(elements_, part % (N / M) * M, piece.elements_);
        return static_cast<Row<T, N> &>(*this);
    }

    template <unsigned M> AIE_INLINE Row<T, M> grow(unsigned part = 0) const {
        return Row<T, M>().insert(part, of(elements_));
    }

    template <unsigned M> AIE_INLINE Row<T, M> grow_extract(unsigned part) const {
        if constexpr (M > N)
            return grow<M>();
        else
            return extract<M>(part);
    }

    template <unsigned M> AIE_INLINE Row<T, M> grow_replicate() const {
        static_assert(M >= N, "grow_replicate cannot shrink");
        return Row<T, M>::of(issue<Op::shuffle, registers<Stored, M>>(
            [](const Storage &in) { return host::permute<M>(in, [](auto at) { return at % N; }); },
            elements_));
    }
};

} // namespace aie::detail
