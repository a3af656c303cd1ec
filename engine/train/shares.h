#pragma once

#include <cstdint>
#include <span>

#include "engine/train/layout.h"
#include "engine/train/machine.h"
#include "serialization/checkpoint.h"

namespace moe {

// Moves one parameter between a whole tensor and the ranks' shares of an array.
class Shares {
 public:
  using Entry = ParameterLayout::Entry;

  Shares(const ParameterLayout& layout, TrainingMachine& machine)
      : layout_(layout), machine_(machine) {}

  // Takes this rank's share of `whole`, and reads no more of it.
  Status Scatter(const Entry& entry, Array array, const StoredTensor& whole) const;
  // Collective. The `count` elements from `first` on. A rank that needs none gives null.
  Status Gather(const Entry& entry, Array array, int64_t first, int64_t count,
                float* elements) const;

 private:
  const ParameterLayout& layout_;
  TrainingMachine& machine_;
};

// A tensor that lies in `elements`.
inline StoredTensor Borrowed(std::span<const float> elements) {
  return {{{DType::kF32, std::as_bytes(elements)}}};
}

}  // namespace moe
