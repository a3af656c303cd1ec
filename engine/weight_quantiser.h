#pragma once

#include <array>

#include "engine/target.h"

namespace moe {

// Quantises experts' weights of one shape to FP8, on the caller's tensors and stream.
class WeightQuantiser {
 public:
  // `dims` is [experts, out, in], and there may be no experts.
  static StatusOr<WeightQuantiser> Create(const Target& target, const Dims& dims);

  const Dims& dims() const { return types_[0].dims; }
  // On a GPU it queues the work, and neither allocates nor waits. On the CPU it computes.
  Status Run(const Tensor& weights, const Tensor& codes, const Tensor& scales,
             Stream& stream) const;

 private:
  std::array<TensorType, 3> types_;  // Of the weights, the codes and the scales.
  bool on_host_ = false;
  Plan plan_;
};

}  // namespace moe
