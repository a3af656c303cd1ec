// The products that only training needs.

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

cudaError_t HopperGroupedWeightGrad(const Queue& queue, const Call& call) {
  using hopper::OrderedColumns, hopper::Plain, hopper::RaggedDepth, hopper::RowColumns;
  const Tensor& dweights = call.outputs[0];
  hopper::Product p{.f32_results = dweights.as<float>()};
  if (dweights.dtype == DType::kF32) {
    return hopper::LaunchProduct<RaggedDepth, RowColumns, OrderedColumns, hopper::StoreF32>(
        queue, call, p);
  }
  const Dims& d = dweights.dims;
  if (const cudaError_t error =
          hopper::EncodeResult<Plain>(p.results[0], dweights.as<bf16>(), d[0] * d[1], d[2], d[2]))
    return error;
  return hopper::LaunchProduct<RaggedDepth, RowColumns, OrderedColumns, hopper::StoreBf16<Plain>>(
      queue, call, p);
}

}  // namespace moe::cuda
