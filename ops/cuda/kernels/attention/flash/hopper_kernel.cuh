#pragma once

// Every pass on Hopper is this one persistent, warp-specialised kernel. One thread claims items and
// loads for them, and each of the other warpgroups takes a band.

#include <cutlass/arch/reg_reconfig.h>

#include <algorithm>
#include <cute/arch/copy_sm90_tma.hpp>
#include <span>

#include "ops/cuda/kernels/attention/flash/hopper_feed.cuh"
#include "ops/cuda/kernels/hopper/tensor_map.h"
#include "ops/cuda/kernels/launch.cuh"

namespace moe::cuda::flash {

// They end at the last live row, so the others read as zeros.
struct Maps {
  CUtensorMap own[3];
  CUtensorMap streamed[2];
};

template <int kRows>
__device__ __forceinline__ void LoadHead(const CUtensorMap& map, int live_rows, int row, int head,
                                         int size, char* target, uint64_t* barrier) {
  constexpr auto kHint = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
  const hopper::RaggedPlace at(0, live_rows, row);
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

  static __device__ __forceinline__ void LoadStep(const Operands& p, const Maps& maps,
                                                  Shared& shared, Step step, int live_rows, int row,
                                                  int head) {
#pragma unroll
    for (int operand = 0; operand < 2; ++operand) {
      auto& facts = shared.facts[step.stage];
      const bool with_facts = Pass::kByKey && operand == 0;
      shared.gates[operand].AwaitEmpty(step);
      uint64_t* barrier = shared.gates[operand].Open(
          step, Shared::StepBytes(operand) + (with_facts ? sizeof(facts) : 0));
      LoadHead<kT.step_rows>(maps.streamed[operand], live_rows, row, head, Shared::Width(operand),
                             shared.streamed + Shared::StreamedOffset(operand, step), barrier);
      if (!with_facts) continue;
      const auto copy = [&](auto& target, const void* source) {
        cute::SM90_BULK_COPY_G2S::copy(source, barrier, target, sizeof(target));
      };
      copy(facts.log2_sums, p.log2_sums + head * p.padded_rows + row);
      copy(facts.dy_dot_out, p.dy_dot_out + head * p.padded_rows + row);
      copy(facts.first_keys, p.first_keys + row);
    }
  }

  static __device__ __forceinline__ void Produce(const Operands& p, const Maps& maps,
                                                 Shared& shared) {
    const int live_rows = p.rows.Live();
    const int tiles = PaddedRows(live_rows) / kT.tile_rows();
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
        LoadHead<kT.tile_rows()>(maps.own[i], live_rows, steps.first_row, head, Shared::Width(i),
                                 shared.own[own.stage] + Shared::OwnOffset(i), barrier);
      }

      const int first_head = Heads::First(p, head);
#pragma unroll 1
      for (int at = steps.all.begin; at < steps.all.end; ++at) {
#pragma unroll 1
        for (int i = 0; i < Heads::Count(p); ++i, step = step.Next()) {
          LoadStep(p, maps, shared, step, live_rows, at * kT.step_rows, first_head + i);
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
    const int live_rows = p.rows.Live();
    Step step;
    for (Slot<kT.own_stages> own;; own = own.Next()) {
      shared.own_gates.AwaitFull(own);
      const Item& item = shared.items[own.stage];
      const int head = Uniform(item.head);
      if (head < 0) return;
      const Steps steps = item.steps.of_band[band];
      const int before = Uniform(steps.begin - item.steps.all.begin) * Heads::Count(p);
      const int after = Uniform(item.steps.all.end - steps.end) * Heads::Count(p);
      const int end = Uniform(steps.end) * kT.step_rows;
      int row = Uniform(steps.begin) * kT.step_rows;
      const int own_row = band * kBandRows + WarpIndex() % 4 * 16 + SumRow(0);
      const auto own_rows = [&](int i) { return shared.Own(i, own.stage).From(band * kBandRows); };
      Pass pass(p, {head, item.steps.first_row + own_row, live_rows}, own_rows);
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

template <typename Pass>
__global__ void __launch_bounds__((1 + Pass::kTiling.bands) * kBandThreads, 1)
    HopperPassKernel(const __grid_constant__ Operands p, const __grid_constant__ Maps maps) {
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
    if (threadIdx.x == 0) Roles<Pass>::Produce(p, maps, shared);
  } else {
    cutlass::arch::warpgroup_reg_alloc<kBands == 2 ? 232 : 160>();
    Roles<Pass>::Consume(p, shared, warpgroup - 1);
  }
}

struct HopperLauncher {
  template <typename Pass>
  static cudaError_t Run(const Queue& queue, const Operands& p, int64_t items,
                         std::span<const Tensor> own, std::span<const Tensor> streamed) {
    constexpr Tiling kT = Pass::kTiling;
    const auto encode = [](CUtensorMap* map, std::span<const Tensor> tensors, int box_rows) {
      for (const Tensor& x : tensors) {
        const cudaError_t error = hopper::EncodeRaggedMap(*map++, x.data, x.dims[0],
                                                          {x.dims[1], x.dims[1], 64}, box_rows);
        if (error != cudaSuccess) return error;
      }
      return cudaSuccess;
    };
    Maps maps{};
    if (const cudaError_t error = encode(maps.own, own, kT.tile_rows())) return error;
    if (const cudaError_t error = encode(maps.streamed, streamed, kT.step_rows)) return error;
    const int64_t blocks = std::min<int64_t>(items, queue.multiprocessors());
    return Launch(HopperPassKernel<Pass>, queue,
                  {dim3(blocks), (1 + kT.bands) * kBandThreads, sizeof(Feed<Pass>)}, p, maps);
  }
};

}  // namespace moe::cuda::flash
