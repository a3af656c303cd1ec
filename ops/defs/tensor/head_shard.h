#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/base/arithmetic.h"
#include "ops/base/attributes.h"
#include "ops/base/status.h"

namespace moe {

// The part of a vocabulary that the weight of head_loss holds, for host and device code alike.
struct HeadShard {
  static Status Check(const Attributes& attributes) {
    const int64_t first = attributes.Int("first_id"), all = attributes.Int("vocabulary");
    MOE_REQUIRE(first >= 0 && all >= 0 && first < std::max<int64_t>(all, 1), "first_id is ", first,
                ", expected an id within the vocabulary of ", all);
    return OkStatus();
  }
  static HeadShard Of(const Attributes& attributes, int64_t weight_rows) {
    const int64_t all = attributes.Int("vocabulary");
    if (all == 0) return {0, weight_rows, weight_rows};
    const int64_t first = attributes.Int("first_id");
    return {first, std::min(weight_rows, all - first), all};
  }

  MOE_HOST_DEVICE bool Counts(int32_t target) const { return target >= 0 && target < vocabulary; }
  MOE_HOST_DEVICE bool Holds(int32_t target) const {
    return target >= first && target < first + ids;
  }

  int64_t first = 0;  // The id of the weight's first row.
  int64_t ids = 0;    // Further rows are padding.
  int64_t vocabulary = 0;
};

}  // namespace moe
