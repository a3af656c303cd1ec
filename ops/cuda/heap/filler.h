#pragma once

#include <memory>

#include "ops/cuda/runtime.h"

namespace moe::cuda {

// Sets device memory, on one stream that all of a GPU's heaps share. A stream for each use would
// cycle through the GPU's hardware queues, and take theirs from the streams of the ranks.
class Filler {
 public:
  // GPU `ordinal` must be current.
  static StatusOr<std::shared_ptr<const Filler>> Of(int ordinal);

  explicit Filler(cudaStream_t stream) : stream_(stream) {}

  // From `bytes`, or with zeros if that is null. It waits for the copy, and for no other stream.
  Status Fill(void* target, const void* bytes, int64_t count) const;

 private:
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
};

}  // namespace moe::cuda
