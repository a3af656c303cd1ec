// The experts' forward products.

#include "ops/cuda/kernels/hopper/biased_epilogue.cuh"
#include "ops/cuda/kernels/hopper/launch.cuh"

namespace moe::cuda {

cudaError_t HopperGroupedGemm(const Queue& queue, const Call& call, RowsMethod method) {
  return hopper::LaunchOnRows<hopper::WeightRows, hopper::Biased<hopper::Plain>>(
      queue, call, method, {.bias = call.inputs[3].as<float>()});
}

cudaError_t HopperGroupedSwiglu(const Queue& queue, const Call& call, RowsMethod method,
                                const Glu& glu) {
  return hopper::LaunchOnRows<hopper::GateAndUpRows, hopper::Biased<hopper::Swiglu>>(
      queue, call, method, {.bias = call.inputs[4].as<float>(), .glu = glu});
}

}  // namespace moe::cuda
