// The products of rows that only training needs.

#include "ops/cuda/kernels/hopper/kernel.cuh"

namespace moe::cuda {

cudaError_t HopperKeepingSwiglu(const Queue& queue, const Call& call, bool paired) {
  // Each half has a map of its own, so that the gates' last store stops short of the ups.
  const Tensor& kept = call.outputs[1];
  const int64_t width = kept.dims[1] / 2;
  hopper::Product p{};
  for (int half = 0; half < 2; ++half) {
    const cudaError_t error = hopper::EncodeResult<hopper::OfUnits>(
        p.results[1 + half], kept.as<bf16>() + half * width, kept.dims[0], width, 2 * width);
    if (error != cudaSuccess) return error;
  }
  return hopper::LaunchOnRows<hopper::GateAndUpRows, hopper::Swiglu, hopper::Gate, hopper::Up>(
      queue, call, paired, p);
}

cudaError_t HopperGroupedInputGrad(const Queue& queue, const Call& call, bool paired) {
  return hopper::LaunchOnRows<hopper::WeightColumns, hopper::Plain>(queue, call, paired);
}

}  // namespace moe::cuda
