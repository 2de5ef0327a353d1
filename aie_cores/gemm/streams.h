// Treats a core's FIFOs as streams of bytes, so that nothing else depends on their objects' sizes.
#pragma once

#include "common/unaligned.h"
#include "gemm/config.h"

namespace gemm {

constexpr int kStreams = 4;
static_assert((GEMM_RESULT_BYTES & (GEMM_RESULT_BYTES - 1)) == 0);

// To an aligned target from any byte of the source.
template <int kLeast>
GEMM_INLINE void copy_vectors(uint8_t *target, const uint8_t *source, int from, int vectors) {
  const uint8_t *low = source + unaligned::block_of(from);
  const uint8_t *high = source + unaligned::block_of(from + kVectorBytes - 1);
  const int shift = unaligned::within_block(from);
  repeat<kLeast>(vectors, [&] {
    const auto first = unaligned::load_block(low), next = unaligned::load_block(high);
    aie::store_v(target, aie::shuffle_down_fill(first, next, shift));
    target += kVectorBytes, low += kVectorBytes, high += kVectorBytes;
  });
}

// As many of the bytes as reach the end of the target's vector. It returns how many those are.
GEMM_INLINE int copy_within_vector(uint8_t *target, int to, const uint8_t *source, int from,
                                   int count) {
  const int first = unaligned::within_block(to), done = lesser(count, kVectorBytes - first);
  const auto low = unaligned::load_block(source + unaligned::block_of(from));
  const auto high = unaligned::load_block(source + unaligned::block_of(from + done - 1));
  unaligned::store_masked(target + to - first,
                          aie::shuffle_down_fill(low, high, unaligned::within_block(from - to)),
                          unaligned::first_bytes(first + done) & ~unaligned::first_bytes(first));
  return done;
}

// At least one. Offsets count from a base that is aligned. The target may overlap the source from
// below. This takes less code than unaligned::copy, as both ends share theirs.
GEMM_OUTLINE void copy_bytes(uint8_t *__restrict target, int to, const uint8_t *__restrict source,
                             int from, int count) {
  constexpr int kPipelined = 8;
  do {
    const int vectors = unaligned::within_block(to) ? 0 : count >> 6;
    int done = vectors * kVectorBytes;
    if (vectors >= kPipelined) copy_vectors<kPipelined>(target + to, source, from, vectors);
    else if (vectors > 0) copy_vectors<1>(target + to, source, from, vectors);
    else done = copy_within_vector(target, to, source, from, count);
    to += done, from += done, count -= done;
  } while (count > 0);
}

GEMM_OUTLINE void copy_rows(const Copy &command, uint8_t *memory, int to, int plane) {
  const int rows = command.rows, bytes = command.row_bytes, pitch = command.pitch;
  repeat<1>(command.planes, [&] {
    int from = plane;
    repeat<1>(rows, [&] {
      const int done = copy_within_vector(memory, to, memory, from, bytes);
      if (done < bytes) copy_bytes(memory, to + done, memory, from + done, bytes - done);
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
    const End held = end(stream);
    const int room = held.bytes - held.used;
    const unsigned vectors = unsigned(bytes + held.used - 1) / kVectorBytes;
    const bool pauses = bytes >= room;
    requests.turn[int(stream)] = pauses;
    requests.release = room > 0;
    requests.objects = vectors * held.reciprocal >> kReciprocalBits;
    return pauses;
  }

  // `fields` is a copy of the command.
  GEMM_INLINE void start(const Transfer &command, const Transfer &fields, int address) {
    command_ = &command;
    sends_ = fields.stream == Stream::kResult;
    address_ = address;
    rows_ = fields.rows;
    row_left_ = fields.row_bytes;
    skip_ = fields.before;
  }

  // Leaves to the worker the whole objects that are left of a row of results.
  GEMM_INLINE void leave_whole_objects(Requests &requests) {
    const int skip = skip_, left = row_left_, address = address_, after = command_->after;
    const int forwards = requests.forwards, objects = requests.objects;
    const int whole = (skip == 0) & (rows_ == 1) ? left & -GEMM_RESULT_BYTES : 0;
    const int count = unsigned(whole) / GEMM_RESULT_BYTES;
    requests.sends = count - forwards;
    requests.objects = objects - count;
    send_from = address;
    address_ = address + whole;
    row_left_ = left - whole;
    skip_ = (whole > 0) & (whole == left) ? after : skip;
  }

  // Carries the transfer on, as far as the end of the object.
  GEMM_OUTLINE void move(uint8_t *memory, End &end, Requests &requests) {
    const Transfer &command = *command_;
    const int bytes = end.bytes, sends = sends_;
    uint8_t *target = sends ? end.object : memory;
    const uint8_t *source = sends ? memory : end.object;
    int used = end.used, skip = skip_, left = row_left_, address = address_, rows = rows_;
    do {
      const int skipped = lesser(skip, bytes - used), at = used + skipped, place = address;
      const int count = lesser(left, bytes - at);
      const int row_bytes = command.row_bytes, hop = command.pitch - row_bytes;
      const int gap = command.gap, after = command.after;
      skip -= skipped;
      used = at + count;
      if (count == 0) break;
      left -= count;
      const bool ends_row = left == 0, ends_last = (rows -= ends_row) == 0;
      address += count + (ends_row ? hop : 0);
      skip = ends_last ? after : ends_row ? gap : 0;
      left = ends_row & !ends_last ? row_bytes : left;
      copy_bytes(target, sends ? at : place, source, sends ? place : at, count);
    } while ((used < bytes) & ((skip | left) != 0));
    end.used = used, skip_ = skip, row_left_ = left, address_ = address, rows_ = rows;
    requests.release = used == bytes;
  }

  // Where the worker's next whole object of results comes from, and where the one above's goes.
  int send_from, take_to;

 private:
  // This is exact for the 256 KiB that one command may move.
  static constexpr int kReciprocalBits = 21;

  End ends_[kStreams];
  const Transfer *command_;
  int sends_, address_, rows_, row_left_, skip_;
};

}  // namespace gemm
