#pragma once

#include <array>
#include <optional>

#include "engine/target.h"
#include "ops/defs/packed/packing.h"

namespace moe {

// Quantises experts' weights of one shape, on the caller's tensors and stream.
class WeightQuantiser {
 public:
  // `dims` is [experts, out, in], and there may be no experts. Without a packing the codes are FP8.
  static StatusOr<WeightQuantiser> Create(const Target& target, const Dims& dims,
                                          std::optional<Packing> packing);

  const Dims& dims() const { return types_[0].dims; }
  // On a GPU it queues the work, and neither allocates nor waits. On the CPU it computes.
  Status Run(const Tensor& weights, const Tensor& codes, const Tensor& scales,
             Stream& stream) const;

 private:
  std::array<TensorType, 3> types_;  // Of the weights, the codes and the scales.
  std::optional<Packing> packing_;
  bool on_host_ = false;
  Plan plan_;
};

}  // namespace moe
