// quantise_rows, alone and beside route, and the scales for each expert. A warp takes a stretch of
// one row, and half a warp a block.

#include "ops/cuda/kernels/fp8/codes.cuh"
#include "ops/cuda/kernels/fp8/launchers.h"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/router.cuh"
#include "ops/defs/fp8/row_groups.h"

namespace moe::cuda {
namespace {

constexpr int kQuantiserWarps = 4;
constexpr int kQuantiserThreads = kQuantiserWarps * kWarp;
constexpr int kRunsInFlight = 4;
constexpr int kStretch = kRunsInFlight * kWarp * kVector;
constexpr int kLanesABlock = kScaleBlock / kVector;

struct Stretch {
  int64_t row;
  int first;  // This lane's first column.
  Floats<kVector> runs[kRunsInFlight];

  __device__ int ColumnOf(int run) const { return first + run * kWarp * kVector; }
};

struct RowReader {
  const void* x;
  RowGroups groups;
  int columns;

  uint32_t Blocks() const {
    return CeilDiv(groups.rows.bound * CeilDiv(columns, kStretch), kQuantiserWarps);
  }

  // False if this warp of `block` has no row in use.
  template <typename R>
  __device__ __forceinline__ bool Read(uint32_t block, Stretch& stretch) const {
    const uint32_t warp = block * kQuantiserWarps + WarpIndex();
    const uint32_t across = CeilDiv(columns, kStretch);
    stretch.row = warp / across;
    stretch.first = warp % across * kStretch + LaneIndex() * kVector;
    if (!groups.InUse(stretch.row)) return false;
    const int64_t start = groups.SourceOf(stretch.row) * columns;
#pragma unroll
    for (int i = 0; i < kRunsInFlight; ++i) {
      stretch.runs[i] = LoadSome<R>(x, start + stretch.ColumnOf(i), columns - stretch.ColumnOf(i));
    }
    return true;
  }
};

struct RowQuantiser {
  RowReader reader;
  const float* expert_scales;
  uint8_t* codes;
  float* scales;
  DType format;

  template <typename R>
  __device__ __forceinline__ void Quantise(uint32_t block) const {
    Stretch stretch;
    if (!reader.Read<R>(block, stretch)) return;
    const int columns = reader.columns;
    const float given =
        expert_scales != nullptr ? expert_scales[reader.groups.GroupOf(stretch.row)] : 0;
#pragma unroll
    for (int i = 0; i < kRunsInFlight; ++i) {
      const int column = stretch.ColumnOf(i);
      const float amax = WarpReduce<Largest>(AmaxOf(stretch.runs[i]), kLanesABlock);
      const float scale = given > 0 ? given : ScaleOf(amax, format);
      StoreSome(codes + stretch.row * columns + column,
                CodesOf(stretch.runs[i], ReciprocalOf(scale), format), columns - column,
                R::kLength == kVector);
      if (LaneIndex() % kLanesABlock == 0 && column < columns) {
        scales[stretch.row * ScaleBlocks(columns) + column / kScaleBlock] = scale;
      }
    }
  }
};

template <typename R>
__global__ void __launch_bounds__(kQuantiserThreads) QuantiseRowsKernel(RowQuantiser quantiser) {
  AwaitPreviousKernel();
  quantiser.Quantise<R>(blockIdx.x);
}

// Routing takes longer, so the first blocks do that, and the others quantise meanwhile.
template <typename R, int kEach>
__global__ void __launch_bounds__(kQuantiserThreads)
    RouteQuantiseKernel(Router router, uint32_t routing_blocks, RowQuantiser quantiser) {
  AwaitPreviousKernel();
  if (blockIdx.x >= routing_blocks) return quantiser.Quantise<R>(blockIdx.x - routing_blocks);
  const int64_t token = int64_t{blockIdx.x} * kQuantiserWarps + WarpIndex();
  if (token < quantiser.reader.groups.rows.Live()) {
    router.Publish(token, router.Choose<kEach>(token));
  }
}

__global__ void ClearAmaxKernel(float* amax, int experts) {
  AwaitPreviousKernel();
  for (int expert = threadIdx.x; expert < experts; expert += blockDim.x) amax[expert] = 0;
}

// Magnitudes are ordered as their bits are, and a maximum is the same in any order.
template <typename R>
__global__ void __launch_bounds__(kQuantiserThreads)
    ExpertAmaxKernel(RowReader reader, uint32_t* amax) {
  AwaitPreviousKernel();
  Stretch stretch;
  if (!reader.Read<R>(blockIdx.x, stretch)) return;
  uint32_t* const target = amax + reader.groups.GroupOf(stretch.row);
  // Few warps raise what they find there, so few queue for the one address.
  const uint32_t known = *target;
  float own = 0;
#pragma unroll
  for (const Floats<kVector>& run : stretch.runs) own = AmaxOf(run, own);
  const uint32_t bits = __reduce_max_sync(kAllLanes, __float_as_uint(own));
  if (LaneIndex() == 0 && bits > known) atomicMax(target, bits);
}

__global__ void ScalesFromAmaxKernel(const float* amax, const float* past, float* seen,
                                     float* scales, int experts, DType format) {
  AwaitPreviousKernel();
  for (int e = threadIdx.x; e < experts; e += blockDim.x) {
    scales[e] = ScaleOf(past != nullptr && past[e] > 0 ? past[e] : amax[e], format);
    if (seen != nullptr) seen[e] = RaiseAmax(seen[e], amax[e]);
  }
}

RowReader ReaderOf(const Tensor& x, const RowGroups& groups) {
  return {x.data, groups, static_cast<int>(x.dims[x.dims.rank() - 1])};
}

}  // namespace

cudaError_t QuantiseRows(const Queue& queue, const Call& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& given = call.inputs[3];
  const auto& out = call.outputs;
  const RowReader reader = ReaderOf(x, RowGroups::Of(call, given.present() ? given.dims[0] : 1));
  const auto kernel =
      WithRun(x.dtype, reader.columns, []<typename R>(R) { return QuantiseRowsKernel<R>; });
  return Launch(kernel, queue, {reader.Blocks(), kQuantiserThreads},
                RowQuantiser{reader, given.as<float>(), out[0].as<uint8_t>(), out[1].as<float>(),
                             out[0].dtype});
}

cudaError_t RouteQuantise(const Queue& queue, const Call& call, const RouteOptions& options) {
  const Tensor& x = call.inputs[4];
  const Router router = Router::Of(call, 0, options);
  const RowReader reader = ReaderOf(x, {.rows = x.rows()});
  const uint32_t routing_blocks = CeilDiv(x.dims[0], kQuantiserWarps);
  const auto kernel = router.WithExpertsALane(
      [](auto each) { return RouteQuantiseKernel<Run<bf16, kVector>, each()>; });
  return Launch(kernel, queue, {routing_blocks + reader.Blocks(), kQuantiserThreads}, router,
                routing_blocks,
                RowQuantiser{reader, nullptr, call.outputs[2].as<uint8_t>(),
                             call.outputs[3].as<float>(), DType::kE4M3});
}

cudaError_t ExpertAmax(const Queue& queue, const Call& call, int equal_groups) {
  const Tensor& x = call.inputs[0];
  const Tensor& amax = call.outputs[0];
  const RowReader reader = ReaderOf(x, RowGroups::Of(call, equal_groups));
  if (const cudaError_t error = Launch(ClearAmaxKernel, queue, {1, kQuantiserThreads},
                                       amax.as<float>(), reader.groups.count)) {
    return error;
  }
  const auto kernel =
      WithRun(x.dtype, reader.columns, []<typename R>(R) { return ExpertAmaxKernel<R>; });
  return Launch(kernel, queue, {reader.Blocks(), kQuantiserThreads}, reader, amax.as<uint32_t>());
}

cudaError_t ScalesFromAmax(const Queue& queue, const Call& call, DType format) {
  const auto& in = call.inputs;
  return Launch(ScalesFromAmaxKernel, queue, {1, kQuantiserThreads}, in[0].as<const float>(),
                in[1].as<const float>(), in[2].as<float>(), call.outputs[0].as<float>(),
                static_cast<int>(in[0].dims[0]), format);
}

}  // namespace moe::cuda
