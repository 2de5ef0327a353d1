// What the host tells a core about one job. designs/pool/header.py declares and explains the types.
#pragma once

#include <stdint.h>

namespace pool {

POOL_DECLARATIONS
using enum Format;

// Bytes from the start of a core's memory, or with kInLink from the link object that it holds.
using Address = int32_t;
constexpr Address kInLink = POOL_IN_LINK;

struct Space {
  uint8_t *memory;
  uint8_t *link;

  uint8_t *at(Address address) const {
    return (address & kInLink ? link : memory) + (address & (kInLink - 1));
  }
};

// The job lies at the start of a core's memory, and its tables follow it.
template <typename T>
inline const T *table_at(const Job &job, Address address) {
  return reinterpret_cast<const T *>(reinterpret_cast<const uint8_t *>(&job) + address);
}

}  // namespace pool
