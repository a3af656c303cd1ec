#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "ops/base/status.h"
#include "ops/base/tensor.h"
#include "ops/device/communicator.h"

namespace moe {

// A dense tensor that owns its host memory.
struct HostTensor {
  static HostTensor Zeros(DType dtype, const Dims& dims);
  // A copy of a host tensor of any alignment, as `dtype`.
  static HostTensor Of(const Tensor& tensor, DType dtype);

  template <typename T>
  std::span<T> elements() {
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  DType dtype = DType::kF32;
  Dims dims;
  std::vector<std::byte> bytes;
};

// Checks that `tensor` holds integers from 0 to below `limit`, at their full width. `what` is what
// one of them is.
Status CheckIndices(std::string_view name, const Tensor& tensor, int64_t limit,
                    std::string_view what);

// Collective. The ranks' equal `share`s end to end, cut to `dims`. `ranks` may be null. A
// tensor team has one share between its `team_size` ranks.
StatusOr<HostTensor> JoinShares(Communicator* ranks, int team_size, HostTensor share,
                                const Dims& dims);

}  // namespace moe
