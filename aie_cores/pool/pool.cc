// Pooling on one lane of two cores. POOL_REDUCTION names the arithmetic; the rest is the same for
// all. The first core builds tiles of padded rows, and the second finishes their results. The host
// shares the passes of the window between them, so that they are about equally busy.
#include "lane.h"
#include "pool/first_core.h"
#include "pool/maxima.h"
#include "pool/second_core.h"
#include "pool/sums.h"

using First = pool::FirstCore<pool::POOL_REDUCTION>;
using Second = pool::SecondCore<pool::POOL_REDUCTION>;
static_assert(sizeof(First) <= lane::kStateBytes && sizeof(Second) <= lane::kSecondStateBytes);

static uint8_t *bytes(const int32_t *words) {
  return reinterpret_cast<uint8_t *>(const_cast<int32_t *>(words));
}

void lane_start(const int32_t *__restrict header, int32_t *__restrict state) {
  reinterpret_cast<First *>(state)->start(bytes(header));
}

void lane_take(const int32_t *__restrict input, int32_t *__restrict link,
               int32_t *__restrict state) {
  reinterpret_cast<First *>(state)->take(bytes(input), bytes(link));
}

void lane_emit(int32_t *__restrict link, int32_t *__restrict state) {
  reinterpret_cast<First *>(state)->emit(bytes(link));
}

void lane_second_start(const int32_t *__restrict header, int32_t *__restrict state) {
  reinterpret_cast<Second *>(state)->start(bytes(header));
}

void lane_second_take(int32_t *__restrict link, int32_t *__restrict output,
                      int32_t *__restrict state) {
  reinterpret_cast<Second *>(state)->take(bytes(link), bytes(output));
}

void lane_second_emit(int32_t *__restrict output, int32_t *__restrict state) {
  reinterpret_cast<Second *>(state)->emit(bytes(output));
}
