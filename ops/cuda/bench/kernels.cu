#include <algorithm>

#include "ops/cuda/bench/kernels.h"
#include "ops/cuda/tiles.cuh"

namespace moe::cuda {
namespace {

using Bf16 = __nv_bfloat16;
using In = tiles::TensorView<const Bf16>;
using Out = tiles::TensorView<Bf16>;
using Trial = CollectiveTrial;

constexpr int kThreads = 512;
constexpr int kRowElements = Trial::kRowBytes / sizeof(Bf16);

// This block's one tile: `width` columns of all the rows.
__device__ tiles::Tile<Bf16> OwnTile(const In& in, int64_t width) {
  const int64_t column = blockIdx.x * width;
  return {0, column, in.Window(0, column, {in.rows, min(width, in.columns - column)})};
}

// The sharded calls see a row for each rank. `columns` is the length of a row.
template <Trial::Kind kKind>
__global__ void __launch_bounds__(kThreads)
    TrialKernel(const tiles::DeviceContext context, const Trial trial, int64_t columns,
                int64_t width) {
  constexpr auto kAxis = tiles::Axis::kRows;
  const auto* in = static_cast<const Bf16*>(trial.in);
  auto* out = static_cast<Bf16*>(trial.out);
  const int ranks = context.size;
  if constexpr (kKind == Trial::kAllGather) {
    AllGather(context, OwnTile({in, 1, columns}, width), Out{out, ranks, columns}, kAxis);
  } else if constexpr (kKind == Trial::kReduceScatter) {
    ReduceScatter(context, OwnTile({in, ranks, columns}, width), Out{out, 1, columns}, kAxis);
  } else if constexpr (kKind == Trial::kAllToAll) {
    AllToAll(context, OwnTile({in, ranks, columns}, width), Out{out, ranks, columns}, kAxis);
  } else if constexpr (kKind == Trial::kRows) {
    const int64_t rows = trial.bytes / Trial::kRowBytes;
    ExchangeRows(context, {static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x)},
                 In{in, rows, kRowElements}, trial.counts, Out{out, rows, kRowElements},
                 trial.counts + ranks);
  } else {
    static_assert(static_cast<int>(tiles::Algorithm::kRing) == Trial::kRing);
    AllReduce(context, OwnTile({in, 1, columns}, width), Out{out, 1, columns},
              static_cast<tiles::Algorithm>(kKind));
  }
}

// By kind.
constexpr decltype(&TrialKernel<Trial::kAuto>) kTrialKernels[] = {
    TrialKernel<Trial::kAuto>,      TrialKernel<Trial::kAtomic>,
    TrialKernel<Trial::kSpinlock>,  TrialKernel<Trial::kOneShot>,
    TrialKernel<Trial::kTwoShot>,   TrialKernel<Trial::kRing>,
    TrialKernel<Trial::kAllGather>, TrialKernel<Trial::kReduceScatter>,
    TrialKernel<Trial::kAllToAll>,  TrialKernel<Trial::kRows>};

}  // namespace

cudaError_t LoadTrialKernels(int shared_bytes) {
  for (const auto kernel : kTrialKernels) {
    cudaFuncAttributes attributes;
    cudaFuncGetAttributes(&attributes, kernel);
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  }
  return cudaGetLastError();
}

cudaError_t QueueTrial(cudaStream_t stream, const tiles::DeviceContext& context,
                       const CollectiveTrial& trial, int shared_bytes) {
  using tiles::detail::PartsOf;
  const int64_t columns =
      trial.bytes / sizeof(Bf16) / (trial.kind < Trial::kAllGather ? 1 : context.size);
  // Whole lines of the cache, and at least a vector for each thread.
  constexpr int64_t kLine = 64;
  const int64_t width =
      std::max<int64_t>(PartsOf(columns, context.blocks * kLine) * kLine, kThreads * kRowElements);
  kTrialKernels[trial.kind]<<<PartsOf(columns, width), kThreads, shared_bytes, stream>>>(
      context, trial, columns, width);
  return cudaGetLastError();
}

}  // namespace moe::cuda
