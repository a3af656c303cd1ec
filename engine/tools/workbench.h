#pragma once

#include <array>
#include <functional>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "engine/target.h"
#include "ops/defs/packed/packing.h"

namespace moe::tools {

// A stream with scratch memory, random tensors and a stopwatch: what a benchmark starts from.
class Workbench {
 public:
  static StatusOr<std::unique_ptr<Workbench>> Create(const Target& target, uint64_t seed);

  const Target& target() const { return target_; }
  Stream& stream() { return *stream_; }

  // These live as long as the workbench. Tensors have the target's compute type.
  StatusOr<std::span<std::byte>> Allocate(int64_t bytes);
  StatusOr<Tensor> Empty(const Dims& dims);
  StatusOr<Tensor> Normal(const Dims& dims, double deviation = 1);
  // The same in another type, and as the codes and the scales of packed weights.
  StatusOr<Tensor> Normal(const Dims& dims, double deviation, DType dtype);
  StatusOr<std::array<Tensor, 2>> Packed(const Dims& dims, double deviation, Packing packing);

  // Plans a logical graph at `tokens` rows and returns a function that queues it. `operands` are
  // the addresses of its inputs and then of its outputs, and it has no parameters.
  StatusOr<std::function<Status()>> Prepare(Graph graph, int64_t tokens,
                                            std::initializer_list<void*> operands);

  // The median of the device's time for what `queue` puts on stream(), after a warm-up. It is
  // captured and replayed where the device can, which leaves out the host's time to launch.
  StatusOr<double> MedianSeconds(const std::function<Status()>& queue, bool may_capture = true);

 private:
  Workbench(Target target, uint64_t seed) : target_(std::move(target)), random_(seed) {}

  std::vector<float> ScaledPool(double deviation) const;
  // A tensor of runs of `pool`, which each start at a multiple of `unit` bytes. The same `places`
  // give the same runs of a pool that has as many units.
  StatusOr<Tensor> FromPool(const TensorType& type, std::span<const std::byte> pool, int64_t unit,
                            std::mt19937_64& places);

  Target target_;
  std::mt19937_64 random_;
  std::vector<float> normal_;
  std::vector<Buffer> buffers_;
  std::unique_ptr<Stream> stream_;  // Last, so that it drains before the buffers go.
};

}  // namespace moe::tools
