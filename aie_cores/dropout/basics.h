// What the parts of the dropout kernel share. To it, an image of any type is bytes.
#pragma once

#include <stdint.h>

#include "common/loops.h"
#include "common/unaligned.h"
#include "lane.h"

namespace dropout {

using unaligned::block_of;
using unaligned::Bytes;
using unaligned::first_bytes;
using unaligned::kBlock;
using unaligned::load_block;
using unaligned::within_block;

// The structs of a job's header, which designs/dropout/headers.py declares and explains.
DROPOUT_HEADERS

// A loop is pipelined only if it is known to run about this often.
constexpr uint32_t kPipelinedTrips = 6;
// The core's own buffers have this much to spare, so that a short loop can run on that far.
constexpr int kSlackBytes = (kPipelinedTrips + 2) * kBlock;

inline uint32_t lesser(uint32_t a, uint32_t b) { return a < b ? a : b; }
inline uint32_t greater(uint32_t a, uint32_t b) { return a < b ? b : a; }
inline uint32_t blocks_for(uint32_t bytes) { return (bytes + kBlock - 1) / kBlock; }
inline uint32_t trips_for(uint32_t bytes) { return greater(blocks_for(bytes), kPipelinedTrips); }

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
[[gnu::noinline]] inline void copy(uint8_t *__restrict target, uint32_t target_offset,
                                   const uint8_t *__restrict source, uint32_t source_offset,
                                   uint32_t count) {
  unaligned::copy(target, target_offset, source, source_offset, count);
}

// A copy with no branches, for short rows. It overwrites up to kSlackBytes after the last byte, and
// reads a block before the first and as far past the last. For a source with no room for that,
// kSourceBytes is its size, a power of two, and those reads wrap around.
template <int kSourceBytes = 0>
inline void append(uint8_t *__restrict target, int end, const uint8_t *__restrict source, int first,
                   int count) {
  static_assert((kSourceBytes & (kSourceBytes - 1)) == 0);
  const int lead = within_block(end), shift = within_block(first - lead);
  target += end - lead;
  const Bytes before = load_block(target);
  auto kept = first_bytes(lead);
  int from = block_of(first - lead);
  Bytes low = load_block(source + (from & (kSourceBytes - 1)));
  LOOP_AT_LEAST(kPipelinedTrips)
  for (uint32_t left = trips_for(lead + count); left > 0; --left, target += kBlock) {
    from += kBlock;
    const Bytes high = load_block(source + (from & (kSourceBytes - 1)));
    aie::store_v(target, aie::select(aie::shuffle_down_fill(low, high, shift), before, kept));
    low = high, kept = aie::mask<kBlock>(false);
  }
}

}  // namespace dropout
