// Dense and grouped products of any type and size, in plain f32 arithmetic.

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/groups.cuh"
#include "ops/cuda/kernels/launch.cuh"

namespace moe::cuda {
namespace {

// Each of kSide x kSide threads sums kEach x kEach results of a square tile.
constexpr int kSide = 16;
constexpr int kEach = 4;
constexpr int kTile = kSide * kEach;

struct Product {
  const void* x;
  const void* weights;
  const int32_t* offsets;  // Null for one group of all live rows.
  const float* bias;
  void* y;
  Rows rows;
  int groups;
  int outputs;
  int depth;
  float scale;

  __device__ RowSpan operator()(int group) const {
    return offsets != nullptr ? ExpertRows{offsets}(group)
                              : RowSpan{0, static_cast<int>(rows.Live())};
  }
};

template <typename In, typename Out>
__global__ void __launch_bounds__(kSide* kSide) ProductKernel(Product p) {
  __shared__ float x_tile[kSide][kTile + 1];
  __shared__ float w_tile[kSide][kTile + 1];
  AwaitPreviousKernel();
  const int column_tiles = CeilDiv(p.outputs, kTile);
  const int tile = blockIdx.x / column_tiles;
  Group group;
  if (!GroupCursor(p, p.groups, kTile).Seek(tile, group)) return;
  const RowSpan rows = group.RowsOf(tile, kTile);
  const int first_output = blockIdx.x % column_tiles * kTile;
  const In* x = static_cast<const In*>(p.x) + int64_t{rows.first} * p.depth;
  const In* w = static_cast<const In*>(p.weights) +
                (int64_t{group.index} * p.outputs + first_output) * p.depth;
  const int across = threadIdx.x % kSide;
  const int down = threadIdx.x / kSide;

  float sums[kEach][kEach] = {};
  for (int first = 0; first < p.depth; first += kSide) {
    const int k = first + across;
    for (int row = down; row < kTile; row += kSide) {
      const int64_t index = int64_t{row} * p.depth + k;
      x_tile[across][row] = k < p.depth && row < rows.count ? static_cast<float>(x[index]) : 0;
      w_tile[across][row] =
          k < p.depth && first_output + row < p.outputs ? static_cast<float>(w[index]) : 0;
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < kSide; ++step) {
#pragma unroll
      for (int i = 0; i < kEach * kEach; ++i) {
        sums[i / kEach][i % kEach] +=
            x_tile[step][down + i / kEach * kSide] * w_tile[step][across + i % kEach * kSide];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kEach * kEach; ++i) {
    const int row = down + i / kEach * kSide;
    const int output = first_output + across + i % kEach * kSide;
    if (row >= rows.count || output >= p.outputs) continue;
    static_cast<Out*>(p.y)[int64_t{rows.first + row} * p.outputs + output] =
        p.scale * sums[i / kEach][i % kEach] + (p.bias != nullptr ? p.bias[output] : 0);
  }
}

cudaError_t LaunchProduct(const Queue& queue, const Call& call, Product p) {
  const Tensor& x = call.inputs[0];
  const Tensor& y = call.outputs[0];
  p.x = x.data;
  p.weights = call.inputs[1].data;
  p.y = y.data;
  p.rows = x.rows();
  p.outputs = y.dims[1];
  p.depth = x.dims[1];
  const auto kernel = x.dtype == DType::kF32   ? ProductKernel<float, float>
                      : y.dtype == DType::kF32 ? ProductKernel<bf16, float>
                                               : ProductKernel<bf16, bf16>;
  const dim3 grid(MostTiles(x.dims[0], p.groups, kTile) * CeilDiv(p.outputs, kTile));
  return Launch(kernel, queue, {grid, kSide * kSide}, p);
}

}  // namespace

cudaError_t PortableLinear(const Queue& queue, const Call& call, float scale) {
  return LaunchProduct(queue, call,
                       {.bias = call.inputs[2].as<float>(), .groups = 1, .scale = scale});
}

cudaError_t PortableGroupedGemm(const Queue& queue, const Call& call) {
  const int experts = call.inputs[1].dims[0];
  return LaunchProduct(queue, call,
                       {.offsets = call.inputs[2].as<int32_t>(), .groups = experts, .scale = 1});
}

}  // namespace moe::cuda
