// The experts' forward products.

#include "ops/cuda/kernels/hopper/biased_epilogue.cuh"
#include "ops/cuda/kernels/hopper/kernel.cuh"

namespace moe::cuda {

cudaError_t HopperGroupedGemm(const Queue& queue, const Call& call, bool paired) {
  return hopper::LaunchOnRows<hopper::WeightRows, hopper::Biased<hopper::Plain>>(
      queue, call, paired, {.bias = call.inputs[3].as<float>()});
}

cudaError_t HopperGroupedSwiglu(const Queue& queue, const Call& call, bool paired, const Glu& glu) {
  return hopper::LaunchOnRows<hopper::GateAndUpRows, hopper::Biased<hopper::Swiglu>>(
      queue, call, paired, {.bias = call.inputs[4].as<float>(), .glu = glu});
}

}  // namespace moe::cuda
