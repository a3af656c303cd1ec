#include "ops/cuda/kernels/attention/flash/schedule.h"
#include "ops/cuda/kernels/attention/launchers.h"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/reduce.cuh"
#include "ops/defs/paging.h"

namespace moe::cuda {
namespace flash {
namespace {

constexpr int kScheduleThreads = kWarp * kWarp;
constexpr int kOverhang = kMaxBands * kBandRows;  // Of a prompt's last tile.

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

// `rows_of(i)` gives the first and the last row that band i of the tile goes through.
__device__ TileSteps WithSteps(TileSteps steps, const TileList& list, auto rows_of) {
  steps.all = {INT32_MAX, 0};
#pragma unroll
  for (int i = 0; i < kMaxBands; ++i) {
    const int2 rows = rows_of(min(i, list.bands - 1));
    const Steps own{rows.x / list.step_rows, rows.y / list.step_rows + 1};
    steps.of_band[i] = own;
    steps.all = {min(steps.all.begin, own.begin), max(steps.all.end, own.end)};
  }
  return steps;
}

// A counting sort of the tiles that the block's threads pass to `visit` in for_each_tile(visit).
// Equal tiles land in any order, on which no result depends.
__device__ void ListTiles(const TileList& list, auto for_each_tile) {
  __shared__ int places[kScheduleThreads];
  __shared__ int of_warp[kWarp];
  const auto take_place = [&](const TileSteps& steps) {
    return atomicAdd(&places[max(kScheduleThreads - (steps.all.end - steps.all.begin), 0)], 1);
  };
  __syncthreads();
  places[threadIdx.x] = 0;
  __syncthreads();
  for_each_tile(take_place);
  __syncthreads();
  const int count = places[threadIdx.x];
  const int through = WarpPrefixSum(count);
  if (LaneIndex() == kWarp - 1) of_warp[WarpIndex()] = through;
  __syncthreads();
  const int end = through + WarpReduce<Sum>(LaneIndex() < WarpIndex() ? of_warp[LaneIndex()] : 0);
  places[threadIdx.x] = end - count;
  __syncthreads();
  for_each_tile([&](const TileSteps& steps) { list.tiles[take_place(steps)] = steps; });
  if (threadIdx.x == kScheduleThreads - 1) {
    *list.count = end;
    *list.taken = 0;
  }
}

__device__ void ListPackedTiles(const Schedule& s, const TileList& list, bool by_key, int live) {
  const int bands = PaddedRows(live) / kBandRows;
  ListTiles(list, [&](auto visit) {
    for (int tile = threadIdx.x; tile < bands / list.bands; tile += kScheduleThreads) {
      const int first_band = tile * list.bands;
      visit(WithSteps({.first_row = first_band * kBandRows, .end_row = live}, list, [&](int i) {
        const int band = first_band + i;
        const int first = by_key ? band : s.first_bands[band];
        const int last = by_key ? s.last_bands[band] : band;
        return int2{first * kBandRows, (last + 1) * kBandRows - 1};
      }));
    }
  });
}

__global__ void __launch_bounds__(kScheduleThreads) ScheduleKernel(const Schedule s) {
  AwaitPreviousKernel();
  const int live = s.rows.Live();
  const int bands = PaddedRows(live) / kBandRows;
  FindFirstKeys(s, live, bands);
  ListPackedTiles(s, s.by_query, false, live);
  if (s.by_key.bands == 0) return;
  FindLastBands(s, bands);
  ListPackedTiles(s, s.by_key, true, live);
}

// A warp takes a sequence, and a lane a tile. A band past the last row repeats that row's steps.
__device__ void ForEachPromptTile(const PromptSchedule& s, auto visit) {
  const int tile_rows = s.list.bands * kBandRows;
  for (int sequence = WarpIndex(); sequence < s.sequence_count.Live(); sequence += kWarp) {
    const int first = s.sequences[2 * sequence], count = s.sequences[2 * sequence + 1];
    if (count <= 1) continue;
    const int shift = first - s.positions[first];
    for (int row = first + LaneIndex() * tile_rows; row < first + count; row += kWarp * tile_rows) {
      const int end = min(row + tile_rows, first + count);
      const auto position = [&](int in_tile) { return min(row + in_tile, end - 1) - shift; };
      visit(WithSteps({row, end, shift}, s.list, [&](int i) {
        return int2{FirstVisible(position(i * kBandRows), s.window),
                    position((i + 1) * kBandRows - 1)};
      }));
    }
  }
}

// The first block lists the tiles, and all share the rows.
__global__ void __launch_bounds__(kScheduleThreads) PromptScheduleKernel(const PromptSchedule s) {
  AwaitPreviousKernel();
  if (const int row = blockIdx.x * kScheduleThreads + threadIdx.x; row < s.rows.bound + kOverhang) {
    const int position = row < s.rows.Live() ? s.positions[row] : 0;
    s.first_keys[row] = row - position + FirstVisible(position, s.window);
  }
  if (blockIdx.x == 0) ListTiles(s.list, [&](auto visit) { ForEachPromptTile(s, visit); });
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
  by_query.count = by_key.taken + 1;
  by_key.count = by_query.count + 1;
  by_query.tiles = reinterpret_cast<TileSteps*>(by_key.count + 1);
  by_key.tiles = by_query.tiles + bands;
}

PromptSchedule::PromptSchedule(void* workspace, const Tensor& positions, const Tensor& sequences,
                               int window)
    : rows(positions.rows()),
      positions(positions.as<int32_t>()),
      sequence_count(sequences.rows()),
      sequences(sequences.as<int32_t>()),
      window(window),
      first_keys(static_cast<int*>(workspace)) {
  list.taken = first_keys + rows.bound + kOverhang;
  list.count = list.taken + 1;
  list.tiles = reinterpret_cast<TileSteps*>(list.count + 1);
}

int64_t ScheduleBytes(int64_t rows) {
  const int64_t bands = PaddedRows(rows) / kBandRows;
  return RoundUp((bands * (kBandRows + 2) + 4) * sizeof(int) + 2 * bands * sizeof(TileSteps),
                 kBufferAlignment);
}

cudaError_t FillSchedule(const Queue& queue, const Schedule& schedule) {
  return Launch(ScheduleKernel, queue, {dim3(1), kScheduleThreads}, schedule);
}

cudaError_t FillSchedule(const Queue& queue, const PromptSchedule& schedule) {
  const dim3 grid(CeilDiv(schedule.rows.bound + kOverhang, kScheduleThreads));
  return Launch(PromptScheduleKernel, queue, {grid, kScheduleThreads}, schedule);
}

}  // namespace flash

int64_t HopperPromptWorkspace(int64_t rows, int64_t sequences) {
  return (rows + flash::kOverhang + 2) * sizeof(int) +
         (rows / flash::kBandRows + sequences) * sizeof(flash::TileSteps);
}

int64_t TiledAttentionWorkspace(const Dims& q) { return flash::ScheduleBytes(q[0]); }

// See LaunchBackward.
int64_t TiledAttentionGradWorkspace(const Dims& q, int head_size) {
  const int64_t queries = flash::PaddedRows(q[0]) * (q[1] / head_size);
  return flash::ScheduleBytes(q[0]) + 3 * queries * int64_t{sizeof(float)};
}

}  // namespace moe::cuda
