#include "ops/cuda/kernels/attention/flash/schedule.h"
#include "ops/cuda/kernels/attention/launchers.h"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/reduce.cuh"
#include "ops/defs/paging.h"

namespace moe::cuda {
namespace flash {
namespace {

constexpr int kScheduleThreads = kWarp * kWarp;

// Four threads take a band.
__device__ void FindFirstKeys(const Schedule& s, int live, int bands) {
  constexpr int kEach = kBandRows / 4;
  for (int base = 0; base < bands; base += kScheduleThreads / 4) {
    const int band = base + threadIdx.x / 4;
    const int first_row = band * kBandRows + threadIdx.x % 4;
    int positions[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      positions[i] = first_row + 4 * i < live ? s.positions[first_row + 4 * i] : 0;
    }
    int lowest = first_row;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int row = first_row + 4 * i;
      const int past = min(max(positions[i], 0), row);
      const int first = row - past + FirstVisible(past, s.window);
      if (band < bands) s.first_keys[row] = first;
      lowest = min(lowest, first);
    }
    lowest = -WarpReduce<Largest>(-lowest, 4);
    if (band < bands && threadIdx.x % 4 == 0) {
      s.first_bands[band] = lowest / kBandRows;
      s.last_bands[band] = band;
    }
  }
}

// A band leaves to the next one what that sees too, so only the last of a sequence has much to do.
__device__ void FindLastBands(const Schedule& s, int bands) {
  for (int band = threadIdx.x; band < bands; band += kScheduleThreads) {
    const int end = band + 1 < bands ? min(band, s.first_bands[band + 1]) : band;
    for (int seen = s.first_bands[band]; seen < end; ++seen) atomicMax(&s.last_bands[seen], band);
  }
}

__device__ TileSteps StepsOfTile(const Schedule& s, const TileList& list, bool by_key, int tile) {
  TileSteps steps{.first_row = tile * list.bands * kBandRows, .all = {INT32_MAX, 0}};
#pragma unroll
  for (int i = 0; i < kMaxBands; ++i) {
    const int band = tile * list.bands + min(i, list.bands - 1);
    const int first = by_key ? band : s.first_bands[band];
    const int last = by_key ? s.last_bands[band] : band;
    const Steps own{first * kBandRows / list.step_rows,
                    CeilDiv((last + 1) * kBandRows, list.step_rows)};
    steps.of_band[i] = own;
    steps.all = {min(steps.all.begin, own.begin), max(steps.all.end, own.end)};
  }
  return steps;
}

// A counting sort. Equal tiles land in any order, on which no result depends.
__device__ void ListTiles(const Schedule& s, const TileList& list, bool by_key, int bands) {
  __shared__ int places[kScheduleThreads];
  __shared__ int of_warp[kWarp];
  const auto place_of = [&](const TileSteps& steps) {
    return &places[max(kScheduleThreads - (steps.all.end - steps.all.begin), 0)];
  };
  const int tiles = bands / list.bands;
  __syncthreads();
  places[threadIdx.x] = 0;
  __syncthreads();
  for (int tile = threadIdx.x; tile < tiles; tile += kScheduleThreads) {
    atomicAdd(place_of(StepsOfTile(s, list, by_key, tile)), 1);
  }
  __syncthreads();
  const int count = places[threadIdx.x];
  const int through = WarpPrefixSum(count);
  if (LaneIndex() == kWarp - 1) of_warp[WarpIndex()] = through;
  __syncthreads();
  places[threadIdx.x] =
      through - count + WarpReduce<Sum>(LaneIndex() < WarpIndex() ? of_warp[LaneIndex()] : 0);
  __syncthreads();
  for (int tile = threadIdx.x; tile < tiles; tile += kScheduleThreads) {
    const TileSteps steps = StepsOfTile(s, list, by_key, tile);
    list.tiles[atomicAdd(place_of(steps), 1)] = steps;
  }
  if (threadIdx.x == 0) *list.taken = 0;
}

__global__ void __launch_bounds__(kScheduleThreads) ScheduleKernel(const Schedule s) {
  AwaitPreviousKernel();
  const int live = s.rows.Live();
  const int bands = PaddedRows(live) / kBandRows;
  FindFirstKeys(s, live, bands);
  ListTiles(s, s.by_query, false, bands);
  if (s.by_key.bands == 0) return;
  FindLastBands(s, bands);
  ListTiles(s, s.by_key, true, bands);
}

}  // namespace

Schedule::Schedule(void* workspace, const Tensor& positions, int window)
    : rows(positions.rows()), positions(positions.as<int32_t>()), window(window) {
  const int64_t bands = PaddedRows(positions.dims[0]) / kBandRows;
  first_keys = static_cast<int*>(workspace);
  first_bands = first_keys + bands * kBandRows;
  last_bands = first_bands + bands;
  by_query.taken = last_bands + bands;
  by_key.taken = by_query.taken + 1;
  by_query.tiles = reinterpret_cast<TileSteps*>(by_key.taken + 1);
  by_key.tiles = by_query.tiles + bands;
}

int64_t ScheduleBytes(int64_t rows) {
  const int64_t bands = PaddedRows(rows) / kBandRows;
  return RoundUp((bands * (kBandRows + 2) + 2) * sizeof(int) + 2 * bands * sizeof(TileSteps),
                 kBufferAlignment);
}

cudaError_t FillSchedule(const Queue& queue, const Schedule& schedule) {
  return Launch(ScheduleKernel, queue, {dim3(1), kScheduleThreads}, schedule);
}

}  // namespace flash

int64_t TiledAttentionWorkspace(const Dims& q) { return flash::ScheduleBytes(q[0]); }

// See LaunchBackward.
int64_t TiledAttentionGradWorkspace(const Dims& q, int head_size) {
  const int64_t queries = flash::PaddedRows(q[0]) * (q[1] / head_size);
  return flash::ScheduleBytes(q[0]) + 3 * queries * int64_t{sizeof(float)};
}

}  // namespace moe::cuda
