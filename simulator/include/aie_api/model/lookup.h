// Tables that a vector of bytes indexes.
#pragma once

#include "accum.h"

namespace aie {

enum class lut_oor_policy { saturate, truncate };

template <unsigned ParallelAccesses, typename Offset, typename Slope = Offset> struct lut {
    static_assert(ParallelAccesses == 4, "aie_api has only tables for four accesses at a time");
    unsigned LUT_elems_;
    const void *LUT_ab_, *LUT_cd_;

    AIE_INLINE lut(unsigned entries, const void *ab, const void *cd)
        : LUT_elems_(entries), LUT_ab_(ab), LUT_cd_(cd) {}
};

template <typename Key, typename Table, lut_oor_policy = lut_oor_policy::saturate>
class parallel_lookup {
    static_assert(std::is_same_v<Key, uint8> && std::is_same_v<Table, lut<4, uint8>>,
                  "the model has parallel_lookup only from uint8 to uint8");
    using Op = detail::Op;
    using Offsets = host::Elements<int32, 16>;
    // An entry takes 16 bits. Each run of entries lies twice in a row, for the even and odd lanes.
    static constexpr unsigned entry_bytes = 2, run_bytes = detail::is_npu2 ? 32 : 16;
    Table table_;

    AIE_INLINE vector<uint16, 16> entries_at(const vector<int32, 16> &offsets) const {
        const auto read = [](const uint8 *ab, const uint8 *cd, const Offsets &at) {
            host::Elements<uint16, 16> entries;
            for (unsigned lane = 0; lane < 16; ++lane) {
                const unsigned offset = at.template read<uint32>(lane) / 2;
                const uint8 *run = (lane & 2 ? cd : ab) + (offset / run_bytes * 2 + lane % 2) * run_bytes;
                npu_sim::check_access(run, run_bytes, run_bytes, npu_sim::Access::load);
                uint16 entry;
                __builtin_memcpy(&entry, run + offset % run_bytes, entry_bytes);
                entries.write(lane, entry);
            }
            return entries;
        };
        // The offsets are bounded and added to the tables' addresses. A load reads four lanes, with
        // more than their entries, and a shuffle drops the rest.
        const auto addresses = detail::charge<Op::vector_alu, 2>(offsets.elements_);
        return vector<uint16, 16>::of(detail::charge<Op::shuffle, 1>(detail::issue<Op::load_table, 4>(
            read, (const uint8 *)table_.LUT_ab_, (const uint8 *)table_.LUT_cd_, addresses)));
    }

  public:
    AIE_INLINE explicit parallel_lookup(const Table &table) : table_(table) {
        detail::require(table.LUT_elems_ == 256, "the model has only tables of 256 entries");
    }

    AIE_INLINE vector<uint8, 32> fetch(const vector<uint8, 32> &keys) const {
        const auto offsets = accum<acc64, 32>(keys.unpack()).template to_vector<int32>(-2);
        auto entries = concat(entries_at(offsets.template extract<16>(0)),
                              entries_at(offsets.template extract<16>(1)));
        entries.elements_ = detail::charge<Op::shuffle, 1>(entries.elements_);
        return entries.pack();
    }
};

} // namespace aie
