// Turns sizes that nothing vouches for into groups that lie within their operands.

#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/reduce.cuh"
#include "ops/cuda/matmul/launchers.h"

namespace moe::cuda {
namespace {

constexpr int kPlacingThreads = 256;

// A sum that runs through the block's threads, and on from call to call.
class RunningSum {
 public:
  // Returns the sum of all before `value`.
  __device__ int64_t Add(int64_t value) {
    __shared__ int64_t of_warp[kPlacingThreads / kWarp];
    int64_t within = value;
    for (int step = 1; step < kWarp; step *= 2) {
      const int64_t earlier = __shfl_up_sync(kAllLanes, within, step);
      if (LaneIndex() >= step) within += earlier;
    }
    if (LaneIndex() == kWarp - 1) of_warp[WarpIndex()] = within;
    __syncthreads();
    int64_t before = total_ + within - value;
    for (int warp = 0; warp < kPlacingThreads / kWarp; ++warp) {
      if (warp < WarpIndex()) before += of_warp[warp];
      total_ += of_warp[warp];
    }
    __syncthreads();
    return before;
  }
  __device__ int64_t total() const { return total_; }

 private:
  int64_t total_ = 0;
};

__global__ void __launch_bounds__(kPlacingThreads)
    PlaceGroupsKernel(const matmul::Layout layout, const PlacedGroups placed, int tile_side,
                      bool along_depth) {
  AwaitPreviousKernel();
  RunningSum a, b, d, a_scales, b_scales, results, tiles, rows;
  for (int first = 0; first < placed.count; first += kPlacingThreads) {
    const int index = first + threadIdx.x;
    matmul::Group g = index < placed.count ? layout.SizesOf(index) : matmul::Group{};
    const matmul::Places extents = layout.ExtentsOf(g);
    g.start = {a.Add(extents.a), b.Add(extents.b), d.Add(extents.d), a_scales.Add(extents.a_scales),
               b_scales.Add(extents.b_scales)};
    if (!layout.Holds(g.start + extents)) g = {};
    results.Add(g.m * g.n);
    const int64_t first_tile = tiles.Add(CeilDiv(g.m, tile_side) * CeilDiv(g.n, tile_side));
    const int64_t first_row = rows.Add(along_depth ? g.k : g.m);
    if (index >= placed.count) continue;
    placed.groups[index] = g;
    placed.first_tiles[index] = first_tile;
    placed.offsets[index] = static_cast<int32_t>(first_row);
  }
  if (threadIdx.x != 0) return;
  *placed.end = results.total();
  placed.first_tiles[placed.count] = tiles.total();
  placed.offsets[placed.count] = static_cast<int32_t>(rows.total());
}

// Every type of result is whole pairs of bytes.
__global__ void ZeroRestKernel(uint16_t* d, int pairs_each, const int64_t* end, matmul::Room room) {
  AwaitPreviousKernel();
  const int64_t last = room.Count() * pairs_each;
  for (int64_t i = *end * pairs_each + blockIdx.x * blockDim.x + threadIdx.x; i < last;
       i += gridDim.x * blockDim.x) {
    d[i] = 0;
  }
}

}  // namespace

cudaError_t PlaceGroups(const Queue& queue, const matmul::Layout& layout,
                        const PlacedGroups& placed, int tile_side, bool along_depth) {
  return Launch(PlaceGroupsKernel, queue, {1, kPlacingThreads}, layout, placed, tile_side,
                along_depth);
}

cudaError_t ZeroRest(const Queue& queue, const matmul::Layout& layout, const MatmulOperands& op) {
  return Launch(ZeroRestKernel, queue, {dim3(2 * queue.multiprocessors()), 1024},
                static_cast<uint16_t*>(op.d), static_cast<int>(SizeOf(op.d_type) / 2),
                op.placed.end, layout.d);
}

}  // namespace moe::cuda
