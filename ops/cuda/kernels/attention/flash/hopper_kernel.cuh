#pragma once

// Every pass on Hopper is this one persistent, warp-specialised kernel. One thread claims items and
// loads for them, and each of the other warpgroups takes a band. A Source has the maps `own` of
// the block's own rows, and LoadStreamed for the others.

#include <cutlass/arch/reg_reconfig.h>

#include <algorithm>
#include <cute/arch/copy_sm90_tma.hpp>

#include "ops/cuda/kernels/attention/flash/hopper_feed.cuh"
#include "ops/cuda/kernels/hopper/tensor_map.h"
#include "ops/cuda/kernels/launch.cuh"

namespace moe::cuda::flash {

// For small heads the exponentials take about as long as the products, and it takes three bands to
// hide them.
inline constexpr Tiling kForwardOf64{
    .head_size = 64, .bands = 3, .step_rows = 128, .stages = 4, .own_stages = 2};
inline constexpr Tiling kForwardOf128{
    .head_size = 128, .bands = 2, .step_rows = 128, .stages = 3, .own_in_registers = true};

inline cudaError_t EncodeHeads(CUtensorMap& map, const Tensor& x, int box_rows) {
  return hopper::EncodeRaggedMap(map, x.data, x.dims[0], {x.dims[1], x.dims[1], 64}, box_rows);
}

// Into a tile of kRows rows, as many as the map's box has.
template <int kRows>
__device__ __forceinline__ void LoadHead(const CUtensorMap& map, hopper::RaggedPlace at, int head,
                                         int size, char* target, uint64_t* barrier) {
  constexpr auto kHint = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
#pragma unroll
  for (int panel = 0; panel < size / 64; ++panel) {
    cute::SM90_TMA_LOAD_4D::copy(&map, barrier, kHint,
                                 target + panel * HeadTile<kRows>::kPanelBytes,
                                 head * size + panel * 64, at.row, at.end, at.wrap);
  }
}

template <typename Pass>
struct Roles {
  static constexpr Tiling kT = Pass::kTiling;
  using Shared = Feed<Pass>;
  using Step = Slot<kT.stages>;
  using Heads = StreamedHeads<Pass::kByKey>;

  static __device__ __forceinline__ void LoadStep(const Operands& p, const auto& source,
                                                  Shared& shared, Step step, const TileSteps& tile,
                                                  int row, int head) {
#pragma unroll
    for (int operand = 0; operand < 2; ++operand) {
      auto& facts = shared.facts[step.stage];
      const bool with_facts = Pass::kByKey && operand == 0;
      shared.gates[operand].AwaitEmpty(step);
      uint64_t* barrier = shared.gates[operand].Open(
          step, Shared::StepBytes(operand) + (with_facts ? sizeof(facts) : 0));
      source.template LoadStreamed<kT.step_rows>(
          operand, tile, row, head, Shared::Width(operand),
          shared.streamed + Shared::StreamedOffset(operand, step), barrier);
      if (!with_facts) continue;
      const auto copy = [&](auto& target, const void* from) {
        cute::SM90_BULK_COPY_G2S::copy(from, barrier, target, sizeof(target));
      };
      copy(facts.log2_sums, p.log2_sums + head * p.padded_rows + row);
      copy(facts.dy_dot_out, p.dy_dot_out + head * p.padded_rows + row);
      copy(facts.first_keys, p.first_keys + row);
    }
  }

  static __device__ __forceinline__ void Produce(const Operands& p, const auto& source,
                                                 Shared& shared) {
    const int tiles = *p.list.count;
    Slot<kT.own_stages> own;
    Step step;
    for (int index = blockIdx.x; index < tiles * p.heads;
         index = gridDim.x + atomicAdd(p.list.taken, 1), own = own.Next()) {
      const auto [head, steps] = ItemAt(p, index, tiles);
      shared.own_gates.AwaitEmpty(own);
      shared.items[own.stage] = {head, steps};
      uint64_t* barrier = shared.own_gates.Open(own, sizeof(shared.own[0]));
#pragma unroll
      for (int i = 0; i < Pass::kOwn; ++i) {
        LoadHead<kT.tile_rows()>(source.own[i], {0, steps.end_row, steps.first_row}, head,
                                 Shared::Width(i), shared.own[own.stage] + Shared::OwnOffset(i),
                                 barrier);
      }

      const int first_head = Heads::First(p, head);
#pragma unroll 1
      for (int at = steps.all.begin; at < steps.all.end; ++at) {
#pragma unroll 1
        for (int i = 0; i < Heads::Count(p); ++i, step = step.Next()) {
          LoadStep(p, source, shared, step, steps, at * kT.step_rows, first_head + i);
        }
      }
    }
    shared.own_gates.AwaitEmpty(own);
    shared.items[own.stage].head = -1;
    shared.own_gates.Open(own, 0);
  }

  // Lets steps go by that only the tile's other bands need.
  static __device__ __forceinline__ void Skip(Shared& shared, const Turns<kT>& turns, Step& step,
                                              int count) {
#pragma unroll 1
    for (int i = 0; i < count; ++i, step = step.Next()) {
      turns.Await();
      turns.Pass();
#pragma unroll
      for (auto& gates : shared.gates) {
        gates.AwaitFull(step);
        gates.Release(step);
      }
    }
  }

  static __device__ __forceinline__ void Consume(const Operands& p, Shared& shared, int band) {
    const Turns<kT> turns(band);
    Step step;
    for (Slot<kT.own_stages> own;; own = own.Next()) {
      shared.own_gates.AwaitFull(own);
      const Item& item = shared.items[own.stage];
      const int head = Uniform(item.head);
      if (head < 0) return;
      const Steps steps = item.steps.of_band[band];
      const int before = Uniform(steps.begin - item.steps.all.begin) * Heads::Count(p);
      const int after = Uniform(item.steps.all.end - steps.end) * Heads::Count(p);
      const int end = Uniform(steps.end * kT.step_rows + item.steps.key_shift);
      int row = Uniform(steps.begin * kT.step_rows + item.steps.key_shift);
      const int own_row = band * kBandRows + WarpIndex() % 4 * 16 + SumRow(0);
      const auto own_rows = [&](int i) { return shared.Own(i, own.stage).From(band * kBandRows); };
      Pass pass(p, {head, item.steps.first_row + own_row, item.steps.end_row}, own_rows);
      __syncwarp();
      if (kT.own_in_registers) shared.own_gates.Release(own);

      Skip(shared, turns, step, before);
      pass.template Step<true>(shared, turns, step, step, row);
#pragma unroll 1
      for (int repeat = 0;; step = step.Next()) {
        if (++repeat == Heads::Count(p)) {
          repeat = 0;
          row += kT.step_rows;
        }
        if (row == end) break;
        pass.template Step<false>(shared, turns, step, step.Next(), row);
      }
      if (!kT.own_in_registers) shared.own_gates.Release(own);
      pass.MixLast(shared, turns, step);
      step = step.Next();
      Skip(shared, turns, step, after);
      pass.Store();
    }
  }
};

template <typename Pass, typename Source>
__global__ void __launch_bounds__((1 + Pass::kTiling.bands) * kBandThreads, 1)
    HopperPassKernel(const __grid_constant__ Operands p, const __grid_constant__ Source source) {
  constexpr int kBands = Pass::kTiling.bands;
  extern __shared__ __align__(1024) char memory[];
  auto& shared = *reinterpret_cast<Feed<Pass>*>(memory);
  if (threadIdx.x == 0) {
    shared.own_gates.Initialise(kBands * kBandThreads / kWarp);
    for (auto& gates : shared.gates) gates.Initialise(kBands * kBandThreads / kWarp);
    cutlass::arch::fence_barrier_init();
  }
  __syncthreads();
  AwaitPreviousKernel();

  const int warpgroup = Uniform(threadIdx.x / kBandThreads);
  if (warpgroup == 0) {
    cutlass::arch::warpgroup_reg_dealloc<kBands == 2 ? 40 : 32>();
    if (threadIdx.x == 0) Roles<Pass>::Produce(p, source, shared);
  } else {
    cutlass::arch::warpgroup_reg_alloc<kBands == 2 ? 232 : 160>();
    Roles<Pass>::Consume(p, shared, warpgroup - 1);
  }
}

template <typename Pass, typename Source>
cudaError_t LaunchOnHopper(const Queue& queue, const Operands& p, const Source& source,
                           int64_t most_items) {
  const int64_t blocks = std::min<int64_t>(most_items, queue.multiprocessors());
  return Launch(HopperPassKernel<Pass, Source>, queue,
                {dim3(blocks), (1 + Pass::kTiling.bands) * kBandThreads, sizeof(Feed<Pass>)}, p,
                source);
}

}  // namespace moe::cuda::flash
