// The gradients of attention, of any type and head size. A warp takes a query in the first launch
// and a key in the second, so that each sum has one writer. A query or a key is one head of one
// row.

#include "ops/cuda/kernels/attention/launchers.h"
#include "ops/cuda/kernels/attention/sinks_grad.h"
#include "ops/cuda/kernels/warpwise.cuh"
#include "ops/defs/paging.h"

namespace moe::cuda {
namespace {

// A lane's share of a head: every 32nd column, and zeros past the last.
using Head = Floats<kMaxHeadSize / kWarp>;

// What the pass by query leaves in the workspace for the pass by key.
struct QueryTotals {
  float log_sum;  // Of the exponentials of its scores.
  float dy_dot_out;
};

__device__ float WarpDot(const Head& a, const Head& b) { return WarpReduce<Sum>(Dot(a, b)); }

__device__ void AddTo(Head& sum, float factor, const Head& x) {
  sum = Map([&](float total, float value) { return fmaf(factor, value, total); }, sum, x);
}

struct Operands {
  const void* dy;
  const void* out;
  const void* q;
  const void* k;
  const void* v;
  const int32_t* positions;
  const float* log_sums;  // May be null,
  const float* sinks;     // and so may these.
  QueryTotals* totals;
  int heads;
  int kv_heads;
  int head_size;
  int value_size;  // Of v, out and their gradients.
  AttentionOptions options;

  __device__ int group() const { return heads / kv_heads; }

  __device__ int64_t FirstRowSeenBy(int64_t row) const {
    const int past = min(max(positions[row], 0), static_cast<int>(row));
    return row - past + FirstVisible(past, options.window);
  }

  __device__ float Score(const Head& query, const Head& key) const {
    // Never fused with what follows, so that both passes get the same bits.
    return __fmul_rn(options.scale, WarpDot(query, key));
  }

  // The gradient of q . k, over the key's weight.
  __device__ float Lead(const Head& gradient, const Head& value,
                        const QueryTotals& of_query) const {
    return options.scale * (WarpDot(gradient, value) - of_query.dy_dot_out);
  }

  template <typename R>
  __device__ Head Load(const void* base, int64_t index, int size) const {
    Head head{};
#pragma unroll
    for (int i = 0; i < kMaxHeadSize / kWarp; ++i) {
      const int column = i * kWarp + LaneIndex();
      if (column < size) head.at[i] = R::Load(base, index * size + column).at[0];
    }
    return head;
  }

  template <typename R>
  __device__ void Store(void* base, int64_t index, int size, const Head& head) const {
#pragma unroll
    for (int i = 0; i < kMaxHeadSize / kWarp; ++i) {
      const int column = i * kWarp + LaneIndex();
      if (column < size) R::Store(base, index * size + column, Floats<1>{{head.at[i]}});
    }
  }
};

struct QueryPass {
  Operands in;
  void* dq;

  template <typename R>
  __device__ float LogSum(const Head& q, int head, int64_t first, int64_t last) const {
    float largest = in.sinks != nullptr ? in.sinks[head] : -INFINITY;
    float total = in.sinks != nullptr ? 1 : 0;
    for (int64_t key = first; key <= last; key += in.kv_heads) {
      const float score = in.Score(q, in.Load<R>(in.k, key, in.head_size));
      const float larger = fmaxf(largest, score);
      total = total * expf(largest - larger) + expf(score - larger);
      largest = larger;
    }
    return largest + logf(total);
  }

  template <typename R>
  __device__ void Apply(int64_t query) const {
    const int64_t row = query / in.heads;
    const int64_t kv_head = query % in.heads / in.group();
    const int64_t first = in.FirstRowSeenBy(row) * in.kv_heads + kv_head;
    const int64_t last = row * in.kv_heads + kv_head;
    const Head q = in.Load<R>(in.q, query, in.head_size);
    const Head dy = in.Load<R>(in.dy, query, in.value_size);

    const float log_sum =
        in.log_sums != nullptr ? in.log_sums[query] : LogSum<R>(q, query % in.heads, first, last);
    const QueryTotals totals{log_sum, WarpDot(dy, in.Load<R>(in.out, query, in.value_size))};
    if (LaneIndex() == 0) in.totals[query] = totals;

    Head sum{};
    for (int64_t key = first; key <= last; key += in.kv_heads) {
      const Head k = in.Load<R>(in.k, key, in.head_size);
      const float weight = expf(in.Score(q, k) - totals.log_sum);
      AddTo(sum, weight * in.Lead(dy, in.Load<R>(in.v, key, in.value_size), totals), k);
    }
    in.Store<R>(dq, query, in.head_size, sum);
  }
};

struct KeyPass {
  Operands in;
  Rows rows;
  void* dk;
  void* dv;

  template <typename R>
  __device__ void Apply(int64_t key) const {
    const int64_t key_row = key / in.kv_heads;
    const int64_t live = rows.Live();
    const Head k = in.Load<R>(in.k, key, in.head_size);
    const Head v = in.Load<R>(in.v, key, in.value_size);
    Head k_sum{};
    Head v_sum{};
    // Each lane asks of one later row whether it sees the key.
    for (int64_t first = key_row; first < live; first += kWarp) {
      const int64_t own = first + LaneIndex();
      const bool sees = own < live && in.FirstRowSeenBy(own) <= key_row;
      for (uint32_t hits = __ballot_sync(kAllLanes, sees); hits != 0; hits &= hits - 1) {
        const int64_t row = first + __ffs(hits) - 1;
        const int64_t begin = row * in.heads + key % in.kv_heads * in.group();
        for (int64_t query = begin; query < begin + in.group(); ++query) {
          const Head q = in.Load<R>(in.q, query, in.head_size);
          const Head dy = in.Load<R>(in.dy, query, in.value_size);
          const QueryTotals totals = in.totals[query];
          const float weight = expf(in.Score(q, k) - totals.log_sum);
          AddTo(k_sum, weight * in.Lead(dy, v, totals), q);
          AddTo(v_sum, weight, dy);
        }
      }
    }
    in.Store<R>(dk, key, in.head_size, k_sum);
    in.Store<R>(dv, key, in.value_size, v_sum);
  }
};

template <typename R>
cudaError_t LaunchPasses(const Queue& queue, const Call& call, const Operands& in) {
  const auto& out = call.outputs;
  const Rows rows = out[0].rows();
  cudaError_t error = ForEachItem<R>(queue, ItemsOf(rows, in.heads), QueryPass{in, out[0].data});
  if (error != cudaSuccess) return error;
  constexpr int64_t kFloats = sizeof(QueryTotals) / sizeof(float);
  const auto* totals = static_cast<const float*>(call.workspace);
  error = SinksGrad(queue, call, {totals, totals + 1, kFloats * in.heads, kFloats});
  if (error != cudaSuccess) return error;
  return ForEachItem<R>(queue, ItemsOf(rows, in.kv_heads),
                        KeyPass{in, rows, out[1].data, out[2].data});
}

}  // namespace

cudaError_t PortableAttentionGrad(const Queue& queue, const Call& call,
                                  const AttentionOptions& options, int head_size) {
  const auto& in = call.inputs;
  const Operands operands{.dy = in[0].data,
                          .out = in[1].data,
                          .q = in[2].data,
                          .k = in[3].data,
                          .v = in[4].data,
                          .positions = in[5].as<int32_t>(),
                          .log_sums = in[6].as<float>(),
                          .sinks = in[7].as<float>(),
                          .totals = static_cast<QueryTotals*>(call.workspace),
                          .heads = static_cast<int>(in[2].dims[1] / head_size),
                          .kv_heads = static_cast<int>(in[3].dims[1] / head_size),
                          .head_size = head_size,
                          .value_size = static_cast<int>(in[4].dims[1] * head_size / in[3].dims[1]),
                          .options = options};
  return in[0].dtype == DType::kF32 ? LaunchPasses<Run<float, 1>>(queue, call, operands)
                                    : LaunchPasses<Run<bf16, 1>>(queue, call, operands);
}

int64_t PortableAttentionGradWorkspace(const Dims& q, int head_size) {
  return q.Count() / head_size * int64_t{sizeof(QueryTotals)};
}

}  // namespace moe::cuda
