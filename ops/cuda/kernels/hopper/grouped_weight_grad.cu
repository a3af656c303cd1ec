// The gradient of the experts' weights. What is gathered is always the left operand, which is the
// narrower, so that a pair of blocks can still share each load of the right.

#include "ops/cuda/kernels/hopper/launch.cuh"

namespace moe::cuda {
namespace hopper {
namespace {

// With kUpright the left operand is dy, and otherwise x.
template <typename Left, bool kUpright>
cudaError_t LaunchOnDepth(const Queue& queue, Call call) {
  using Result = std::conditional_t<kUpright, Upright, Plain>;
  if (kUpright) std::swap(call.inputs[0], call.inputs[1]);
  const Tensor& dweights = call.outputs[0];
  Product p{.sources = call.inputs[3].as<int32_t>(),
            .f32_results = dweights.as<float>(),
            .carry = call.inputs[4].as<float>()};
  if (dweights.dtype == DType::kF32)
    return LaunchProduct<RaggedDepth, Left, OrderedColumns, StoreF32<kUpright>>(queue, call, p);
  const Dims& d = dweights.dims;
  if (const cudaError_t error =
          EncodeResult<Result>(p.results[0], dweights.as<bf16>(), d[0] * d[1], d[2], d[2]))
    return error;
  return LaunchProduct<RaggedDepth, Left, OrderedColumns, StoreBf16<Result>>(queue, call, p);
}

}  // namespace
}  // namespace hopper

cudaError_t HopperGroupedWeightGrad(const Queue& queue, const Call& call) {
  return hopper::LaunchOnDepth<hopper::RowColumns, false>(queue, call);
}

cudaError_t HopperGatheringWeightGrad(const Queue& queue, const Call& call, bool gathers_dy) {
  using hopper::GatheredColumns, hopper::LaunchOnDepth;
  return gathers_dy ? LaunchOnDepth<GatheredColumns, true>(queue, call)
                    : LaunchOnDepth<GatheredColumns, false>(queue, call);
}

}  // namespace moe::cuda
