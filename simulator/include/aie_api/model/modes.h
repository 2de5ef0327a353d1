// The core's rounding and saturation modes. They outlive the kernel that sets them.
#pragma once

#include "instruction.h"

namespace aie {

#define AIE_MODE(mode)                                                                             \
    AIE_INLINE mode##_mode get_##mode() {                                                          \
        return mode##_mode(detail::issue<detail::Op::get_mode, 1>(                                 \
            [](int) { return unsigned(npu_sim::core.mode); }, 0));                                 \
    }                                                                                              \
    AIE_INLINE void set_##mode(mode##_mode value) {                                                \
        detail::issue<detail::Op::set_mode, 1>(                                                    \
            [](unsigned to) { return npu_sim::core.mode = to, 0; }, unsigned(value));              \
    }                                                                                              \
    AIE_INLINE mode##_mode swap_##mode(mode##_mode value) {                                        \
        const mode##_mode before = get_##mode();                                                   \
        set_##mode(value);                                                                         \
        return before;                                                                             \
    }
AIE_MODE(rounding)
AIE_MODE(saturation)
#undef AIE_MODE

struct tile {
    static tile current() { return {}; }
    rounding_mode get_rounding() const { return aie::get_rounding(); }
    saturation_mode get_saturation() const { return aie::get_saturation(); }
    void set_rounding(rounding_mode mode) const { aie::set_rounding(mode); }
    void set_saturation(saturation_mode mode) const { aie::set_saturation(mode); }
};

} // namespace aie
