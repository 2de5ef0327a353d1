// Scattered copies that follow the host's tables: padding rows, and gathering the wanted windows.
// Each is one flat loop, so a short row costs a few cycles and not a loop of its own.
#pragma once

#include "pool/job.h"
#include "pool/vectors.h"

namespace pool {

// Stores what `fetch` returns for each segment, back to back.
template <typename Fetch>
inline void join_segments(uint8_t *__restrict target, const Segment *segment, int count,
                          Fetch fetch) {
  // The last 64 bytes written stay in a register, so that no store has to read memory first.
  Bytes tail = filled_with(uint8_t(0));
  if (count < kLeastBlocks) count = kLeastBlocks;  // No table is shorter.
  LOOP_AT_LEAST(kLeastBlocks)
  for (; count > 0; --count, ++segment) {
    const Bytes next = fetch(*segment);
    aie::store_v(target + segment->target_block, aie::shuffle_down_fill(tail, next, segment->room));
    tail = aie::shuffle_down_fill(tail, next, segment->bytes);
  }
  const Segment &last = segment[-1];
  if (const int spilled = last.bytes - last.room; spilled > 0) {
    aie::store_v(target + last.target_block + kBlock,
                 aie::shuffle_down_fill(tail, tail, kBlock - spilled));
  }
}

// Returns where the padded rows lie.
inline Address pad_rows(const Job &job, uint8_t *memory, Address source, int rows) {
  const Bytes padding = load_block(memory + job.at.padding_value);
  source -= kBlock;
  join_segments(memory + job.at.padded, table_at<Segment>(job, job.at.padding),
                job.leading_segments + rows * job.padding_segments, [&](const Segment &segment) {
                  const Bytes ending_in_data = load_from(memory, source + segment.source);
                  return aie::shuffle_down_fill(ending_in_data, padding, segment.padding_bytes);
                });
  return job.at.padded;
}

// Closes the gaps between the pixels of a vector. Shift k moves those whose number has bit k set.
template <int kShifts = POOL_COMPRESS_SHIFTS>
inline auto compressor(const Shift *shift) {
  if constexpr (kShifts == 0) {
    return [](Bytes bytes) { return bytes; };
  } else {
    const auto moved = aie::mask<kBlock>::from_uint32(shift->mask_low, shift->mask_high);
    return [moved, by = shift->bytes, rest = compressor<kShifts - 1>(shift + 1)](Bytes bytes) {
      return rest(aie::select(bytes, aie::shuffle_down_fill(bytes, bytes, by), moved));
    };
  }
}

[[gnu::noinline]] inline void gather_results(const Job &job, Space space, int field, int rows) {
  const uint8_t *source = space.at(job.at.windows) + field * kFieldDistance;
  const auto gather = [&](auto fetch) {
    join_segments(space.memory + job.at.results + field * kFieldDistance,
                  table_at<Segment>(job, job.at.gather), rows * job.gather_segments,
                  [&](const Segment &segment) { return fetch(segment.source); });
  };
  if (job.gathering == Gathering::kAsIs) {
    gather([&](int at) { return load_from(source, at); });
  } else if (job.gathering == Gathering::kEveryOther) {
    gather([&, pixel_bytes = job.pixel_bytes](int at) {
      const Bytes low = load_from(source, at), high = load_from(source + kBlock, at);
      return aie::interleave_unzip(low, high, pixel_bytes).first;
    });
  } else {
    const auto compress = compressor(table_at<Shift>(job, job.at.shifts));
    gather([&](int at) { return compress(load_from(source, at)); });
  }
}

}  // namespace pool
