#pragma once

// paged_latent_attention on tensor cores, for prompts and decoding alike. A query is one head of
// one row. All of a sequence's queries share their keys, so a block takes a tile of them, whatever
// rows they are of, and reads each key once for both products.
//
// The results of 16 queries would not fit a warp's registers, so two warps hold half the columns
// each. Both work out all scores, and in return never wait for each other within a step.
//
// A Design has the sizes kQueries, kKeys (of a step) and kStages, its Cores (see flash/pass.cuh),
// and Publish(), which shows a thread's finished copies to those cores.

#include "ops/cuda/kernels/attention/flash/bands.cuh"
#include "ops/cuda/kernels/groups.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/online_softmax.cuh"
#include "ops/cuda/latent/launchers.h"

namespace moe::cuda::latent {

inline constexpr int kPanels = kFlashLatentColumns / 64;
inline constexpr int kHalf = kFlashLatentRank / 2;
// With fewer, a split would write more than it reads.
inline constexpr int kLeastSplitKeys = 128;

struct Arguments {
  const bf16* q;
  const bf16* cache;
  const RowSpan* sequences;
  bf16* out;
  float* partial_results;  // [queries, splits, rank]
  float* partial_totals;   // [queries, splits], as log2. Without a key, a split writes only these.
  LatentPages pages;
  Rows rows;
  Rows sequence_count;
  int heads;
  int splits;
  float scale;

  // The queries of a sequence.
  __device__ RowSpan operator()(int sequence) const {
    return {sequences[sequence].first * heads, sequences[sequence].count * heads};
  }
};

// 128 threads start copying 16 rows. Those from `rows` on become zeros, since even a weight of 0
// would keep a NaN.
template <int kRows>
__device__ __forceinline__ void FetchRows(flash::HeadTile<kRows> target, const bf16* source,
                                          int rows) {
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    target.Panel(panel).template Fill<16, flash::kBandThreads>(
        threadIdx.x % flash::kBandThreads, source + 64 * panel, kFlashLatentColumns, rows);
  }
}

template <typename Design>
class Block {
 public:
  static constexpr int kQueries = Design::kQueries, kKeys = Design::kKeys;
  static constexpr int kThreads = 2 * kQueries / 16 * kWarp;
  static constexpr int kRowBytes = kFlashLatentColumns * sizeof(bf16);
  static constexpr int kSharedBytes = (kQueries + Design::kStages * kKeys) * kRowBytes;

  __device__ __forceinline__ Block(const Arguments& a, RowSpan queries, uint32_t memory)
      : a_(a),
        queries_(queries),
        memory_(memory),
        table_start_(a.pages.table_starts[queries.first / a.heads]) {
    const int keys = PositionOf(queries.count - 1) + 1;
    const int each = RoundUp(CeilDiv(keys, a.splits), kLeastSplitKeys);
    begin_ = blockIdx.y * each;
    end_ = min(begin_ + each, keys);
  }

  __device__ __forceinline__ void Run() const {
    if (begin_ >= end_) {
      if (threadIdx.x < queries_.count) a_.partial_totals[PartOf(threadIdx.x)] = -INFINITY;
      return;
    }
    ForEachSixteen<kQueries>([&](int row) {
      FetchRows(Queries().From(row), a_.q + (int64_t{queries_.first} + row) * kFlashLatentColumns,
                queries_.count - row);
    });
    for (int step = 0; step < Design::kStages - 1; ++step) Fetch(step);

    Softmax softmax(a_.scale);
    const int earliest = PositionOf(0);
    const int2 positions{PositionOf(WarpRow() + SumRow(0)), PositionOf(WarpRow() + SumRow(2))};
#pragma unroll 1
    for (int step = 0, first = begin_; first < end_; ++step, first += kKeys) {
      AwaitCopies<Design::kStages - 2>();
      Design::Publish();
      __syncthreads();
      Score(softmax, step);
      if (first + kKeys - 1 > earliest) {
        softmax.Mask([&](int query, int key) {
          return first + key <= (query < 8 ? positions.x : positions.y);
        });
      }
      softmax.Weigh();
      Mix(softmax, step);
    }
    Store(softmax);
  }

 private:
  using Cores = typename Design::Cores;
  using Softmax = OnlineSoftmax<1, kKeys, kHalf>;
  static constexpr int kWarpsDown = kQueries / 16;

  static __device__ int WarpRow() { return WarpIndex() % kWarpsDown * 16; }
  static __device__ int WarpColumn() { return Uniform(WarpIndex() / kWarpsDown) * kHalf; }

  // Each 128 threads take every so many runs of 16 among kRows.
  template <int kRows>
  static __device__ __forceinline__ void ForEachSixteen(auto body) {
    constexpr int kAtOnce = kThreads / flash::kBandThreads * 16;
#pragma unroll
    for (int row = 0; row < kRows; row += kAtOnce)
      body(row + threadIdx.x / flash::kBandThreads * 16);
  }

  __device__ int PositionOf(int query) const {
    return a_.pages.positions[(queries_.first + min(query, queries_.count - 1)) / a_.heads];
  }
  __device__ int64_t PartOf(int query) const {
    return (int64_t{queries_.first} + query) * a_.splits + blockIdx.y;
  }
  __device__ flash::HeadTile<kQueries> Queries() const { return {memory_}; }
  __device__ flash::HeadTile<kKeys> Keys(int step) const {
    return {memory_ + (kQueries + step % Design::kStages * kKeys) * kRowBytes};
  }

  __device__ __forceinline__ void Fetch(int step) const {
    static_assert(kPageTokens == 16);
    if (const int first = begin_ + step * kKeys; first < end_) {
      ForEachSixteen<kKeys>([&](int row) {
        const int key = first + row;
        const int64_t slot = key < end_ ? a_.pages.SlotAt(table_start_, key) : 0;
        FetchRows(Keys(step).From(row), a_.cache + slot * kFlashLatentColumns, end_ - key);
      });
    }
    CommitCopies();
  }

  // The keys of a later step are fetched meanwhile.
  __device__ __forceinline__ void Score(Softmax& softmax, int step) const {
    // The cores give warp w the rows from 16 (w % 4) on.
    const int shift = kWarpsDown == 4 ? 0 : WarpRow() - WarpIndex() * 16;
    const flash::OwnRows<kFlashLatentColumns, kQueries, false> own(Queries().From(shift));
    auto& scores = reinterpret_cast<flash::Band<kKeys>&>(softmax.scores());
    Cores::StartScores(scores, own, Keys(step));
    Fetch(step + Design::kStages - 1);
    Cores::FinishAll(scores);
  }

  __device__ __forceinline__ void Mix(Softmax& softmax, int step) const {
    flash::PackedBand<kKeys> weights;
    weights.Pack(reinterpret_cast<flash::Band<kKeys>&>(softmax.scores()));
    auto& mixed = reinterpret_cast<flash::Band<kHalf>&>(softmax.mixed());
    Cores::StartMix(mixed, weights,
                    flash::HeadTile<kKeys>{Keys(step).Panel(WarpColumn() / 64).address});
    Cores::FinishAll(mixed);
  }

  __device__ __forceinline__ void Store(const Softmax& softmax) const {
    const int first_column = WarpColumn();
    softmax.Finish([&](int row, int in_half, float2 result, float log_total) {
      const int query = WarpRow() + row, column = first_column + in_half;
      if (query >= queries_.count) return;
      const int64_t index = PartOf(query) * kFlashLatentRank + column;
      if (a_.splits == 1) {
        *reinterpret_cast<uint32_t*>(a_.out + index) = PackBf16(result.x, result.y);
        return;
      }
      *reinterpret_cast<float2*>(a_.partial_results + index) = result;
      if (column == 0) a_.partial_totals[PartOf(query)] = log_total;
    });
  }

  const Arguments& a_;
  RowSpan queries_;
  uint32_t memory_;
  int table_start_;
  int begin_, end_;  // Of this split's keys.
};

template <typename Design>
__global__ void __launch_bounds__(Block<Design>::kThreads, 1)
    LatentKernel(const __grid_constant__ Arguments a) {
  extern __shared__ __align__(1024) char memory[];
  AwaitPreviousKernel();
  // A sequence's late tiles see the most keys, so they start first.
  const int tile = gridDim.x - 1 - blockIdx.x;
  Group group;
  if (!GroupCursor<const Arguments&>(a, a.sequence_count.Live(), Design::kQueries)
           .Seek(tile, group))
    return;
  Block<Design>(a, group.RowsOf(tile, Design::kQueries), SharedAddress(memory)).Run();
}

// Weighs the splits of each query by their totals. In mma.cu.
cudaError_t MergeSplits(const Queue& queue, const Arguments& a);

template <typename Design>
cudaError_t LaunchAttention(const Queue& queue, const Call& call, float scale, int splits) {
  const Tensor &q = call.inputs[0], &sequences = call.inputs[5];
  const int heads = q.dims[1] / kFlashLatentColumns;
  const int64_t queries = q.dims[0] * heads;
  auto* partials = static_cast<float*>(call.workspace);
  const Arguments a{
      .q = q.as<bf16>(),
      .cache = call.inputs[4].as<bf16>(),
      .sequences = sequences.as<RowSpan>(),
      .out = call.outputs[0].as<bf16>(),
      .partial_results = partials,
      .partial_totals = splits > 1 ? partials + queries * splits * kFlashLatentRank : nullptr,
      .pages = LatentPages::Of(call, 1),
      .rows = q.rows(),
      .sequence_count = sequences.rows(),
      .heads = heads,
      .splits = splits,
      .scale = scale};
  const dim3 grid(MostLatentTiles(q.dims, sequences.dims[0], Design::kQueries), splits);
  const cudaError_t error = Launch(LatentKernel<Design>, queue,
                                   {grid, Block<Design>::kThreads, Block<Design>::kSharedBytes}, a);
  return error != cudaSuccess || splits == 1 ? error : MergeSplits(queue, a);
}

}  // namespace moe::cuda::latent
