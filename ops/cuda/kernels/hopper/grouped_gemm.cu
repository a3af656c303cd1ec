// The experts' forward products.

#include "ops/cuda/kernels/hopper/kernel.cuh"

namespace moe::cuda {

cudaError_t HopperGroupedGemm(const Queue& queue, const Call& call, bool paired) {
  return hopper::LaunchOnRows<hopper::WeightRows, hopper::Plain>(queue, call, paired);
}

cudaError_t HopperGroupedSwiglu(const Queue& queue, const Call& call, bool paired) {
  return hopper::LaunchOnRows<hopper::GateAndUpRows, hopper::Swiglu>(queue, call, paired);
}

}  // namespace moe::cuda
