// npu2's bfp16: blocks of eight values that share an exponent, and the streams that move them.
#pragma once

#include "../host/matrix.h"
#include "accum.h"

#if __AIE_ARCH__ == 21
// Only ever pointed to. Pointer arithmetic on it counts bytes.
struct bfp16ebs8 {
    int8_t byte;
};
#endif

namespace aie {

template <typename T, unsigned N> class block_vector {
    static_assert(std::is_same_v<T, bfp16ebs8> && detail::is_npu2, "only npu2 has block vectors");
    static_assert(N == 64, "the model's block vectors have 64 values");

  public:
    using value_type = T;
    host::Blocks elements_ = host::poison<int8_t, host::Blocks::size>();

    static constexpr unsigned size() { return N; }
    static constexpr unsigned memory_bytes() { return host::block_count * host::block_bytes; }

    AIE_INLINE static block_vector from_floats(const host::Elements<float, N> &floats) {
        return {detail::issue<detail::Op::to_blocks, 1>(
            [](const host::Elements<float, N> &in) { return host::to_blocks(in); }, floats)};
    }

    // The chip multiplies by the identity matrix.
    AIE_INLINE host::Elements<float, N> to_floats() const {
        return detail::issue<detail::Op::block_mac, 1>(
            [](const auto &in) { return host::float_results(host::from_blocks(in)); }, elements_);
    }
};

namespace detail {

template <typename V> struct Transposed {
    V parent;
};

// The streams move whole aligned units of 64 bytes, and an input stream reads every unit it
// touches.
inline void check_blocks(const int8_t *address, npu_sim::Access access) {
    constexpr unsigned bytes = host::block_count * host::block_bytes;
    const char *window = floor_address<64>(address);
    const unsigned reach = (const char *)address - window + bytes;
    npu_sim::check_access(window, access == npu_sim::Access::load ? steps(reach, 64) * 64 : reach,
                          64, access);
}

} // namespace detail

template <typename T, unsigned N>
AIE_INLINE detail::Transposed<block_vector<T, N>> op_transpose(const block_vector<T, N> &v) {
    return {v};
}

template <typename T, unsigned N, aie_dm_resource = aie_dm_resource::none>
class block_vector_input_buffer_stream {
    using Blocks = block_vector<T, N>;
    static constexpr unsigned pops_per_fill = 8;
    const int8_t *next_;
    unsigned pops_since_seek_ = 0;

    template <unsigned Loads> AIE_INLINE Blocks load() const {
        return {detail::issue<detail::Op::load_blocks, Loads>(
            [](const int8_t *from) {
                detail::check_blocks(from, npu_sim::Access::load);
                return host::read_blocks<decltype(Blocks::elements_)>(from);
            },
            next_)};
    }

  public:
    AIE_INLINE explicit block_vector_input_buffer_stream(const T *first)
        : next_((const int8_t *)first) {}

    AIE_INLINE void seek(int vectors) {
        next_ += vectors * int(Blocks::memory_bytes());
        pops_since_seek_ = 0;
    }

    // A pop takes 72 bytes and loads 64, so every eighth needs a second load, the fill. aie_api
    // counts pops from the last seek, and fills unless the compiler can see that none is due.
    AIE_INLINE Blocks pop() {
        const bool has_bytes = pops_since_seek_ % pops_per_fill != 0;
        detail::require(!has_bytes || uintptr_t(next_) % 64 != 0,
                        "a bfp16 stream that starts off a 64-byte boundary runs dry at the next "
                        "block vector that lies on one; seek there first");
        const Blocks blocks = __builtin_constant_p(has_bytes) && has_bytes ? load<1>() : load<2>();
        next_ += Blocks::memory_bytes();
        ++pops_since_seek_;
        return blocks;
    }

    AIE_INLINE Blocks pop_seek(int vectors) {
        const Blocks blocks = pop();
        seek(vectors);
        return blocks;
    }

    AIE_INLINE block_vector_input_buffer_stream &operator>>(Blocks &blocks) {
        return blocks = pop(), *this;
    }
};

template <typename T, unsigned N, aie_dm_resource = aie_dm_resource::none>
class block_vector_output_buffer_stream {
    using Blocks = block_vector<T, N>;
    int8_t *next_;

  public:
    AIE_INLINE explicit block_vector_output_buffer_stream(T *first) : next_((int8_t *)first) {}

    AIE_INLINE void seek(int vectors) { next_ += vectors * int(Blocks::memory_bytes()); }

    AIE_INLINE void push(const Blocks &blocks) {
        detail::issue<detail::Op::store_blocks, 1>(
            [](int8_t *to, const auto &in) {
                detail::check_blocks(to, npu_sim::Access::store);
                host::write_blocks(to, in);
                return 0;
            },
            next_, blocks.elements_);
        seek(1);
    }

    AIE_INLINE block_vector_output_buffer_stream &operator<<(const Blocks &blocks) {
        return push(blocks), *this;
    }
};

} // namespace aie
