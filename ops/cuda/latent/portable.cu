// The moves of latent attention, and the attention itself in any type and size.

#include "ops/cuda/kernels/warpwise.cuh"
#include "ops/cuda/latent/launchers.h"

namespace moe::cuda {
namespace {

template <typename R>
__device__ void Move(const void* source, int64_t from, void* target, int64_t to) {
  R::Store(target, to, R::Load(source, from));
}

// Over `kv`. What a head's key goes on with follows in ShareKeyOp.
struct SplitHeadsOp {
  void* kv;
  void* k;
  void* v;
  LatentShape shape;
  bool backward;

  template <typename R>
  __device__ void Apply(Place at) const {
    const int each = shape.KeyRow(1), column = at.column, i = column % each;
    const int64_t head = at.row * shape.heads + column / each;
    void* const part = i < shape.key_size ? k : v;
    const int64_t index = i < shape.key_size ? head * shape.head_size() + i
                                             : head * shape.value_size + i - shape.key_size;
    backward ? Move<R>(part, index, kv, at.index()) : Move<R>(kv, at.index(), part, index);
  }
};

// Over the shared key, which it copies to every head, or sums from them.
struct ShareKeyOp {
  void* shared_key;
  void* k;
  LatentShape shape;
  bool backward;

  template <typename R>
  __device__ void Apply(Place at) const {
    const int64_t first = at.row * shape.heads * shape.head_size() + shape.key_size + at.column;
    auto run = backward ? Floats<R::kLength>{} : R::Load(shared_key, at.index());
    if (backward) {
#pragma unroll 8
      for (int head = 0; head < shape.heads; ++head) {
        run = Map(Sum(), run, R::Load(k, first + head * shape.head_size()));
      }
      return R::Store(shared_key, at.index(), run);
    }
    for (int head = 0; head < shape.heads; ++head)
      R::Store(k, first + head * shape.head_size(), run);
  }
};

// `joined` is (kv, shared_key) and `parted` is (k, v), or their gradients.
cudaError_t MoveHeads(const Queue& queue, const Tensor* joined, const Tensor* parted,
                      const LatentShape& shape, bool backward) {
  const int64_t granule = std::gcd(std::gcd(shape.key_size, shape.value_size), shape.shared_size);
  const SplitHeadsOp split{joined[0].data, parted[0].data, parted[1].data, shape, backward};
  if (const cudaError_t error = ForEachRun(queue, joined[0], split, granule)) return error;
  return ForEachRun(queue, joined[1], ShareKeyOp{joined[1].data, parted[0].data, shape, backward},
                    granule);
}

// Over the step's rows of the cache.
struct LatentWriteOp {
  const void* latent;
  const void* shared_key;
  void* cache;
  LatentPages pages;
  int64_t rank;

  template <typename R>
  __device__ void Apply(Place at) const {
    const int64_t to = at.In(pages.SlotOf(at.row));
    if (at.column < rank) return Move<R>(latent, at.row * rank + at.column, cache, to);
    Move<R>(shared_key, at.row * (at.columns - rank) + at.column - rank, cache, to);
  }
};

// A warp takes one head of one row, key by key.
struct LatentAttentionOp {
  const void* q;
  const void* cache;
  void* out;
  LatentPages pages;
  int heads;
  int rank;
  float scale;

  template <typename R>
  __device__ void Apply(int64_t query) const {
    constexpr int kHeld = kMaxLatentRank / kWarp;
    const int64_t row = query / heads;
    float mixed[kHeld] = {};
    float largest = -INFINITY, total = 0;
    for (int key = 0; key <= pages.positions[row]; ++key) {
      const int64_t start = pages.SlotAt(pages.table_starts[row], key) * pages.columns;
      float score = 0;
      ForLaneRuns<R>(pages.columns, [&](int64_t column) {
        score =
            Dot(R::Load(q, query * pages.columns + column), R::Load(cache, start + column), score);
      });
      score = scale * WarpReduce<Sum>(score);

      const float decay = expf(largest - fmaxf(largest, score));
      largest = fmaxf(largest, score);
      const float weight = expf(score - largest);
      total = total * decay + weight;
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const int column = i * kWarp + LaneIndex();
        if (column < rank)
          mixed[i] = mixed[i] * decay + weight * R::Load(cache, start + column).at[0];
      }
    }
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int column = i * kWarp + LaneIndex();
      if (column < rank) R::Store(out, query * rank + column, {{mixed[i] / total}});
    }
  }
};

}  // namespace

cudaError_t LatentHeads(const Queue& queue, const Call& call, const LatentShape& shape) {
  return MoveHeads(queue, call.inputs.data(), call.outputs.data(), shape, /*backward=*/false);
}

cudaError_t LatentHeadsGrad(const Queue& queue, const Call& call, const LatentShape& shape) {
  return MoveHeads(queue, call.outputs.data(), call.inputs.data(), shape, /*backward=*/true);
}

cudaError_t LatentCacheWrite(const Queue& queue, const Call& call) {
  const auto& in = call.inputs;
  const LatentWriteOp op{in[0].data, in[1].data, in[5].data, LatentPages::Of(call, 2),
                         in[0].dims[1]};
  Tensor rows = in[0];
  rows.dims[1] = op.pages.columns;
  return ForEachRun(queue, rows, op, op.rank);
}

cudaError_t PortableLatentAttention(const Queue& queue, const Call& call, float scale, int rank) {
  const Tensor& out = call.outputs[0];
  const int heads = out.dims[1] / rank;
  const LatentAttentionOp op{call.inputs[0].data,
                             call.inputs[4].data,
                             out.data,
                             LatentPages::Of(call, 1),
                             heads,
                             rank,
                             scale};
  const Rows queries = ItemsOf(out.rows(), heads);
  return out.dtype == DType::kF32 ? ForEachItem<Run<float, 1>>(queue, queries, op)
                                  : ForEachItem<Run<bf16, 1>>(queue, queries, op);
}

}  // namespace moe::cuda
