// Turns a FIFO's objects back into the stream of bytes that the host sent, so that a step may have
// any length. designs/gemm/inboxes.py leaves the room that these need.
#pragma once

#include "gemm/config.h"

namespace gemm {

constexpr int kFeedBytes = GEMM_FEED_BYTES;

// A column's four cores see all of its stream. Each keeps only the part of a step that it reads.
class ColumnInbox {
 public:
  void start_job(uint8_t *buffer) {
    buffer_ = buffer;
    next_step_ = kFeedBytes;
  }

  // Of the next `bytes`, keeps `count` from `first` on. It says how many objects must be taken.
  GEMM_SHARED int start_step(int bytes, int first, int count) {
    const int start = next_step_ + first, end = next_step_ + bytes;
    const int objects = steps_in<kFeedBytes>(greater(end - kFeedBytes, 0));
    kept_ = buffer_ + (start & (kVectorBytes - 1));
    first_ = start & -kVectorBytes;
    end_ = start + count;
    next_step_ = end - objects * kFeedBytes;
    objects_left_ = objects;
    keep_from(last_object_);
    return objects;
  }

  void take(const uint8_t *object) {
    if ((--objects_left_ == 0) & (next_step_ < kFeedBytes)) {
      copy_vectors(last_object_, object, kFeedBytes);
    }
    keep_from(object);
  }

  const uint8_t *kept() const { return kept_; }

 private:
  GEMM_SHARED void keep_from(const uint8_t *object) {
    const int first = greater(first_, 0), bytes = lesser(end_, kFeedBytes) - first;
    uint8_t *to = buffer_ + (first - first_);
    first_ -= kFeedBytes;
    end_ -= kFeedBytes;
    if (bytes >= kLeastCopyBytes) return copy_vectors(to, object + first, bytes);
    GEMM_KEEP_LOOP
    for (int at = 0; at < bytes; at += kVectorBytes) {
      store_words(to + at, load_words(object + first + at));
    }
  }

  alignas(kVectorBytes) uint8_t last_object_[kFeedBytes];
  uint8_t *buffer_;
  const uint8_t *kept_;
  int first_, end_;  // of the kept bytes, from the start of the next object
  int next_step_;    // where it starts in the step's last object
  int objects_left_;
};

// A queue of bytes, which its reader takes by moving the head.
struct RowInbox {
  uint8_t *buffer;
  int head, tail;

  // How many objects must be appended before this many bytes are here.
  int missing_objects(int bytes) {
    const int missing = steps_in<kFeedBytes>(greater(head + bytes - tail, 0));
    if (missing > 0) drop_passed();
    return missing;
  }

  void append(const uint8_t *object) {
    copy_vectors(buffer + tail, object, kFeedBytes);
    tail += kFeedBytes;
  }

  GEMM_SHARED void drop_passed() {
    constexpr int kAtOnce = 4;
    const int passed = head & -kVectorBytes;
    uint8_t *to = buffer;
    head -= passed;
    tail -= passed;
    for (int left = tail; left > 0; left -= kAtOnce * kVectorBytes) {
      Words moving[kAtOnce];
      GEMM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) moving[i] = load_words(to + passed + i * kVectorBytes);
      GEMM_UNROLL
      for (const Words &words : moving) {
        store_words(to, words);
        to += kVectorBytes;
      }
    }
  }
};

}  // namespace gemm
