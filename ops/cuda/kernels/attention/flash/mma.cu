// Attention over packed rows on the tensor cores of sm_80. A block takes one band. All its threads
// load the next step, and then work on this one and the one before.

#include <span>

#include "ops/cuda/kernels/attention/flash/launches.cuh"
#include "ops/cuda/kernels/attention/flash/mma_cores.cuh"
#include "ops/cuda/kernels/launch.cuh"

namespace moe::cuda {
namespace flash {
namespace {

// One barrier a step orders everything, so there is nothing else to wait for.
struct OpenGate {
  __device__ void AwaitFull(auto /*slot*/) const {}
  __device__ void Release(auto /*slot*/) const {}
};
struct NoTurns {
  __device__ void Await() const {}
  __device__ void Pass() const {}
};

template <typename Pass>
struct OpenTiles : Tiles<Pass> {
  OpenGate gates[2];
};

struct HeadMatrix {
  const bf16* data;
  int64_t columns;

  template <int kRows>
  __device__ __forceinline__ void Load(HeadTile<kRows> tile, int size, int live_rows, int row,
                                       int head) const {
#pragma unroll
    for (int panel = 0; panel < size / 64; ++panel) {
      tile.Panel(panel).template Fill<kRows, kBandThreads>(
          threadIdx.x, data + row * columns + head * size + panel * 64, columns, live_rows - row);
    }
  }
};

struct HeadMatrices {
  HeadMatrix own[3];
  HeadMatrix streamed[2];
};

template <typename Pass>
__global__ void __launch_bounds__(kBandThreads)
    MmaPassKernel(const __grid_constant__ Operands p, const HeadMatrices in) {
  constexpr Tiling kT = Pass::kTiling;
  using Heads = StreamedHeads<Pass::kByKey>;
  extern __shared__ __align__(1024) char memory[];
  auto& shared = *reinterpret_cast<OpenTiles<Pass>*>(memory);
  AwaitPreviousKernel();
  const int live_rows = p.rows.Live();
  const int tiles = PaddedRows(live_rows) / kBandRows;
  if (blockIdx.x >= tiles * p.heads) return;
  const Item item = ItemAt(p, blockIdx.x, tiles);
  const int count = (item.steps.all.end - item.steps.all.begin) * Heads::Count(p);

  const auto row_of = [&](int step) {
    return (item.steps.all.begin + step / Heads::Count(p)) * kT.step_rows;
  };
  const auto load = [&](int step, typename Pass::At slot) {
    if (step == count) return;
    const int row = row_of(step);
    const int head = Heads::First(p, item.head) + step % Heads::Count(p);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      in.streamed[i].Load(shared.Streamed(i, slot), shared.Width(i), live_rows, row, head);
    }
    if (const int at = 4 * threadIdx.x; Pass::kByKey && at < kT.step_rows) {
      auto& facts = shared.facts[slot.stage];
      const int64_t index = head * p.padded_rows + row + at;
      CopyAsync(SharedAddress(&facts.log2_sums[at]), p.log2_sums + index, true);
      CopyAsync(SharedAddress(&facts.dy_dot_out[at]), p.dy_dot_out + index, true);
      CopyAsync(SharedAddress(&facts.first_keys[at]), p.first_keys + row + at, true);
    }
  };
  const auto await = [] {
    CommitCopies();
    AwaitCopies<0>();
    __syncthreads();
  };

#pragma unroll
  for (int i = 0; i < Pass::kOwn; ++i) {
    in.own[i].Load(shared.Own(i, 0), shared.Width(i), live_rows, item.steps.first_row, item.head);
  }
  typename Pass::At slot;
  load(0, slot);
  await();
  load(1, slot.Next());
  Pass pass(p, {item.head, item.steps.first_row + 16 * WarpIndex() + SumRow(0), live_rows},
            [&](int i) { return shared.Own(i, 0); });
  pass.template Step<true>(shared, NoTurns(), slot, slot, row_of(0));
#pragma unroll 1
  for (int step = 1; step < count; ++step, slot = slot.Next()) {
    await();
    load(step + 1, slot.Next().Next());
    pass.template Step<false>(shared, NoTurns(), slot, slot.Next(), row_of(step));
  }
  pass.MixLast(shared, NoTurns(), slot);
  pass.Store();
}

struct MmaLauncher {
  template <typename Pass>
  static cudaError_t Run(const Queue& queue, const Operands& p, int64_t items,
                         std::span<const Tensor> own, std::span<const Tensor> streamed) {
    static_assert(sizeof(OpenTiles<Pass>) <= 99 * 1024, "the most that a block has on sm_86");
    HeadMatrices in{};
    for (int i = 0; const Tensor& x : own) in.own[i++] = {x.as<bf16>(), x.dims[1]};
    for (int i = 0; const Tensor& x : streamed) in.streamed[i++] = {x.as<bf16>(), x.dims[1]};
    return Launch(MmaPassKernel<Pass>, queue, {dim3(items), kBandThreads, sizeof(OpenTiles<Pass>)},
                  p, in);
  }
};

template <int kHeadSize>
struct MmaPasses {
  static constexpr Tiling Sizes(bool own_in_registers) {
    return {.head_size = kHeadSize,
            .bands = 1,
            .step_rows = kHeadSize == 64 ? 64 : 32,
            .stages = 3,
            .own_in_registers = own_in_registers};
  }
  using Forward = ForwardPass<MmaCores, Sizes(true)>;
  using ByQuery = QueryGradientPass<MmaCores, Sizes(true)>;
  using ByKey = KeyGradientPass<MmaCores, Sizes(kHeadSize == 64)>;
};

// DeepSeek's. Only short steps fit beside the own rows of its gradients.
constexpr Tiling StepsOf(int rows) {
  return {.head_size = 192, .value_size = 128, .bands = 1, .step_rows = rows, .stages = 3};
}
struct MmaPassesOf192 {
  using Forward = ForwardPass<MmaCores, StepsOf(32)>;
  using ByQuery = QueryGradientPass<MmaCores, StepsOf(16)>;
  using ByKey = KeyGradientPass<MmaCores, StepsOf(16)>;
};

using MmaSizes = BySize<MmaLauncher, MmaPasses<64>, MmaPasses<128>, MmaPassesOf192>;

}  // namespace
}  // namespace flash

cudaError_t MmaAttention(const Queue& queue, const Call& call, const AttentionOptions& options,
                         int head_size) {
  return flash::MmaSizes::Forward(queue, call, options, head_size);
}

cudaError_t MmaAttentionGrad(const Queue& queue, const Call& call, const AttentionOptions& options,
                             int head_size) {
  return flash::MmaSizes::Backward(queue, call, options, head_size);
}

}  // namespace moe::cuda
