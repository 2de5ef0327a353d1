// Turns a FIFO's objects back into the stream of bytes that the host sent, so that a step may have
// any length.
#pragma once

#include "gemm/config.h"

namespace gemm {

constexpr int kFeedBytes = GEMM_FEED_BYTES;

struct Inbox {
  // Room for the longest step, the rest of its last object, and loads that reach past its end.
  static constexpr int room_for(int step_bytes) {
    return step_bytes + kFeedBytes + 6 * kVectorBytes;
  }

  int head, tail;

  // How many objects must be appended before this many bytes are here.
  GEMM_SHARED int missing_objects(uint8_t *buffer, int bytes) {
    const int passed = head & -kVectorBytes;
    const int missing = steps_in<kFeedBytes>(greater(head + bytes - tail, 0));
    // Every step starts within the first object, which is all that room_for allows.
    if (missing > 0 || passed >= kFeedBytes) {
      move_down(buffer, passed, tail);
      head -= passed;
      tail -= passed;
    }
    return missing;
  }

  void append(uint8_t *buffer, const uint8_t *object) {
    copy_vectors(buffer + tail, object, kFeedBytes);
    tail += kFeedBytes;
  }

 private:
  static void move_down(uint8_t *buffer, int first, int end) {
    constexpr int kAtOnce = 4;
    for (const uint8_t *from = buffer + first; first < end; first += kAtOnce * kVectorBytes) {
      Words moving[kAtOnce];
      GEMM_UNROLL
      for (Words &words : moving) {
        words = load_words(from);
        from += kVectorBytes;
      }
      GEMM_UNROLL
      for (const Words &words : moving) {
        store_words(buffer, words);
        buffer += kVectorBytes;
      }
    }
  }
};

}  // namespace gemm
