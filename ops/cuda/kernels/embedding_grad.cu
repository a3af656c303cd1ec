// embedding_grad. A block owns columns of one row of the table, and adds the tokens with that id in
// their order. It looks for them only between the first and the last, which are found beforehand.

#include <algorithm>

#include "ops/cuda/kernels/decoder_gradient_launchers.h"
#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/reduce.cuh"

namespace moe::cuda {
namespace {

constexpr int kTableThreads = 128;
// The tokens that a block looks through at once: a word of hits for each lane.
constexpr int kWindow = kWarp * kWarp;

// Both are kept as maxima, which no order of the atomics changes. Zeros mean no token.
struct Occurrences {
  uint32_t not_first;  // The first token, with its bits inverted.
  uint32_t end;        // One past the last.
};

struct TableArguments {
  const void* dy;
  const int32_t* ids;
  Rows tokens;
  int64_t table_rows;
  int64_t columns;
  float scale;
  Occurrences* occurrences;
  float* dtable;
};

__global__ void __launch_bounds__(kTableThreads) FindOccurrencesKernel(TableArguments a) {
  AwaitPreviousKernel();
  const uint32_t token = blockIdx.x * kTableThreads + threadIdx.x;
  const int32_t id = token < a.tokens.Live() ? a.ids[token] : -1;
  if (id < 0 || id >= a.table_rows) return;
  atomicMax(&a.occurrences[id].not_first, ~token);
  atomicMax(&a.occurrences[id].end, token + 1);
}

// Lists, in order, the places of the block's id among `count` ids, and returns their number.
__device__ int ListHits(const int32_t* ids, int count, uint16_t (&list)[kWindow]) {
  __shared__ uint32_t words[kWarp];
#pragma unroll
  for (int first = 0; first < kWindow; first += kTableThreads) {
    const int i = first + threadIdx.x;
    const uint32_t hits = __ballot_sync(kAllLanes, i < count && ids[i] == blockIdx.x);
    if (LaneIndex() == 0) words[i / kWarp] = hits;
  }
  __syncthreads();
  uint32_t hits = words[LaneIndex()];
  const int end = WarpPrefixSum(__popc(hits));
  for (int place = end - __popc(hits); WarpIndex() == 0 && hits != 0; hits &= hits - 1) {
    list[place++] = LaneIndex() * kWarp + __ffs(hits) - 1;
  }
  __syncthreads();
  return __shfl_sync(kAllLanes, end, kWarp - 1);
}

template <typename R>
__global__ void __launch_bounds__(kTableThreads, 8) SumOccurrencesKernel(TableArguments a) {
  // The loads that are in flight together, for a common id has many.
  constexpr int kBatch = 8;
  using Raw = Packed<typename R::T, R::kLength>;
  __shared__ uint16_t list[kWindow];
  AwaitPreviousKernel();
  const Occurrences span = a.occurrences[blockIdx.x];
  const int64_t column = (int64_t{blockIdx.y} * kTableThreads + threadIdx.x) * R::kLength;
  const bool active = column < a.columns;

  Floats<R::kLength> sum{};
  for (int64_t first = ~span.not_first; first < span.end; first += kWindow) {
    const int hits = ListHits(a.ids + first, min(span.end - first, int64_t{kWindow}), list);
    if (!active) continue;
    const auto fetch = [&](int hit) {
      return static_cast<const Raw*>(a.dy)[((first + list[hit]) * a.columns + column) / R::kLength];
    };
    const auto add = [&](const Raw& term) {
      sum = Map([&](float total, float d) { return fmaf(a.scale, d, total); }, sum,
                R::Load(&term, 0));
    };
    int hit = 0;
    for (; hit + kBatch <= hits; hit += kBatch) {
      Raw terms[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) terms[i] = fetch(hit + i);
#pragma unroll
      for (const Raw& term : terms) add(term);
    }
#pragma unroll 1
    for (; hit < hits; ++hit) add(fetch(hit));
  }
  if (active) Run<float, R::kLength>::Store(a.dtable, blockIdx.x * a.columns + column, sum);
}

}  // namespace

cudaError_t EmbeddingGrad(const Queue& queue, const Call& call, float scale) {
  const Tensor& dy = call.inputs[0];
  const Tensor& dtable = call.outputs[0];
  const TableArguments a{.dy = dy.data,
                         .ids = call.inputs[1].as<int32_t>(),
                         .tokens = dy.rows(),
                         .table_rows = dtable.dims[0],
                         .columns = dy.columns(),
                         .scale = scale,
                         .occurrences = static_cast<Occurrences*>(call.workspace),
                         .dtable = dtable.as<float>()};
  cudaError_t error =
      cudaMemsetAsync(a.occurrences, 0, EmbeddingGradWorkspace(a.table_rows), queue.stream);
  if (error != cudaSuccess) return error;
  error = Launch(FindOccurrencesKernel, queue,
                 {dim3(CeilDiv(dy.dims[0], kTableThreads)), kTableThreads}, a);
  if (error != cudaSuccess) return error;
  return WithRun(dy.dtype, a.columns, [&]<typename R>(R) {
    const dim3 grid(a.table_rows, CeilDiv(a.columns, kTableThreads * R::kLength));
    return Launch(SumOccurrencesKernel<R>, queue, {grid, kTableThreads}, a);
  });
}

int64_t EmbeddingGradWorkspace(int64_t table_rows) {
  return table_rows * int64_t{sizeof(Occurrences)};
}

}  // namespace moe::cuda
