#pragma once

#include <span>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "ops/base/arithmetic.h"
#include "ops/device/kernel.h"

namespace moe {

// Values of a graph laid end to end, so that one allocation or one copy serves them all.
class ValueBlock {
 public:
  // Returns the offset of `bytes` more bytes.
  int64_t Reserve(int64_t bytes) {
    return std::exchange(bytes_, bytes_ + RoundUp(bytes, kBufferAlignment));
  }

  void Add(const Graph& graph, std::span<const ValueId> ids, const Sizes& sizes) {
    for (const ValueId id : ids)
      offsets_.emplace_back(id, Reserve(graph.values[id].type.Bytes(sizes)));
  }

  // Points the entries of `addresses` for these values into the block at `base`.
  void Bind(std::byte* base, std::span<void*> addresses) const {
    for (const auto& [id, offset] : offsets_) addresses[id] = base + offset;
  }

  int64_t bytes() const { return bytes_; }

 private:
  std::vector<std::pair<ValueId, int64_t>> offsets_;
  int64_t bytes_ = 0;
};

}  // namespace moe
