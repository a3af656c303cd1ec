// attention_inputs in one pass. A block takes a token; a thread holds a run from the first half of
// a head and the run of the second half that turns with it.

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/paged.cuh"
#include "ops/cuda/kernels/reduce.cuh"

namespace moe::cuda {
namespace {

constexpr int kColumnsAThread = 2 * kVector;
constexpr int kMaxThreads = kMaxAttentionInputColumns / kColumnsAThread;
using F32Run = Run<float, kVector>;

struct HeadNorm {
  const float* weight;  // Null for none.
  bool whole;           // Over all heads of the projection.
};

struct Arguments {
  const void* qkv;
  const float* frequencies;
  void* cache;
  void* q;
  HeadNorm q_norm;
  HeadNorm k_norm;
  PagedLayout layout;
  Rows rows;
  int q_heads;
  AttentionInputOptions options;
};

template <typename R>
__global__ void __launch_bounds__(kMaxThreads) AttentionInputsKernel(Arguments a) {
  __shared__ __align__(16) float cosines[kMaxHeadSize / 2];
  __shared__ __align__(16) float sines[kMaxHeadSize / 2];
  __shared__ float squares[kMaxThreads];  // Of each head.
  const PagedLayout& layout = a.layout;
  const int64_t row = blockIdx.x;
  const bool live = row < a.rows.Live();
  const int size = layout.head_size;
  const int half = size / 2;
  const int threads_a_head = size / kColumnsAThread;
  const int heads = a.q_heads + 2 * layout.heads;
  const int head = threadIdx.x / threads_a_head;
  const int column = threadIdx.x % threads_a_head * kVector;
  const bool is_q = head < a.q_heads;
  const bool is_v = head >= a.q_heads + layout.heads;

  const int position = live ? layout.positions[row] : 0;
  void* target = a.q;
  int64_t target_index = (row * a.q_heads + head) * size + column;
  if (live && !is_q) {
    target = a.cache;
    target_index =
        layout.KeyAt(layout.table_starts[row], position, (head - a.q_heads) % layout.heads) +
        (is_v ? layout.ValueStride() : 0) + column;
  }
  AwaitPreviousKernel();
  if (!live) return;

  Floats<kVector> low{};
  Floats<kVector> high{};
  if (head < heads) {
    const int64_t index = (row * heads + head) * size + column;
    low = R::Load(a.qkv, index);
    high = R::Load(a.qkv, index + half);
  }
  for (int i = threadIdx.x; i < half; i += blockDim.x)
    sincosf(position * a.frequencies[i], &sines[i], &cosines[i]);
  float sum = WarpReduce<Sum>(Dot(high, high, Dot(low, low)), threads_a_head);
  if (column == 0) squares[head] = sum;
  __syncthreads();
  if (head >= heads) return;

  if (const HeadNorm norm = is_q ? a.q_norm : a.k_norm; !is_v && norm.weight != nullptr) {
    const int first = !norm.whole ? head : is_q ? 0 : a.q_heads;
    const int count = !norm.whole ? 1 : is_q ? a.q_heads : layout.heads;
    sum = 0;
    for (int i = 0; i < count; ++i) sum += squares[first + i];
    const float factor = rsqrtf(sum / (count * size) + a.options.epsilon);
    const auto weigh = [&](float x, float weight) { return x * factor * weight; };
    const int index = (head - first) * size + column;
    low = Map(weigh, low, F32Run::Load(norm.weight, index));
    high = Map(weigh, high, F32Run::Load(norm.weight, index + half));
  }
  if (a.options.limit > 0) {
    const auto clamp = [&](float x) { return ClampTo(x, a.options.limit); };
    low = Map(clamp, low);
    high = Map(clamp, high);
  }
  if (!is_v) {
    const Floats<kVector> cosine = F32Run::Load(cosines, column);
    const Floats<kVector> sine = F32Run::Load(sines, column);
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const float x = low.at[i] * a.options.rope_scale;
      const float y = high.at[i] * a.options.rope_scale;
      low.at[i] = x * cosine.at[i] - y * sine.at[i];
      high.at[i] = y * cosine.at[i] + x * sine.at[i];
    }
  }
  R::Store(target, target_index, low);
  R::Store(target, target_index + half, high);
}

}  // namespace

cudaError_t AttentionInputs(const Queue& queue, const Call& call,
                            const AttentionInputOptions& options) {
  const auto& in = call.inputs;
  const Tensor& q = call.outputs[0];
  const PagedLayout layout = LayoutOf(call, 1);
  const auto norm = [&](const Tensor& weight) {
    return HeadNorm{weight.as<float>(), weight.dims[0] > layout.head_size};
  };
  const Arguments arguments{.qkv = in[0].data,
                            .frequencies = in[5].as<float>(),
                            .cache = in[4].data,
                            .q = q.data,
                            .q_norm = norm(in[6]),
                            .k_norm = norm(in[7]),
                            .layout = layout,
                            .rows = q.rows(),
                            .q_heads = static_cast<int>(q.dims[1] / layout.head_size),
                            .options = options};
  const int threads = RoundUp(in[0].dims[1] / kColumnsAThread, kWarp);
  return Launch(q.dtype == DType::kF32 ? AttentionInputsKernel<F32Run>
                                       : AttentionInputsKernel<Run<bf16, kVector>>,
                queue, {dim3(q.dims[0]), threads}, arguments);
}

}  // namespace moe::cuda
