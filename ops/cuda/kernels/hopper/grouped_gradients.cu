// The products of rows that only training needs.

#include "ops/cuda/kernels/hopper/launch.cuh"

namespace moe::cuda {

cudaError_t HopperKeepingSwiglu(const Queue& queue, const Call& call, RowsMethod method) {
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
      queue, call, method, p);
}

cudaError_t HopperGroupedInputGrad(const Queue& queue, const Call& call, RowsMethod method) {
  return hopper::LaunchOnRows<hopper::WeightColumns, hopper::Plain>(queue, call, method);
}

}  // namespace moe::cuda
