// The language-model loss and its gradient.

#include "ops/cuda/kernels/decoder_gradient_launchers.h"
#include "ops/cuda/kernels/warpwise.cuh"

namespace moe::cuda {
namespace {

constexpr int kMeanThreads = 1024;

struct Predictions {
  const float* logits;
  int64_t vocabulary;
  const int32_t* targets;
  const int32_t* count;

  __device__ bool Counts(int64_t row) const {
    return targets[row] >= 0 && targets[row] < vocabulary;
  }
  __device__ float Divisor() const { return max(*count, 1); }
};

// `first` is the index of the operands (logits, targets, count).
Predictions PredictionsOf(const Call& call, int first) {
  const Tensor* in = &call.inputs[first];
  return {in[0].as<float>(), in[0].columns(), in[1].as<int32_t>(), in[2].as<int32_t>()};
}

struct LogSumOp {
  Predictions in;
  float* log_sums;

  template <typename R>
  __device__ void Apply(int64_t row) const {
    const float log_sum = in.Counts(row) ? LogSumExp<R>(in.logits + row * in.vocabulary) : 0;
    if (LaneIndex() == 0) log_sums[row] = log_sum;
  }

  template <typename R>
  __device__ float LogSumExp(const float* logits) const {
    float largest = -INFINITY;
    ForLaneRuns<R>(in.vocabulary, [&](int64_t i) {
      const auto run = R::Load(logits, i);
      for (const float logit : run.at) largest = fmaxf(largest, logit);
    });
    largest = WarpReduce<Largest>(largest);
    float total = 0;
    ForLaneRuns<R>(in.vocabulary, [&](int64_t i) {
      const auto run = R::Load(logits, i);
      for (const float logit : run.at) total += expf(logit - largest);
    });
    return largest + logf(WarpReduce<Sum>(total));
  }
};

// One block, so that the order of the sum is fixed.
__global__ void __launch_bounds__(kMeanThreads)
    MeanLossKernel(Predictions in, const float* log_sums, Rows rows, float* loss) {
  AwaitPreviousKernel();
  const int64_t live = rows.Live();
  float sum = 0;
  for (int64_t row = threadIdx.x; row < live; row += kMeanThreads) {
    if (in.Counts(row)) sum += log_sums[row] - in.logits[row * in.vocabulary + in.targets[row]];
  }
  sum = BlockReduce<Sum>(sum);
  if (threadIdx.x == 0) *loss = sum / in.Divisor();
}

struct LogitsGradOp {
  Predictions in;
  const float* dloss;
  const float* log_sums;
  void* dlogits;

  template <typename R>
  __device__ void Apply(Place at) const {
    Floats<R::kLength> values{};
    if (in.Counts(at.row)) {
      const float scale = *dloss / in.Divisor();
      const int64_t target = in.targets[at.row] - at.column;
      values = R::Load(in.logits, at.index());
#pragma unroll
      for (int i = 0; i < R::kLength; ++i) {
        values.at[i] = scale * (expf(values.at[i] - log_sums[at.row]) - (i == target ? 1 : 0));
      }
    }
    R::Store(dlogits, at.index(), values);
  }
};

}  // namespace

cudaError_t CrossEntropy(const Queue& queue, const Call& call) {
  const LogSumOp op{PredictionsOf(call, 0), call.outputs[1].as<float>()};
  const Rows rows = call.inputs[0].rows();
  const cudaError_t error = ForEachRow(queue, call.inputs[0], op);
  if (error != cudaSuccess) return error;
  return Launch(MeanLossKernel, queue, {dim3(1), kMeanThreads}, op.in, op.log_sums, rows,
                call.outputs[0].as<float>());
}

cudaError_t CrossEntropyGrad(const Queue& queue, const Call& call) {
  const Tensor& dlogits = call.outputs[0];
  return ForEachRun(queue, dlogits,
                    LogitsGradOp{PredictionsOf(call, 2), call.inputs[0].as<float>(),
                                 call.inputs[1].as<float>(), dlogits.data});
}

}  // namespace moe::cuda
