#pragma once

// Every FP8 product on Hopper is this one persistent, warp-specialised kernel, made from a loader
// and an epilogue.
//
// Unlike in bf16, tokens take WGMMA's 64-row side. A thread then needs only two of their scales in
// a step, and a row's 128 results lie in four lanes, ready to be quantised again.
//
// Warpgroup 0 walks the tiles and loads; it tells the others of each tile through its first stage.
// Warpgroups 1 and 2 each multiply 64 rows by both halves of the columns. While one promotes a
// product, the tensor cores work for the other.

#include <cutlass/arch/reg_reconfig.h>

#include <algorithm>

#include "ops/cuda/kernels/hopper/fp8/epilogues.cuh"
#include "ops/cuda/kernels/hopper/fp8/loaders.cuh"
#include "ops/cuda/kernels/hopper/fp8/multiplier.cuh"
#include "ops/cuda/kernels/hopper/pipeline.cuh"
#include "ops/cuda/kernels/launch.cuh"

namespace moe::cuda::hopper::fp8 {

inline constexpr int kConsumerWarps = kTileRows / kWarpRows;
inline constexpr int kBlockThreads = kWarpgroup + kConsumerWarps * kWarp;

template <typename Loader, typename Epilogue>
struct Memory {
  StageCodes codes[kStages];
  char staging[kConsumerWarps * Epilogue::kStagingBytes];
  typename Loader::Scales scales[kStages];
  Job jobs[kStages];
  StageBarriers barriers;
};

template <typename Loader, typename Shared>
__device__ __forceinline__ void Produce(const Arguments& p, Shared& shared, Ring<kPair> ring) {
  using Barrier = Ring<kPair>::Barrier;
  typename Loader::Scheduler scheduler(p);
  Loader loader;
  const bool first_warp = Uniform(WarpIndex()) == 0;
  while (true) {
    const Assignment a = UniformAssignment(scheduler.Next(p));
    if (a.job.steps == 0) break;
    loader.Begin(p, a);
#pragma unroll 1
    for (int step = 0; step < a.job.steps; ++step, ring.Advance()) {
      const int stage = ring.stage();
      ring.AwaitEmpty();
      if (first_warp && cute::elect_one_sync()) {
        if (step == 0) shared.jobs[stage] = a.job;
        Barrier::arrive_and_expect_tx(ring.full(), Loader::kFetchedBytes);
        Loader::Fetch(p, a, step, shared.codes[stage], ring.full());
      }
      __syncwarp();
      loader.Copy(p, a, step, shared.codes[stage], shared.scales[stage]);
      cutlass::arch::cpasync_barrier_arrive_noinc(ring.full());
    }
  }

  // A job without steps sends the consumers home.
  ring.AwaitEmpty();
  if (threadIdx.x == 0) {
    shared.jobs[ring.stage()] = {};
    Barrier::arrive(ring.full());
  }
  Barrier::arrive(ring.full());
  asm volatile("cp.async.wait_all;" ::: "memory");
}

// A place in the ring from which a stage can be looked at without waiting for it.
class PeekingRing : public Ring<kPair> {
 public:
  explicit __device__ PeekingRing(Ring<kPair> ring) : Ring(ring) {}

  __device__ bool IsFull() const { return Barrier::test_wait(full(), lap_, 1); }

  __device__ void Advance() {
    Ring::Advance();
    if (stage() == 0) lap_ ^= 1;
  }

 private:
  uint32_t lap_ = 0;
};

template <DType kFormat, typename Loader, typename Epilogue>
class Consumer {
 public:
  __device__ Consumer(const Arguments& p, Memory<Loader, Epilogue>& shared, Ring<kPair> ring)
      : p_(p),
        shared_(shared),
        ring_(ring),
        epilogue_(shared.staging + first_row_ / kWarpRows * Epilogue::kStagingBytes) {}

  __device__ __forceinline__ void Run() {
    Job last{};
    const auto finish_last = [&] {
      if (first_row_ < last.rows.count) epilogue_.Late(p_, last, first_row_, sums_);
    };
    while (true) {
      ring_.AwaitFull();
      const Job job = UniformJob(shared_.jobs[ring_.stage()]);
      const auto begin_epilogue = [&](int step) {
        if (step == job.steps - 1 && first_row_ < job.rows.count)
          epilogue_.Early(p_, job, first_row_, sums_);
      };
      if (job.rows.count > WarpgroupRow()) {
        TakeStep<true>(finish_last, [&] { begin_epilogue(0); });
#pragma unroll 1
        for (int step = 1; step < job.steps; ++step)
          TakeStep<false>([] {}, [&] { begin_epilogue(step); });
      } else {
        finish_last();
        if (job.steps == 0) break;
        SkipSteps(job.steps);
      }
      last = job;
    }
    epilogue_.Drain();
  }

 private:
  using StepFactors = Factors<typename Loader::Scales>;

  __device__ int WarpgroupRow() const { return first_row_ / kWarpgroupRows * kWarpgroupRows; }

  // Multiplies a stage and lets it go. A tile's first stage is already full. The functions are
  // called while the two halves' products are under way.
  template <bool kFirstStep, typename First, typename Second>
  __device__ __forceinline__ void TakeStep(First during_first, Second during_second) {
    const int stage = ring_.stage();
    const StageTile codes{Uniform(SharedAddress(&shared_.codes[stage]))};
    if (!kFirstStep && !next_is_full_) ring_.AwaitFull();
    // cp.async writes through another proxy than the one by which WGMMA reads.
    if (Loader::kGathers) cutlass::arch::fence_view_async_shared();

    HalfProduct product;
    StartHalf<kFormat>(product, codes.From(WarpgroupRow()), codes.From(kTileRows));
    during_first();
    ring_.Advance();
    StepFactors factors(shared_.scales[stage], first_row_ + SumRow(0));
    factors.Prepare(0);
    FinishProducts<kHalfColumns>(product);
    Promote<kFirstStep>(sums_, product, 0, factors);

    StartHalf<kFormat>(product, codes.From(WarpgroupRow()), codes.From(kTileRows + kHalfColumns));
    during_second();
    factors.Prepare(1);
    // Here the asking costs nothing. To wait here would keep this stage from the loader.
    if (!Loader::kGathers) next_is_full_ = ring_.IsFull();
    FinishProducts<kHalfColumns>(product);
    if (!StepFactors::kReadsLate) ring_.Release(stage);
    Promote<kFirstStep>(sums_, product, 1, factors);
    if (StepFactors::kReadsLate) {
      __syncwarp();
      ring_.Release(stage);
    }
  }

  __device__ __forceinline__ void SkipSteps(int steps) {
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring_.Advance()) {
      ring_.AwaitFull();
      __syncwarp();
      ring_.Release(ring_.stage());
    }
  }

  const int first_row_ = FirstRowOfWarp();
  const Arguments& p_;
  Memory<Loader, Epilogue>& shared_;
  PeekingRing ring_;
  bool next_is_full_ = false;
  Epilogue epilogue_;
  TileSums sums_ = {};
};

template <DType kFormat, typename Loader, typename Epilogue>
__global__ void __launch_bounds__(kBlockThreads, 1)
    ScaledProductKernel(const __grid_constant__ Arguments p) {
  extern __shared__ __align__(1024) char memory[];
  auto& shared = *reinterpret_cast<Memory<Loader, Epilogue>*>(memory);
  const Ring<kPair> ring(shared.barriers);
  if (threadIdx.x == 0) {
    cute::prefetch_tma_descriptor(&p.right);
    if (!Loader::kGathers) cute::prefetch_tma_descriptor(&p.left);
    // One thread announces TMA's bytes, and each that copies arrives when its copies have landed.
    ring.Initialise(1 + Loader::kThreads, kConsumerWarps);
  }
  if (Uniform(WarpIndex()) == 1 && cute::elect_one_sync()) Loader::Anticipate(p);
  cute::cluster_sync();
  AwaitPreviousKernel();

  if (Uniform(threadIdx.x / kWarpgroup) == 0) {
    cutlass::arch::warpgroup_reg_dealloc<Loader::kGathers ? 56 : 40>();
    if (Uniform(WarpIndex()) < Loader::kThreads / kWarp) Produce<Loader>(p, shared, ring);
  } else {
    cutlass::arch::warpgroup_reg_alloc<Loader::kGathers ? 224 : 232>();
    Consumer<kFormat, Loader, Epilogue>(p, shared, ring).Run();
  }
  // A block must outlive its partner's last arrivals at its barriers.
  cute::cluster_sync();
}

// For an op with the operands (left, right, offsets). `p` already describes all but the right.
template <DType kFormat, typename Loader, typename Epilogue>
cudaError_t LaunchScaledProduct(const Queue& queue, const Call& call, Arguments p) {
  const Tensor& offsets = call.inputs[2];
  p.offsets = offsets.as<int32_t>();
  p.experts = offsets.dims[0] - 1;
  p.columns = call.inputs[1].dims[1];
  p.column_tiles = CeilDiv(p.columns, kHalves * kHalfColumns);
  if (const cudaError_t error = EncodeMatrices(p.right, call.inputs[1])) return error;
  const int64_t turns = Loader::Scheduler::MostTurns(p, call.outputs[0].dims[0]);
  const int64_t pairs = std::min<int64_t>(turns, std::max(queue.multiprocessors() / kPair, 1));
  return Launch(ScaledProductKernel<kFormat, Loader, Epilogue>, queue,
                {dim3(pairs * kPair), kBlockThreads, sizeof(Memory<Loader, Epilogue>), kPair}, p);
}

}  // namespace moe::cuda::hopper::fp8
