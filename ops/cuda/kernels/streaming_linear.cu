// linear and normed_linear for few rows.

#include "ops/cuda/kernels/linear_operands.cuh"
#include "ops/cuda/kernels/streaming.cuh"

namespace moe::cuda {
namespace streaming {
namespace {

struct Product : LinearOperands {
  __host__ __device__ int items() const { return CeilDiv(outputs, kItemRows); }

  __device__ auto Weights(int item, int index) const {
    const uint4* first = weight + int64_t{item} * kItemRows * vectors + index;
    const int last = outputs - 1 - item * kItemRows;
    return [=, this](int row) { return first + min(row, last) * vectors; };
  }

  // Fetches into L2 what the block reads in its first pass, or with few outputs in all. A thread
  // takes one row in one pass.
  __device__ void Prefetch() const {
    const int pass = threadIdx.x / kItemRows;
    if (pass > 0 && outputs > kFewStreamingOutputs) return;
    const int passes = CeilDiv<int>(vectors, blockDim.x);
    const int item = blockIdx.x + pass / passes * gridDim.x;
    const int begin = pass % passes * blockDim.x;
    if (item >= items() || begin >= vectors) return;
    PrefetchToL2(Weights(item, begin)(threadIdx.x % kItemRows),
                 min(vectors - begin, blockDim.x) * sizeof(uint4));
  }
};

// A product on its live rows, wherever they lie.
struct LinearWork : Product {
  const uint4* held;
  int live;

  __device__ uint4 Token(int /*item*/, int row, int index) const {
    return row < live ? held[row * vectors + index] : uint4{};
  }

  __device__ void Store(int item, float sum) const {
    const int row = LaneIndex() / kItemRows;
    const int output = item * kItemRows + LaneIndex() % kItemRows;
    if (row < live && output < outputs) StoreResult(row, output, sum);
  }
};

template <int kRows>
__global__ void __launch_bounds__(kMaxThreads, kRows == 1 ? 4 : 2) LinearKernel(Product p) {
  const LinearWork work{p, p.x, static_cast<int>(p.rows.Live())};
  p.Prefetch();
  AwaitPreviousKernel();
  Stream<LinearWork, kRows> stream(work);
  stream.Start();
  stream.Finish();
}

struct Norm {
  const bf16* branch;
  const float* weight;
  bf16* sum;
  bf16* normed;
  float branch_scale;
  float epsilon;
};

// Every block takes the norm for itself, and the first stores its results. A thread keeps in shared
// memory the very vectors that it multiplies.
__global__ void __launch_bounds__(kMaxThreads, 4) NormedLinearKernel(Product p, Norm norm) {
  using Activations = Run<bf16, kVector>;
  using Weights = Run<float, kVector>;
  extern __shared__ uint4 held[];
  const LinearWork work{p, held, static_cast<int>(p.rows.Live())};
  const int columns = p.vectors * kVector;
  const int first = threadIdx.x * kVector, stride = blockDim.x * kVector;
  if (blockIdx.x == 0 && threadIdx.x == 0) PrefetchToL2(norm.weight, columns * sizeof(float));
  p.Prefetch();
  AwaitPreviousKernel();
  if (work.live == 0) return;

  // A thread's first run is usually its only one.
  const Floats<kVector> first_weights = Weights::Load(norm.weight, min(first, columns - kVector));
  const auto add = [&](float x, float b) {
    return Activations::Round(fmaf(norm.branch_scale, b, x));
  };
  float squares = 0;
  for (int column = first; column < columns; column += stride) {
    const Floats<kVector> values =
        Map(add, Activations::Load(p.x, column), Activations::Load(norm.branch, column));
    Activations::Store(held, column, values);
    if (blockIdx.x == 0) Activations::Store(norm.sum, column, values);
    squares = Dot(values, values, squares);
  }
  Stream stream(work);
  stream.Start();

  const float factor = rsqrtf(BlockReduce<Sum>(squares) / columns + norm.epsilon);
  const auto weigh = [&](float x, float weight) { return x * factor * weight; };
  for (int column = first; column < columns; column += stride) {
    const Floats<kVector> values =
        Map(weigh, Activations::Load(held, column),
            column == first ? first_weights : Weights::Load(norm.weight, column));
    Activations::Store(held, column, values);
    if (blockIdx.x == 0) Activations::Store(norm.normed, column, values);
  }
  stream.Finish();
}

}  // namespace
}  // namespace streaming

cudaError_t StreamingLinear(const Queue& queue, const Call& call, float scale) {
  const streaming::Product p{
      streaming::Product::Of(call.inputs[0], &call.inputs[1], call.outputs[0], scale)};
  const auto kernel = p.rows.bound <= 1   ? streaming::LinearKernel<1>
                      : p.rows.bound == 2 ? streaming::LinearKernel<2>
                                          : streaming::LinearKernel<kMaxStreamingLinearRows>;
  return Launch(kernel, queue, streaming::ShapeFor(queue, p.items(), p.vectors), p);
}

cudaError_t StreamingNormedLinear(const Queue& queue, const Call& call, float branch_scale,
                                  float epsilon, float scale) {
  const auto& in = call.inputs;
  const streaming::Product p{streaming::Product::Of(in[0], &in[3], call.outputs[2], scale)};
  const streaming::Norm norm{.branch = in[1].as<bf16>(),
                             .weight = in[2].as<float>(),
                             .sum = call.outputs[0].as<bf16>(),
                             .normed = call.outputs[1].as<bf16>(),
                             .branch_scale = branch_scale,
                             .epsilon = epsilon};
  return Launch(streaming::NormedLinearKernel, queue,
                streaming::ShapeFor(queue, p.items(), p.vectors, in[0].bytes()), p, norm);
}

}  // namespace moe::cuda
