// The products of block-scaled FP8 operands.

#include "ops/cuda/kernels/hopper/fp8/kernel.cuh"
#include "ops/cuda/kernels/hopper/fp8/launchers.h"

namespace moe::cuda {
namespace hopper::fp8 {
namespace {

constexpr int64_t kSmallResultBytes = 16 << 20;

// A product of rows and weights.
template <DType kFormat, typename Loader, typename Epilogue>
cudaError_t LaunchOnCodes(const Queue& queue, const Call& call, Arguments p) {
  if (call.outputs[0].dims[0] == 0) return cudaSuccess;
  p.depth = call.inputs[0].dims[1];
  // With fewer, many experts have none.
  const int64_t rows_an_expert = call.outputs[0].dims[0] / call.inputs[1].dims[0];
  p.expects_few_rows = rows_an_expert >= 2 && rows_an_expert <= kTileRows;
  p.has_small_result = call.outputs[0].bytes() <= kSmallResultBytes;
  if (const cudaError_t error = Loader::Encode(p, call.inputs[0])) return error;
  if (const cudaError_t error = Epilogue::Encode(p, call.outputs[0])) return error;
  return LaunchScaledProduct<kFormat, Loader, Epilogue>(queue, call, p);
}

// For an op with the operands (left, right, offsets, left's scales, right's scales), whose tiles'
// halves are neighbours.
Arguments PlainArguments(const Call& call) {
  return {.left_scales = call.inputs[3].as<float>(),
          .right_scales = call.inputs[4].as<float>(),
          .tile_stride = kHalves * kHalfColumns,
          .half_stride = kHalfColumns};
}

}  // namespace
}  // namespace hopper::fp8

cudaError_t HopperScaledGemm(const Queue& queue, const Call& call) {
  using hopper::fp8::LaunchOnCodes, hopper::fp8::OrderedLoader, hopper::fp8::RoundedRows;
  const hopper::fp8::Arguments p = hopper::fp8::PlainArguments(call);
  if (call.inputs[0].dtype == DType::kE5M2)
    return LaunchOnCodes<DType::kE5M2, OrderedLoader, RoundedRows>(queue, call, p);
  return LaunchOnCodes<DType::kE4M3, OrderedLoader, RoundedRows>(queue, call, p);
}

cudaError_t HopperScaledSwiglu(const Queue& queue, const Call& call) {
  using hopper::fp8::GatheringLoader, hopper::fp8::OrderedLoader;
  using hopper::fp8::LaunchOnCodes, hopper::fp8::QuantisedSwiglu;
  const hopper::fp8::Arguments p{.left_scales = call.inputs[4].as<float>(),
                                 .right_scales = call.inputs[5].as<float>(),
                                 .tile_stride = hopper::fp8::kHalfColumns,
                                 .half_stride = static_cast<int>(call.outputs[0].dims[1]),
                                 .sources = call.inputs[3].as<int32_t>(),
                                 .f32_results = call.outputs[1].as<float>()};
  if (!call.inputs[3].present())
    return LaunchOnCodes<DType::kE4M3, OrderedLoader, QuantisedSwiglu>(queue, call, p);
  return LaunchOnCodes<DType::kE4M3, GatheringLoader, QuantisedSwiglu>(queue, call, p);
}

cudaError_t HopperScaledWeightGrad(const Queue& queue, const Call& call) {
  using hopper::fp8::BlockLoader, hopper::fp8::CarriedRows, hopper::fp8::LaunchScaledProduct;
  const Tensor& dy = call.inputs[0];
  const Tensor& dweights = call.outputs[0];
  if (dy.dims[0] == 0) {
    const Tensor& carry = call.inputs[5];
    return carry.present() ? cudaMemcpyAsync(dweights.data, carry.data, carry.bytes(),
                                             cudaMemcpyDeviceToDevice, queue.stream)
                           : cudaMemsetAsync(dweights.data, 0, dweights.bytes(), queue.stream);
  }
  hopper::fp8::Arguments p = hopper::fp8::PlainArguments(call);
  p.blocks = dy.dims[0];
  p.rows = dy.dims[1];
  p.carry = call.inputs[5].as<float>();
  if (dweights.dtype == DType::kF32) {
    p.f32_results = dweights.as<float>();
  } else {
    p.bf16_results = dweights.as<bf16>();
  }
  if (const cudaError_t error = hopper::fp8::EncodeMatrices(p.left, dy)) return error;
  return dy.dtype == DType::kE5M2
             ? LaunchScaledProduct<DType::kE5M2, BlockLoader, CarriedRows>(queue, call, p)
             : LaunchScaledProduct<DType::kE4M3, BlockLoader, CarriedRows>(queue, call, p);
}

}  // namespace moe::cuda
