#pragma once

#include <cstdint>

#include "ops/base/arithmetic.h"

namespace moe {

// How many rows of a tensor hold data. The host knows a bound; in a replayed step the count itself
// is known only to the device.
struct Rows {
  int64_t bound = 0;
  const int32_t* count = nullptr;  // In device memory. Null when all `bound` rows are live.
  int64_t per_count = 1;

  // Only a running kernel may ask.
  MOE_HOST_DEVICE int64_t Live() const { return count == nullptr ? bound : *count * per_count; }
};

}  // namespace moe
