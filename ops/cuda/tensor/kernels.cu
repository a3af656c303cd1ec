// The small kernels of a tensor team. All are bound by memory.

#include "ops/cuda/kernels/warpwise.cuh"
#include "ops/cuda/tensor/launchers.h"

namespace moe::cuda {
namespace {

constexpr int kIdThreads = 256;
constexpr int kLossThreads = 1024;

struct JoinBlocksOp {
  const void* x;
  int64_t block_rows;
  int64_t width;
  void* y;

  template <typename R>
  __device__ void Apply(Place at) const {
    const int64_t row = at.column / width * block_rows + at.row;
    R::Store(y, at.index(), R::Load(x, row * width + at.column % width));
  }
};

struct SplitBlocksOp {
  const void* x;
  Rows rows;
  int64_t x_columns;
  void* y;

  template <typename R>
  __device__ void Apply(Place at) const {
    const int64_t row = at.row % rows.bound;
    const int64_t column = at.row / rows.bound * at.columns + at.column;
    Floats<R::kLength> values{};
    if (row < rows.Live() && column < x_columns) values = R::Load(x, row * x_columns + column);
    R::Store(y, at.index(), values);
  }
};

__global__ void OwnIdsKernel(const int32_t* ids, Rows rows, int first, int count, int32_t* own) {
  AwaitPreviousKernel();
  const int64_t row = int64_t{blockIdx.x} * kIdThreads + threadIdx.x;
  if (row >= rows.Live()) return;
  const int64_t id = int64_t{ids[row]} - first;
  own[row] = id >= 0 && id < count ? static_cast<int32_t>(id) : -1;
}

struct ShardLosses {
  const float* shard_losses;
  const float* shard_log_sums;
  const int32_t* targets;
  const int32_t* count;
  Rows rows;
  int shards;
  int width;
  int vocabulary;
  float* loss;
  float* log_sums;
};

// One block, so that the order of the sum is fixed.
__global__ void __launch_bounds__(kLossThreads) JoinLossesKernel(ShardLosses p) {
  AwaitPreviousKernel();
  float sum = 0;
  for (int64_t row = threadIdx.x; row < p.rows.Live(); row += kLossThreads) {
    const int target = p.targets[row];
    const float* shards = p.shard_log_sums + row * p.shards;
    float log_sum = 0;
    if (target >= 0 && target < p.vocabulary) {
      float largest = -INFINITY;
      float total = 0;
      for (int i = 0; i < p.shards; ++i) largest = fmaxf(largest, shards[i]);
      for (int i = 0; i < p.shards; ++i) total += expf(shards[i] - largest);
      log_sum = largest + logf(total);
      sum += log_sum - shards[target / p.width];
    }
    p.log_sums[row] = log_sum;
  }
  sum = BlockReduce<Sum>(sum);
  if (threadIdx.x == 0) *p.loss = *p.shard_losses + sum / max(*p.count, 1);
}

struct RowSquaresOp {
  const void* x;
  int64_t columns;
  float* squares;

  template <typename R>
  __device__ void Apply(int64_t row) const {
    float sum = 0;
    ForLaneRuns<R>(columns, [&](int64_t column) {
      const auto values = R::Load(x, row * columns + column);
      sum = Dot(values, values, sum);
    });
    sum = WarpReduce<Sum>(sum);
    if (LaneIndex() == 0) squares[row] = sum;
  }
};

struct RowSquaresGradOp {
  const void* x;
  const float* dsquares;
  void* dx;

  template <typename R>
  __device__ void Apply(Place at) const {
    const float factor = 2 * dsquares[at.row];
    R::Store(dx, at.index(), Map([=](float v) { return factor * v; }, R::Load(x, at.index())));
  }
};

// The operands that shard_norm and its gradient share.
struct Normed {
  Normed(const Call& call, float all_columns, float least)
      : x(call.inputs[0].data),
        weight(call.inputs[1].as<float>()),
        squares(call.inputs[2].as<float>()),
        length(all_columns),
        epsilon(least) {}

  __device__ float Factor(int64_t row) const { return rsqrtf(squares[row] / length + epsilon); }

  const void* x;
  const float* weight;
  const float* squares;
  float length;
  float epsilon;
};

struct ShardNormOp {
  Normed n;
  void* y;

  template <typename R>
  __device__ void Apply(Place at) const {
    const float factor = n.Factor(at.row);
    R::Store(y, at.index(),
             Map([=](float v, float w) { return v * factor * w; }, R::Load(n.x, at.index()),
                 Run<float, R::kLength>::Load(n.weight, at.column)));
  }
};

struct ShardNormGradOp {
  Normed n;
  const void* dy;
  int64_t columns;
  void* dx;
  float* dsquares;
  void* terms;

  template <typename R>
  __device__ void Apply(int64_t row) const {
    const float factor = n.Factor(row);
    const auto scaled = [=](float a, float b) { return a * factor * b; };
    float sum = 0;
    ForLaneRuns<R>(columns, [&](int64_t column) {
      const int64_t index = row * columns + column;
      const auto slope = R::Load(dy, index);
      const auto weight = Run<float, R::kLength>::Load(n.weight, column);
      const auto term = Map(scaled, slope, R::Load(n.x, index));
      R::Store(dx, index, Map(scaled, slope, weight));
      R::Store(terms, index, term);
      sum = Dot(term, weight, sum);
    });
    sum = WarpReduce<Sum>(sum);
    if (LaneIndex() == 0) dsquares[row] = -factor * factor / (2 * n.length) * sum;
  }
};

}  // namespace

cudaError_t JoinBlocks(const Queue& queue, const Call& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& y = call.outputs[0];
  return ForEachRun(queue, y, JoinBlocksOp{x.data, y.dims[0], x.dims[1], y.data}, x.dims[1]);
}

cudaError_t SplitBlocks(const Queue& queue, const Call& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& y = call.outputs[0];
  return ForEachRun(queue, y, SplitBlocksOp{x.data, x.rows(), x.dims[1], y.data}, x.dims[1]);
}

cudaError_t JoinLosses(const Queue& queue, const Call& call, int width, int vocabulary) {
  const auto& in = call.inputs;
  const ShardLosses losses{.shard_losses = in[0].as<float>(),
                           .shard_log_sums = in[1].as<float>(),
                           .targets = in[2].as<int32_t>(),
                           .count = in[3].as<int32_t>(),
                           .rows = in[1].rows(),
                           .shards = static_cast<int>(in[1].dims[1]),
                           .width = width,
                           .vocabulary = vocabulary,
                           .loss = call.outputs[0].as<float>(),
                           .log_sums = call.outputs[1].as<float>()};
  return Launch(JoinLossesKernel, queue, {dim3(1), kLossThreads}, losses);
}

cudaError_t OwnIds(const Queue& queue, const Call& call, int first, int count) {
  const Tensor& ids = call.inputs[0];
  return Launch(OwnIdsKernel, queue, {dim3(CeilDiv(ids.dims[0], kIdThreads)), kIdThreads},
                ids.as<int32_t>(), ids.rows(), first, count, call.outputs[0].as<int32_t>());
}

cudaError_t RowSquares(const Queue& queue, const Call& call) {
  const Tensor& x = call.inputs[0];
  return ForEachRow(queue, x, RowSquaresOp{x.data, x.dims[1], call.outputs[0].as<float>()});
}

cudaError_t RowSquaresGrad(const Queue& queue, const Call& call) {
  const Tensor& dx = call.outputs[0];
  return ForEachRun(queue, dx,
                    RowSquaresGradOp{call.inputs[0].data, call.inputs[1].as<float>(), dx.data});
}

cudaError_t ShardNorm(const Queue& queue, const Call& call, float length, float epsilon) {
  const Tensor& y = call.outputs[0];
  return ForEachRun(queue, y, ShardNormOp{Normed(call, length, epsilon), y.data});
}

cudaError_t ShardNormGrad(const Queue& queue, const Call& call, float length, float epsilon) {
  const Tensor& x = call.inputs[0];
  const auto& out = call.outputs;
  return ForEachRow(queue, x,
                    ShardNormGradOp{Normed(call, length, epsilon), call.inputs[3].data, x.dims[1],
                                    out[0].data, out[1].as<float>(), out[2].data});
}

}  // namespace moe::cuda
