// The index work of several ranks: which token goes where, and how much goes to each expert.

#include <algorithm>

#include "ops/cuda/kernels/groups.cuh"
#include "ops/cuda/kernels/launch.cuh"

namespace moe::cuda {
namespace {

constexpr int kThreads = 256;

// A thread for each of `count` items.
Shape Covering(int64_t count) { return {dim3(CeilDiv(count, kThreads)), kThreads}; }
__device__ int64_t ItemIndex() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

// Each token's chosen experts.
struct Choices {
  explicit Choices(const Tensor& tensor)
      : ids(tensor.as<int32_t>()), tokens(tensor.rows()), top_k(tensor.dims[1]) {}
  __device__ int64_t LivePairs() const { return tokens.Live() * top_k; }

  const int32_t* ids;
  Rows tokens;
  int top_k;
};

struct Homes {
  Homes(const Tensor& tensor, int each)
      : table(tensor.as<int32_t>()), experts(tensor.dims[0]), per_rank(each) {}

  // -1 for an id outside the table.
  __device__ int Of(int id) const { return id >= 0 && id < experts ? table[id] : -1; }
  // The number that `rank` gives the expert at `home`, or -1 if it is not there.
  __device__ int NumberOn(int rank, int home) const {
    const int number = home - rank * per_rank;
    return home >= 0 && number >= 0 && number < per_rank ? number : -1;
  }

  const int32_t* table;
  int experts;
  int per_rank;
};

constexpr int kPickThreads = 1024;
constexpr int kLeastStretch = 128;

struct Pick {
  Choices choices;
  Homes homes;
  const float* weights;
  int32_t* counts;
  int32_t* slots;
  int32_t* sent_ids;
  float* sent_weights;
  int capacity;
  int skipped_rank;
  int stretch;  // The tokens of a block. A thread places one.
};

// A block takes one rank and one stretch of the tokens. It counts for itself the earlier tokens
// that go there, which is quicker than a second launch.
__global__ void __launch_bounds__(kPickThreads) PickRanksKernel(Pick p) {
  __shared__ int warp_totals[kWarp];
  __shared__ int rows[kPickThreads];
  __shared__ int first_slots[kPickThreads];
  AwaitPreviousKernel();
  const int rank = blockIdx.y;
  const int tokens = p.choices.tokens.Live();
  const int top_k = p.choices.top_k;
  const int first_token = blockIdx.x * p.stretch;
  const bool places = threadIdx.x < p.stretch;
  const auto home = [&](int64_t pair) { return p.homes.Of(p.choices.ids[pair]); };
  // top_k for a token that does not go to this rank.
  const auto first_slot = [&](int token) {
    int first = top_k;
    if (token >= tokens || rank == p.skipped_rank) return first;
#pragma unroll 8
    for (int k = top_k - 1; k >= 0; --k)
      first = p.homes.NumberOn(rank, home(int64_t{token} * top_k + k)) >= 0 ? k : first;
    return first;
  };

  // The last loop would otherwise wait for each of its weights in turn.
  if (const int64_t token = first_token + threadIdx.x; places && token < tokens)
    asm volatile("prefetch.global.L1 [%0];" ::"l"(p.weights + token * top_k));

  int earlier = 0;
  int total = 0;
  for (int token = threadIdx.x; token < tokens; token += kPickThreads) {
    const int goes = first_slot(token) < top_k ? 1 : 0;
    earlier += token < first_token ? goes : 0;
    total += goes;
  }
  earlier = BlockReduce<Sum>(earlier);
  total = BlockReduce<Sum>(total);
  if (blockIdx.x == 0 && threadIdx.x == 0) p.counts[rank] = total;

  first_slots[threadIdx.x] = places ? first_slot(first_token + threadIdx.x) : top_k;
  const int goes = first_slots[threadIdx.x] < top_k ? 1 : 0;
  const int through = WarpPrefixSum(goes);
  if (LaneIndex() == kWarp - 1) warp_totals[WarpIndex()] = through;
  __syncthreads();
  earlier += __reduce_add_sync(kAllLanes, LaneIndex() < WarpIndex() ? warp_totals[LaneIndex()] : 0);
  rows[threadIdx.x] = goes != 0 ? rank * p.capacity + earlier + through - 1 : -1;
  __syncthreads();

  for (int i = threadIdx.x; i < p.stretch * top_k; i += kPickThreads) {
    const int within = i / top_k;
    const int k = i - within * top_k;
    const int token = first_token + within;
    if (token >= total && token < p.capacity) {
      const int64_t unused = (int64_t{rank} * p.capacity + token) * top_k + k;
      p.sent_ids[unused] = -1;
      p.sent_weights[unused] = 0;
    }
    if (token >= tokens) continue;
    const int64_t pair = int64_t{token} * top_k + k;
    const int number = p.homes.NumberOn(rank, home(pair));
    // A slot is written by its expert's rank; rank 0 stands in for an id without one.
    if (number >= 0 || (rank == 0 && home(pair) < 0))
      p.slots[pair] = k == first_slots[within] ? rows[within] : -1;
    if (rows[within] < 0) continue;
    p.sent_ids[int64_t{rows[within]} * top_k + k] = number;
    p.sent_weights[int64_t{rows[within]} * top_k + k] = number >= 0 ? p.weights[pair] : 0;
  }
}

__global__ void OwnExpertsKernel(Choices choices, Homes homes, int rank, int32_t* own_ids) {
  AwaitPreviousKernel();
  const int64_t pair = ItemIndex();
  if (pair < choices.LivePairs()) own_ids[pair] = homes.NumberOn(rank, homes.Of(choices.ids[pair]));
}

__global__ void PickReplicasKernel(Choices choices, const int32_t* replicas, int experts, int width,
                                   int32_t* slots) {
  AwaitPreviousKernel();
  const int64_t pair = ItemIndex();
  if (pair >= choices.LivePairs()) return;
  const int id = choices.ids[pair];
  const int count = id >= 0 && id < experts ? replicas[id * width] : 0;
  const bool held = count > 0 && count < width;
  slots[pair] = held ? replicas[id * width + 1 + pair / choices.top_k % count] : -1;
}

__global__ void CountLoadKernel(Choices choices, unsigned long long* load, int experts) {
  AwaitPreviousKernel();
  const int id = ItemIndex() < choices.LivePairs() ? choices.ids[ItemIndex()] : -1;
  if (id >= 0 && id < experts) atomicAdd(&load[id], 1);
}

__global__ void ClipSequencesKernel(const RowSpan* sequences, Rows count, Rows first_chunk,
                                    int chunk, RowSpan* clipped) {
  AwaitPreviousKernel();
  if (ItemIndex() >= count.Live()) return;
  const RowSpan rows = sequences[ItemIndex()];
  const int length = first_chunk.Live();
  const int first = max(rows.first - chunk * length, 0);
  const int end = min(rows.first + rows.count - chunk * length, length);
  clipped[ItemIndex()] = end > first ? RowSpan{first, end - first} : RowSpan{};
}

__global__ void SpreadOffsetsKernel(const int32_t* offsets, int slices, int slice, int count,
                                    int32_t* spread) {
  AwaitPreviousKernel();
  const int index = ItemIndex();
  if (index < count) spread[index] = offsets[(index + slices - 1 - slice) / slices];
}

}  // namespace

cudaError_t PickRanks(const Queue& queue, const Call& call, int per_rank, int skipped_rank) {
  const auto& out = call.outputs;
  const int ranks = out[0].dims[0];
  const int capacity = out[2].dims[0] / ranks;
  // The shortest for which all blocks run at once.
  const int stretch = std::clamp(CeilDiv(capacity, std::max(1, queue.multiprocessors() / ranks)),
                                 kLeastStretch, kPickThreads);
  const Pick pick{.choices = Choices(call.inputs[0]),
                  .homes = Homes(call.inputs[2], per_rank),
                  .weights = call.inputs[1].as<float>(),
                  .counts = out[0].as<int32_t>(),
                  .slots = out[1].as<int32_t>(),
                  .sent_ids = out[2].as<int32_t>(),
                  .sent_weights = out[3].as<float>(),
                  .capacity = capacity,
                  .skipped_rank = skipped_rank,
                  .stretch = stretch};
  const dim3 grid(std::max(1, CeilDiv(capacity, stretch)), ranks);
  return Launch(PickRanksKernel, queue, {grid, kPickThreads}, pick);
}

cudaError_t OwnExperts(const Queue& queue, const Call& call, int rank, int per_rank) {
  const Tensor& ids = call.inputs[0];
  return Launch(OwnExpertsKernel, queue, Covering(ids.dims.Count()), Choices(ids),
                Homes(call.inputs[1], per_rank), rank, call.outputs[0].as<int32_t>());
}

cudaError_t PickReplicas(const Queue& queue, const Call& call) {
  const Tensor& ids = call.inputs[0];
  const Tensor& replicas = call.inputs[1];
  return Launch(PickReplicasKernel, queue, Covering(ids.dims.Count()), Choices(ids),
                replicas.as<const int32_t>(), static_cast<int>(replicas.dims[0]),
                static_cast<int>(replicas.dims[1]), call.outputs[0].as<int32_t>());
}

cudaError_t CountLoad(const Queue& queue, const Call& call) {
  const Tensor& ids = call.inputs[0];
  const Tensor& load = call.inputs[1];
  return Launch(CountLoadKernel, queue, Covering(ids.dims.Count()), Choices(ids),
                load.as<unsigned long long>(), static_cast<int>(load.dims[0]));
}

cudaError_t SpreadOffsets(const Queue& queue, const Call& call, int slices, int slice) {
  const Tensor& spread = call.outputs[0];
  return Launch(SpreadOffsetsKernel, queue, Covering(spread.dims[0]), call.inputs[0].as<int32_t>(),
                slices, slice, static_cast<int>(spread.dims[0]), spread.as<int32_t>());
}

cudaError_t ClipSequences(const Queue& queue, const Call& call, int chunk) {
  const Tensor& sequences = call.inputs[0];
  return Launch(ClipSequencesKernel, queue, Covering(sequences.dims[0]), sequences.as<RowSpan>(),
                sequences.rows(), call.inputs[1].rows(), chunk, call.outputs[0].as<RowSpan>());
}

}  // namespace moe::cuda
