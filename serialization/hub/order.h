#pragma once

// Between the order of a parameter's elements and that of a checkpoint's tensor.

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "serialization/checkpoint.h"
#include "serialization/hub/tensor_names.h"
#include "serialization/safetensors.h"

namespace moe::hub {

// The parameter that a mapped tensor holds. Unless the order is plain it is made on demand.
StoredTensor InOurOrder(const NamedTensor& tensor, Order order);

// Takes a parameter's elements in turn, and gives them back in the order of its tensor. It holds
// one expert's matrix.
class HubOrderer {
 public:
  HubOrderer(const HubTensor& tensor, DType dtype);

  // Calls sink(offset, bytes) for each matrix that `chunk` completes.
  Status Push(std::span<const std::byte> chunk,
              const std::function<Status(int64_t, std::span<const std::byte>)>& sink);

 private:
  const HubTensor& tensor_;
  int64_t element_bytes_;
  int64_t done_ = 0;  // Elements.
  std::vector<std::byte> matrix_;
};

}  // namespace moe::hub
