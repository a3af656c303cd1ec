#pragma once

// The layout of the KV cache, for host and device code alike.

#include <cstdint>

#include "ops/base/arithmetic.h"

namespace moe {

inline constexpr int kPageTokens = 16;
inline constexpr int kMaxHeadSize = 256;

// A layer's cache is [pages, 2 (keys, values), heads, kPageTokens, head_size]. Row r of a step
// belongs to the sequence whose pages are listed from page_table[table_starts[r]] on, and sits at
// positions[r] in it.
struct PagedLayout {
  const int32_t* positions;
  const int32_t* table_starts;
  const int32_t* page_table;
  int heads;
  int head_size;

  // The element at which the key of `position` starts, in the sequence listed at `table_start`.
  MOE_HOST_DEVICE int64_t KeyAt(int table_start, int position, int head) const {
    const int64_t page = page_table[table_start + position / kPageTokens];
    return ((page * 2 * heads + head) * kPageTokens + position % kPageTokens) * head_size;
  }
  // From a key to its value, in elements.
  MOE_HOST_DEVICE int64_t ValueStride() const { return int64_t{heads} * kPageTokens * head_size; }
};

// The first position that a token at `position` attends to.
MOE_HOST_DEVICE constexpr int FirstVisible(int position, int window) {
  return window > 0 && position >= window ? position - window + 1 : 0;
}

}  // namespace moe
