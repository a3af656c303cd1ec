// The gradient of the experts' pre-activation, between two small launches: one puts the mixing
// weights in the rows' order, and one adds up the parts of their gradients.

#include "ops/cuda/kernels/hopper/launch.cuh"
#include "ops/cuda/kernels/hopper/swiglu_grad_epilogue.cuh"

namespace moe::cuda {
namespace {

using hopper::SwigluGradEpilogue;

constexpr int kScalarThreads = 256;

__global__ void __launch_bounds__(kScalarThreads)
    RowWeightsKernel(const float* weights, const int32_t* places, Rows tokens, int top_k,
                     float* row_weights) {
  AwaitPreviousKernel();
  const int64_t slot = int64_t{blockIdx.x} * kScalarThreads + threadIdx.x;
  if (slot < tokens.Live() * top_k && places[slot] >= 0) row_weights[places[slot]] = weights[slot];
}

__global__ void __launch_bounds__(kScalarThreads)
    DotPartsKernel(const float* dot_parts, int parts, int64_t rows, const int32_t* rows_in_use,
                   float* dots) {
  AwaitPreviousKernel();
  const int64_t row = int64_t{blockIdx.x} * kScalarThreads + threadIdx.x;
  if (row >= *rows_in_use) return;
  float sum = 0;
#pragma unroll 8
  for (int part = 0; part < parts; ++part) sum += dot_parts[part * rows + row];
  dots[row] = sum;
}

int DotParts(int64_t width) { return CeilDiv(width, SwigluGradEpilogue::kUnits); }

}  // namespace

int64_t HopperGroupedSwigluGradWorkspace(int64_t rows, int64_t width) {
  return DotParts(width) * rows * sizeof(float);
}

cudaError_t HopperGroupedSwigluGrad(const Queue& queue, const Call& call, RowsMethod method) {
  using hopper::LaunchProduct, hopper::RaggedRows, hopper::WeightColumns;
  const auto& in = call.inputs;
  const auto& out = call.outputs;
  const int64_t rows = out[0].dims[0];
  if (rows == 0) return cudaSuccess;
  const Shape each_row{dim3(CeilDiv(rows, kScalarThreads)), kScalarThreads};
  auto* dot_parts = static_cast<float*>(call.workspace) +
                    HopperRowsWorkspace(method, rows, in[0].dims[1]) / sizeof(float);
  // These hold the weights until their gradients replace them.
  auto* row_scalars = out[2].as<float>();
  cudaError_t error = Launch(RowWeightsKernel, queue, each_row, in[5].as<float>(),
                             in[6].as<int32_t>(), in[6].rows(), in[6].dims[1], row_scalars);
  if (error != cudaSuccess) return error;

  hopper::Product p{.sources = in[3].as<int32_t>(),
                    .swiglu = {in[4].as<bf16>(), row_scalars, out[0].as<bf16>(), out[1].as<bf16>(),
                               dot_parts, static_cast<uint32_t>(rows)}};
  Call product = call;
  if (error = hopper::UseWorkspace(queue, method, product, p); error != cudaSuccess) return error;
  const auto launch =
      in[3].present() && method != RowsMethod::kStaged
          ? LaunchProduct<RaggedRows, WeightColumns, hopper::GatheredRows, SwigluGradEpilogue>
          : LaunchProduct<RaggedRows, WeightColumns, hopper::StagedRows, SwigluGradEpilogue>;
  if (error = launch(queue, product, p); error != cudaSuccess) return error;

  return Launch(DotPartsKernel, queue, each_row, dot_parts, DotParts(out[1].dims[1]), rows,
                in[2].as<int32_t>() + in[1].dims[0], row_scalars);
}

}  // namespace moe::cuda
