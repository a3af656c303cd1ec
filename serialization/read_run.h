#pragma once

#include <algorithm>
#include <vector>

#include "serialization/checkpoint.h"

namespace moe {

// The bytes of `count` elements from number `first` on, as `as`.
template <typename Element>
StatusOr<std::vector<Element>> ReadRun(const StoredTensor& tensor, int64_t first, int64_t count,
                                       DType as) {
  std::vector<Element> run(count * SizeOf(as) / sizeof(Element));
  auto* next = reinterpret_cast<std::byte*>(run.data());
  MOE_RETURN_IF_ERROR(tensor.Part(first, count).Read(as, [&](std::span<const std::byte> chunk) {
    next = std::ranges::copy(chunk, next).out;
    return OkStatus();
  }));
  return run;
}

}  // namespace moe
