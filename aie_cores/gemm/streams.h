// Treats a core's FIFOs as streams of bytes, so that nothing else depends on their objects' sizes.
#pragma once

#include "common/unaligned.h"
#include "gemm/config.h"

namespace gemm {

constexpr int kStreams = 4;

// Offsets count from a base that is aligned. The target may overlap the source from below.
GEMM_OUTLINE void copy_bytes(uint8_t *__restrict target, int to, const uint8_t *__restrict source,
                             int from, int count) {
  constexpr int kLeast = 8;
  if (((to | from | count) & (kVectorBytes - 1)) | (count < kLeast * kVectorBytes)) {
    return unaligned::copy(target, to, source, from, count);
  }
  target += to, source += from;
  repeat<kLeast>(count >> 6, [&] {
    store_words(target, load_words(source));
    target += kVectorBytes, source += kVectorBytes;
  });
}

GEMM_OUTLINE void copy_rows(const Copy &command, uint8_t *memory, int to, int plane) {
  const int rows = command.rows, bytes = command.row_bytes, pitch = command.pitch;
  repeat<1>(command.planes, [&] {
    int from = plane;
    repeat<1>(rows, [&] {
      if (bytes > kVectorBytes) copy_bytes(memory, to, memory, from, bytes);
      else unaligned::store(memory, to, unaligned::load(memory, from, bytes), bytes);
      to += bytes;
      from += pitch;
    });
    plane += command.plane_pitch;
  });
}

// A core's end of a stream.
struct End {
  uint8_t *object;
  int used, bytes;
  int reciprocal;  // of its size in vectors, as a division would be a library call
};

class Streams {
 public:
  void reset() {
    const auto set = [this](Stream stream, int bytes) {
      end(stream) = {nullptr, bytes, bytes, ((1 << kReciprocalBits) - 1) / (bytes >> 6) + 1};
    };
    set(Stream::kColumn, GEMM_COLUMN_BYTES);
    set(Stream::kRow, GEMM_ROW_BYTES);
    set(Stream::kAbove, GEMM_RESULT_BYTES);
    set(Stream::kResult, GEMM_RESULT_BYTES);
  }

  End &end(Stream stream) { return ends_[int(stream)]; }

  // Before a command takes so many bytes. True if the worker must release or acquire for it.
  GEMM_INLINE bool request(Stream stream, int bytes, Requests &requests) {
    const End &held = end(stream);
    const int room = held.bytes - held.used;
    if (bytes < room) return false;
    const unsigned vectors = unsigned(bytes - room + held.bytes - 1) / kVectorBytes;
    requests.turn[int(stream)] = 1;
    requests.release = room > 0;
    requests.objects = vectors * held.reciprocal >> kReciprocalBits;
    return true;
  }

  void start(const Transfer &command, int address) {
    command_ = &command;
    sends_ = command.stream == Stream::kResult;
    address_ = address;
    rows_ = command.rows;
    row_left_ = command.row_bytes;
    skip_ = command.before;
  }

  // The short way through an object that lies wholly within a skip or a row, if this one does.
  GEMM_INLINE bool passes_whole(uint8_t *memory, uint8_t *object, int bytes) {
    const int skip = skip_, address = address_, left = row_left_, sends = sends_;
    const bool skips = skip >= bytes, copies = (skip == 0) & (left > bytes);
    const int copied = copies ? bytes : 0;
    skip_ = skips ? skip - bytes : skip;
    address_ = address + copied;
    row_left_ = left - copied;
    if (!copies) return skips;
    if (sends) copy_bytes(object, 0, memory, address, bytes);
    else copy_bytes(memory, address, object, 0, bytes);
    return true;
  }

  // Carries the transfer on, as far as the end of the object.
  GEMM_OUTLINE void move(uint8_t *memory, End &end) {
    const Transfer &command = *command_;
    const int bytes = end.bytes;
    int used = end.used, skip = skip_, left = row_left_, address = address_;
    for (;;) {
      const int skipped = lesser(skip, bytes - used), at = used + skipped, place = address;
      const int count = lesser(left, bytes - at);
      skip -= skipped;
      used = at + count;
      if (count == 0) break;
      address += count;
      left -= count;
      if (left == 0) {
        const bool is_last = --rows_ == 0;
        address += command.pitch - command.row_bytes;
        left = is_last ? 0 : command.row_bytes;
        skip = is_last ? command.after : command.gap;
      }
      if (sends_) copy_bytes(end.object, at, memory, place, count);
      else copy_bytes(memory, place, end.object, at, count);
    }
    end.used = used, skip_ = skip, row_left_ = left, address_ = address;
  }

 private:
  // This is exact for the 256 KiB that one command may move.
  static constexpr int kReciprocalBits = 21;

  End ends_[kStreams];
  const Transfer *command_;
  int sends_, address_, rows_, row_left_, skip_;
};

}  // namespace gemm
