// What the parts of the dropout kernel share. To it, an image of any type is bytes.
#pragma once

#include <stdint.h>

#include "common/loops.h"
#include "common/unaligned.h"
#include "lane.h"

namespace dropout {

using unaligned::Bytes;
using unaligned::kBlock;
using unaligned::load_block;

// A loop is pipelined only if it is known to run about this often.
constexpr uint32_t kPipelinedTrips = 8;

inline uint32_t lesser(uint32_t a, uint32_t b) { return a < b ? a : b; }
inline uint32_t greater(uint32_t a, uint32_t b) { return a < b ? b : a; }
inline uint32_t blocks_for(uint32_t bytes) { return (bytes + kBlock - 1) / kBlock; }

struct Division {
  uint32_t quotient, remainder;
};

// Dividing is a library call, and packed images seldom need it.
inline Division divide(uint32_t amount, uint32_t by) {
  if (amount < by) return {0, amount};
  if (by == 1) return {amount, 0};
  const uint32_t quotient = amount / by;
  return {quotient, amount - quotient * by};
}

// One instance of the copy serves the whole kernel, which spares program memory.
[[gnu::noinline]] inline void copy(uint8_t *target, uint32_t target_offset, const uint8_t *source,
                                   uint32_t source_offset, uint32_t count) {
  unaligned::copy(target, target_offset, source, source_offset, count);
}

}  // namespace dropout
