// route, and ep_prepare as a stable counting sort. The sort leaves the memory idle, so it lets
// the next kernel start at once: a product has its first weights fetched meanwhile.

#include <algorithm>

#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/router.cuh"

namespace moe::cuda {
namespace {

constexpr int kRouteWarps = 4;

template <int kEach>
__global__ void __launch_bounds__(kRouteWarps* kWarp) RouteKernel(Router router, Rows tokens) {
  AwaitPreviousKernel();
  const int64_t token = int64_t{blockIdx.x} * kRouteWarps + WarpIndex();
  if (token < tokens.Live()) router.Publish(token, router.Choose<kEach>(token));
}

constexpr int kSortThreads = 1024;
constexpr int kMaxSortBlocks = 128;
constexpr int kMostPairsAlone = 1024;  // That one block sorts, which saves the launch that counts.
constexpr int kPairsABlock = 512;      // At least, if there are several.
constexpr int kCounters = 8192;        // In shared memory: one for each expert and sorting warp.

// The pairs are cut into one stretch for each sorting warp of each block, in order.
struct Sort {
  const int32_t* ids;
  int32_t* offsets;
  int32_t* sources;
  int32_t* places;
  int32_t* block_counts;  // [blocks, experts]
  Rows tokens;
  int top_k;
  int experts;
  int warps;
  int stretch;  // A multiple of the warp size.

  // Calls visit(pair, expert) with whole warps. The expert is -1 for a pair without one, and the
  // pair is -1 past the end.
  template <typename Visit>
  __device__ void ForEachPair(Visit visit) const {
    if (WarpIndex() >= warps) return;
    const int begin = (blockIdx.x * warps + WarpIndex()) * stretch;
    const int end = min(begin + stretch, static_cast<int>(tokens.Live() * top_k));
#pragma unroll 4
    for (int first = begin; first < end; first += kWarp) {
      const int pair = first + LaneIndex();
      const int id = pair < end ? ids[pair] : -1;
      visit(pair < end ? pair : -1, id >= 0 && id < experts ? id : -1);
    }
  }

  // counters[warp * experts + e] becomes the number of that warp's pairs that chose expert e.
  __device__ void Count(int* counters) const {
    for (int i = threadIdx.x; i < warps * experts; i += kSortThreads) counters[i] = 0;
    __syncthreads();
    StartNextKernel();
    AwaitPreviousWrites();
    ForEachPair([&](int, int expert) {
      if (expert >= 0) atomicAdd(&counters[WarpIndex() * experts + expert], 1);
    });
    __syncthreads();
  }

  __device__ int CountInBlock(const int* counters, int expert) const {
    int count = 0;
#pragma unroll 8
    for (int warp = 0; warp < warps; ++warp) count += counters[warp * experts + expert];
    return count;
  }

  // For the thread that stands for an expert: its pairs in all blocks, and in those before this
  // one. The threads that stand for none share the work.
  __device__ int2 SumBlocks() const {
    __shared__ int2 parts[kSortThreads];
    const int shares = min(kSortThreads / experts, 8);
    const int expert = threadIdx.x % experts, share = threadIdx.x / experts;
    int2 sum{};
#pragma unroll 16
    for (int block = share; share < shares && block < gridDim.x; block += shares) {
      const int count = block_counts[block * experts + expert];
      sum = {sum.x + count, sum.y + (block < blockIdx.x ? count : 0)};
    }
    parts[threadIdx.x] = sum;
    __syncthreads();
    if (share > 0) return {};
    for (int other = 1; other < shares; ++other) {
      const int2 part = parts[other * experts + expert];
      sum = {sum.x + part.x, sum.y + part.y};
    }
    return sum;
  }
};

// The lanes with the same `value`, which is below `bound`. __match_any_sync is slower, since it
// takes a turn for each different value.
__device__ __forceinline__ uint32_t LanesAlike(int value, int bound) {
  uint32_t alike = kAllLanes;
  for (int bit = 1; bit < bound; bit *= 2) {
    const uint32_t set = __ballot_sync(kAllLanes, value & bit);
    alike &= (value & bit) != 0 ? set : ~set;
  }
  return alike;
}

__global__ void __launch_bounds__(kSortThreads) CountKernel(Sort sort) {
  __shared__ int counters[kCounters];
  sort.Count(counters);
  const int expert = threadIdx.x;
  if (expert < sort.experts)
    sort.block_counts[blockIdx.x * sort.experts + expert] = sort.CountInBlock(counters, expert);
}

__global__ void __launch_bounds__(kSortThreads) PlaceKernel(Sort sort) {
  static_assert(kSortThreads >= kMaxExperts, "a thread stands for an expert");
  __shared__ int counters[kCounters];
  __shared__ int warp_totals[kWarp];
  sort.Count(counters);

  // The expert's rows in all blocks, and in those before this one.
  const int expert = threadIdx.x;
  const bool exists = expert < sort.experts;
  int total = 0, earlier = 0;
  if (gridDim.x > 1) {
    const int2 counted = sort.SumBlocks();
    total = counted.x;
    earlier = counted.y;
  } else if (exists) {
    total = sort.CountInBlock(counters, expert);
  }

  // A prefix sum over the experts gives the offsets, and turns each count into its first row.
  int end = WarpPrefixSum(total);
  if (LaneIndex() == kWarp - 1) warp_totals[WarpIndex()] = end;
  __syncthreads();
  end += __reduce_add_sync(kAllLanes, LaneIndex() < WarpIndex() ? warp_totals[LaneIndex()] : 0);
  if (exists) {
    if (blockIdx.x == 0) sort.offsets[expert + 1] = end;
    if (blockIdx.x == 0 && expert == 0) sort.offsets[0] = 0;
    int row = end - total + earlier;
#pragma unroll 8
    for (int warp = 0; warp < sort.warps; ++warp) {
      const int count = counters[warp * sort.experts + expert];
      counters[warp * sort.experts + expert] = row;
      row += count;
    }
  }
  __syncthreads();

  // Lanes with one expert take consecutive rows, and the first of them moves the counter on.
  sort.ForEachPair([&](int pair, int chosen) {
    const uint32_t alike = LanesAlike(chosen + 1, sort.experts + 1);
    const int rank = __popc(alike & ((1U << LaneIndex()) - 1));
    int* counter = &counters[WarpIndex() * sort.experts + max(chosen, 0)];
    const int row = chosen < 0 ? -1 : *counter + rank;
    __syncwarp();
    if (row >= 0 && rank == 0) *counter += __popc(alike);
    __syncwarp();
    if (pair >= 0) sort.places[pair] = row;
    if (row >= 0) sort.sources[row] = pair / sort.top_k;
  });
}

}  // namespace

cudaError_t Route(const Queue& queue, const Call& call, const RouteOptions& options) {
  const Rows tokens = call.inputs[0].rows();
  const Router router = Router::Of(call, 0, options);
  const auto kernel = router.WithExpertsALane([](auto each) { return RouteKernel<each()>; });
  return Launch(kernel, queue, {dim3(CeilDiv(tokens.bound, kRouteWarps)), kRouteWarps * kWarp},
                router, tokens);
}

int64_t EpPrepareWorkspace(int64_t experts) { return kMaxSortBlocks * experts * sizeof(int32_t); }

cudaError_t EpPrepare(const Queue& queue, const Call& call) {
  const Tensor& ids = call.inputs[0];
  const auto& out = call.outputs;
  const int pairs = ids.dims.Count();
  const int experts = out[0].dims[0] - 1;
  const int blocks =
      pairs <= kMostPairsAlone ? 1 : std::min(CeilDiv(pairs, kPairsABlock), kMaxSortBlocks);
  const int warps = std::clamp(CeilDiv(pairs, blocks * 2 * kWarp), 1,
                               std::min(kSortThreads / kWarp, kCounters / experts));
  const Sort sort{.ids = ids.as<int32_t>(),
                  .offsets = out[0].as<int32_t>(),
                  .sources = out[1].as<int32_t>(),
                  .places = out[2].as<int32_t>(),
                  .block_counts = static_cast<int32_t*>(call.workspace),
                  .tokens = ids.rows(),
                  .top_k = static_cast<int>(ids.dims[1]),
                  .experts = experts,
                  .warps = warps,
                  .stretch = RoundUp(CeilDiv(pairs, blocks * warps), kWarp)};
  const Shape shape{dim3(blocks), kSortThreads};
  if (blocks > 1) {
    if (const cudaError_t error = Launch(CountKernel, queue, shape, sort)) return error;
  }
  return Launch(PlaceKernel, queue, shape, sort);
}

}  // namespace moe::cuda
