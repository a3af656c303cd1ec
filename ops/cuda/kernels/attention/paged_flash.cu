// Paged attention on tensor cores. A sequence with several rows goes to the prompt kernel, in tiles
// of queries. One with a single row goes to the decode kernel, which instead shares its keys among
// many warps, and treats the query heads of one key head as the tile. Sharing changes the order of
// the sums, so where a row's bits must not depend on its step, the unsplit kernel takes its place.

#include <algorithm>
#include <numbers>

#include "ops/cuda/kernels/attention/launchers.h"
#include "ops/cuda/kernels/attention/partials.cuh"
#include "ops/cuda/kernels/groups.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/online_softmax.cuh"
#include "ops/cuda/kernels/paged.cuh"

namespace moe::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kWarpQueries = 32;
constexpr int kQueries = kWarps * kWarpQueries;
constexpr int kKeys = 64;
constexpr int kMaxBlocks = 16;  // That share a head's keys.

struct Arguments {
  const bf16* q;
  const bf16* cache;
  const RowSpan* sequences;
  bf16* out;
  void* partials;  // [sequences, heads, blocks]
  PagedLayout layout;
  Rows sequence_count;
  int heads;
  int blocks;  // 0 for the unsplit kernel.
  AttentionOptions options;
  const float* sinks;  // May be null.

  // A head's sink as a base-2 exponent.
  __device__ float Sink(int head) const {
    return sinks != nullptr ? __fmul_rn(sinks[head], std::numbers::log2e_v<float>) : -INFINITY;
  }
};

// Two results, less the weight that the sink takes from keys whose log2-sum is `log_total`.
__device__ __forceinline__ uint32_t PackBeside(float sink, float2 result, float log_total) {
  const float share = __fdividef(1, 1 + exp2f(sink - log_total));
  return PackBf16(result.x * share, result.y * share);
}

struct PromptRows {
  const RowSpan* sequences;
  __device__ RowSpan operator()(int sequence) const {
    return sequences[sequence].count > 1 ? sequences[sequence] : RowSpan{};
  }
};

template <int kHeadSize>
__global__ void __launch_bounds__(kThreads, 2) PromptKernel(Arguments a) {
  using Tile = SharedTile<kHeadSize>;
  extern __shared__ __align__(128) char shared[];
  const Tile queries{SharedAddress(shared)};
  const Tile keys = queries.From(kQueries);
  const Tile values = keys.From(kKeys);
  AwaitPreviousKernel();

  // A sequence's late tiles see the most keys, so they start first.
  const int tile = (gridDim.x - 1 - blockIdx.x) / a.heads;
  const int head = blockIdx.x % a.heads;
  Group group;
  if (!GroupCursor(PromptRows{a.sequences}, a.sequence_count.Live(), kQueries).Seek(tile, group))
    return;
  const RowSpan rows = group.RowsOf(tile, kQueries);
  const int first_position = a.layout.positions[rows.first];
  const int table_start = a.layout.table_starts[rows.first];
  const int end = first_position + rows.count;
  const int window = a.options.window;
  const int64_t stride = int64_t{a.heads} * kHeadSize;
  const int64_t start = rows.first * stride + head * kHeadSize;

  // Slots past the end may hold anything, and even a weight of 0 would keep a NaN, so they are
  // zeroed.
  const auto fetch = [&](Tile target, int first_key, int64_t offset) {
#pragma unroll
    for (int page = 0; page < kKeys; page += kPageTokens) {
      const int key = first_key + page;
      const int64_t at =
          key < end ? a.layout.KeyAt(table_start, key, head / (a.heads / a.layout.heads)) : 0;
      target.From(page).template Fill<kPageTokens, kThreads>(threadIdx.x, a.cache + at + offset,
                                                             kHeadSize, end - key);
    }
    CommitCopies();
  };

  OnlineSoftmax<kWarpQueries / 16, kKeys, kHeadSize> softmax(a.options.scale);
  const int warp_row = WarpIndex() * kWarpQueries;
  const int warp_position = first_position + warp_row;
  int first_key = FirstVisible(first_position, window) / kKeys * kKeys;
  queries.template Fill<kQueries, kThreads>(threadIdx.x, a.q + start, stride, rows.count);
  fetch(keys, first_key, 0);
  // Values arrive while the keys are scored, and the next keys while the values are mixed.
  for (; first_key < end; first_key += kKeys) {
    AwaitCopies<0>();
    __syncthreads();
    fetch(values, first_key, a.layout.ValueStride());
    softmax.Score(queries.From(warp_row), keys);
    AwaitCopies<0>();
    __syncthreads();
    if (first_key + kKeys < end) fetch(keys, first_key + kKeys, 0);
    if (first_key + kKeys - 1 > warp_position ||
        first_key < FirstVisible(warp_position + kWarpQueries - 1, window)) {
      softmax.Mask([&](int query, int key) {
        const int distance = warp_position + query - first_key - key;
        return distance >= 0 && (window == 0 || distance < window);
      });
    }
    softmax.Weigh();
    softmax.Mix(values);
  }
  const float sink = a.Sink(head);
  softmax.Finish([&](int query, int column, float2 result, float log_total) {
    if (warp_row + query >= rows.count) return;
    *reinterpret_cast<uint32_t*>(a.out + start + (warp_row + query) * stride + column) =
        PackBeside(sink, result, log_total);
  });
}

template <int kHeadSize>
__device__ Partial<kHeadSize>* PartialsOf(const Arguments& a, int sequence, int head) {
  return static_cast<Partial<kHeadSize>*>(a.partials) +
         (int64_t{sequence} * a.heads + head) * a.blocks;
}

// In shared memory each warp has two pages of keys and values, one in use and one arriving.
constexpr int kDecodeWarpRows = 2 * 2 * kPageTokens;

template <int kHeadSize>
__global__ void __launch_bounds__(kThreads) DecodeKernel(Arguments a) {
  using Tile = SharedTile<kHeadSize>;
  extern __shared__ __align__(128) char shared[];
  const Tile queries{SharedAddress(shared)};
  const Tile pages = queries.From(kMaxFlashGroup + WarpIndex() * kDecodeWarpRows);
  const int sequence = blockIdx.z;
  // Only in a decode step is `sequences` sure to be an input, which no kernel writes.
  if (!a.options.decode) AwaitPreviousKernel();
  if (sequence >= a.sequence_count.Live() || a.sequences[sequence].count != 1)
    return AwaitPreviousKernel();

  const int64_t row = a.sequences[sequence].first;
  const int position = a.layout.positions[row];
  const int table_start = a.layout.table_starts[row];
  const int first_visible = FirstVisible(position, a.options.window);
  const int group = a.heads / a.layout.heads;
  const int first_head = blockIdx.y * group;
  const int split = blockIdx.x * kWarps + WarpIndex();
  const int key_stride = a.blocks * kWarps * kPageTokens;
  int key = (first_visible / kPageTokens + split) * kPageTokens;
  const auto page_at = [&](int first_key) {
    return a.cache + a.layout.KeyAt(table_start, first_key, blockIdx.y);
  };
  const auto fetch = [&](int first_key, int buffer) {
    if (first_key <= position) {
      const bf16* page = page_at(first_key);
#pragma unroll
      for (int part = 0; part < 2; ++part) {
        pages.From((2 * buffer + part) * kPageTokens)
            .template Fill<kPageTokens, kWarp>(LaneIndex(), page + part * a.layout.ValueStride(),
                                               kHeadSize, position + 1 - first_key);
      }
    }
    CommitCopies();
  };
  if (key <= position && LaneIndex() < 2) {
    PrefetchToL2(page_at(key) + LaneIndex() * a.layout.ValueStride(),
                 kPageTokens * Tile::kRowBytes);
  }
  AwaitPreviousKernel();

  queries.template Fill<kMaxFlashGroup, kThreads>(
      threadIdx.x, a.q + (row * a.heads + first_head) * kHeadSize, kHeadSize, group);
  CommitCopies();
  fetch(key, 0);
  AwaitCopies<1>();
  __syncthreads();

  OnlineSoftmax<1, kPageTokens, kHeadSize> softmax(a.options.scale);
  for (int buffer = 0; key <= position; key += key_stride, buffer ^= 1) {
    fetch(key + key_stride, buffer ^ 1);
    AwaitCopies<1>();
    __syncwarp();
    softmax.Score(queries, pages.From(2 * buffer * kPageTokens));
    softmax.Mask([&](int, int i) { return key + i >= first_visible && key + i <= position; });
    softmax.Weigh();
    softmax.Mix(pages.From((2 * buffer + 1) * kPageTokens));
    __syncwarp();
  }

  // A warp's results take the place of its pages.
  const auto of_warp = [&](int warp) {
    const int rows = kMaxFlashGroup + warp * kDecodeWarpRows;
    return reinterpret_cast<Partial<kHeadSize>*>(shared + rows * Tile::kRowBytes);
  };
  softmax.Finish([&](int query, int column, float2 result, float log_total) {
    if (query >= group) return;
    Partial<kHeadSize>& partial = of_warp(WarpIndex())[query];
    *reinterpret_cast<float2*>(&partial.results[column]) = result;
    if (column == 0) partial.log_total = log_total;
  });
  __syncthreads();
  for (int query = WarpIndex(); query < group; query += kWarps) {
    const int head = first_head + query;
    const auto part = [&](int warp) { return of_warp(warp) + query; };
    if (a.blocks == 1) {
      Merge<kWarps>(part, kWarps, a.Sink(head)).Store(a.out + (row * a.heads + head) * kHeadSize);
    } else {
      Merge<kWarps>(part, kWarps, -INFINITY)
          .Store(PartialsOf<kHeadSize>(a, sequence, head)[blockIdx.x]);
    }
  }
}

// A warp merges the blocks of one head.
template <int kHeadSize>
__global__ void MergeKernel(Arguments a) {
  const int sequence = blockIdx.y;
  const RowSpan rows = sequence < a.sequence_count.Live() ? a.sequences[sequence] : RowSpan{};
  AwaitPreviousKernel();
  if (rows.count != 1) return;
  const Partial<kHeadSize>* partials = PartialsOf<kHeadSize>(a, sequence, blockIdx.x);
  Merge<kMaxBlocks>([&](int block) { return partials + block; }, a.blocks, a.Sink(blockIdx.x))
      .Store(a.out + (int64_t{rows.first} * a.heads + blockIdx.x) * kHeadSize);
}

// A third stage for heads of 128 would pass the 99 KB that some GPUs give a block.
template <int kHeadSize>
constexpr int kUnsplitStages = kHeadSize == 64 ? 4 : 2;

// A single row with the prompt kernel's arithmetic: one warp takes the keys in order, in tiles that
// begin at multiples of kKeys. All warps fetch them.
template <int kHeadSize>
__global__ void __launch_bounds__(kThreads) UnsplitDecodeKernel(Arguments a) {
  using Tile = SharedTile<kHeadSize>;
  constexpr int kStages = kUnsplitStages<kHeadSize>;
  extern __shared__ __align__(128) char shared[];
  const Tile queries{SharedAddress(shared)};
  const int sequence = blockIdx.y;
  AwaitPreviousKernel();
  if (sequence >= a.sequence_count.Live() || a.sequences[sequence].count != 1) return;

  const int64_t row = a.sequences[sequence].first;
  const int position = a.layout.positions[row];
  const int table_start = a.layout.table_starts[row];
  const int first_visible = FirstVisible(position, a.options.window);
  const int group = a.heads / a.layout.heads;
  const int64_t start = (row * a.heads + blockIdx.x * group) * kHeadSize;
  // A stage holds a tile of keys, and then their values.
  const auto stage = [&](int tile) {
    return queries.From(kMaxFlashGroup + tile % kStages * 2 * kKeys);
  };
  const auto fetch = [&](int tile) {
    if (tile * kKeys <= position) {
#pragma unroll
      for (int page = 0; page < kKeys; page += kPageTokens) {
        const int key = tile * kKeys + page;
        const int keys = key + kPageTokens > first_visible ? position + 1 - key : 0;
        const bf16* source =
            a.cache + (keys > 0 ? a.layout.KeyAt(table_start, key, blockIdx.x) : 0);
#pragma unroll
        for (int part = 0; part < 2; ++part) {
          stage(tile)
              .From(part * kKeys + page)
              .template Fill<kPageTokens, kThreads>(
                  threadIdx.x, source + part * a.layout.ValueStride(), kHeadSize, keys);
        }
      }
    }
    CommitCopies();
  };

  OnlineSoftmax<1, kKeys, kHeadSize> softmax(a.options.scale);
  int tile = first_visible / kKeys;
  queries.template Fill<kMaxFlashGroup, kThreads>(threadIdx.x, a.q + start, kHeadSize, group);
  for (int ahead = 0; ahead < kStages - 1; ++ahead) fetch(tile + ahead);
  for (; tile * kKeys <= position; ++tile) {
    AwaitCopies<kStages - 2>();
    __syncthreads();
    fetch(tile + kStages - 1);
    if (WarpIndex() != 0) continue;
    softmax.Score(queries, stage(tile));
    softmax.Mask([&](int, int i) {
      return tile * kKeys + i >= first_visible && tile * kKeys + i <= position;
    });
    softmax.Weigh();
    softmax.Mix(stage(tile).From(kKeys));
  }
  if (WarpIndex() != 0) return;
  softmax.Finish([&](int query, int column, float2 result, float log_total) {
    if (query >= group) return;
    *reinterpret_cast<uint32_t*>(a.out + start + query * kHeadSize + column) =
        PackBeside(a.Sink(blockIdx.x * group + query), result, log_total);
  });
}

template <int kHeadSize>
cudaError_t LaunchPrompts(const Queue& queue, const Arguments& a, int64_t rows) {
  const Shape shape{dim3(MostTiles(rows, a.sequence_count.bound, kQueries) * a.heads), kThreads,
                    (kQueries + 2 * kKeys) * SharedTile<kHeadSize>::kRowBytes};
  return Launch(PromptKernel<kHeadSize>, queue, shape, a);
}

template <int kHeadSize>
cudaError_t LaunchSingleRows(const Queue& queue, const Arguments& a) {
  constexpr int kRowBytes = SharedTile<kHeadSize>::kRowBytes;
  const int64_t sequences = a.sequence_count.bound;
  if (a.blocks == 0) {
    const Shape shape{dim3(a.layout.heads, sequences), kThreads,
                      (kMaxFlashGroup + kUnsplitStages<kHeadSize> * 2 * kKeys) * kRowBytes};
    return Launch(UnsplitDecodeKernel<kHeadSize>, queue, shape, a);
  }
  const Shape shape{dim3(a.blocks, a.layout.heads, sequences), kThreads,
                    (kMaxFlashGroup + kWarps * kDecodeWarpRows) * kRowBytes};
  if (const cudaError_t error = Launch(DecodeKernel<kHeadSize>, queue, shape, a)) return error;
  if (a.blocks == 1) return cudaSuccess;
  return Launch(MergeKernel<kHeadSize>, queue, {dim3(a.heads, sequences), kWarp}, a);
}

Arguments ArgumentsOf(const Call& call, const AttentionOptions& options, int blocks) {
  const Tensor& q = call.inputs[0];
  const Tensor& sequences = call.inputs[5];
  const PagedLayout layout = LayoutOf(call, 1);
  return {.q = q.as<bf16>(),
          .cache = call.inputs[4].as<bf16>(),
          .sequences = sequences.as<RowSpan>(),
          .out = call.outputs[0].as<bf16>(),
          .partials = call.workspace,
          .layout = layout,
          .sequence_count = sequences.rows(),
          .heads = static_cast<int>(q.dims[1] / layout.head_size),
          .blocks = blocks,
          .options = options,
          .sinks = call.inputs[6].as<float>()};
}

}  // namespace

FlashSplit PlanFlashSplit(const Chip& chip, int64_t sequences, const Dims& q, const Dims& cache) {
  // Enough blocks for two on each multiprocessor.
  const int blocks =
      std::clamp<int64_t>(2 * chip.multiprocessors / (sequences * cache[2]), 1, kMaxBlocks);
  const int64_t bytes = cache[4] == 64 ? sizeof(Partial<64>) : sizeof(Partial<128>);
  return {blocks, sequences * (q[1] / cache[4]) * blocks * bytes};
}

cudaError_t MmaPromptAttention(const Queue& queue, const Call& call,
                               const AttentionOptions& options) {
  const Arguments a = ArgumentsOf(call, options, /*blocks=*/0);
  const int64_t rows = call.inputs[0].dims[0];
  return a.layout.head_size == 64 ? LaunchPrompts<64>(queue, a, rows)
                                  : LaunchPrompts<128>(queue, a, rows);
}

cudaError_t SingleRowAttention(const Queue& queue, const Call& call,
                               const AttentionOptions& options, int blocks) {
  const Arguments a = ArgumentsOf(call, options, blocks);
  return a.layout.head_size == 64 ? LaunchSingleRows<64>(queue, a)
                                  : LaunchSingleRows<128>(queue, a);
}

}  // namespace moe::cuda
