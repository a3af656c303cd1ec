// The gradients of the ops that take each row by itself.

#include "ops/cuda/kernels/decoder_gradient_launchers.h"
#include "ops/cuda/kernels/warpwise.cuh"

namespace moe::cuda {
namespace {

struct ClampGradOp {
  const void* dy;
  const void* x;
  void* dx;
  float limit;

  template <typename R>
  __device__ void Apply(Place at) const {
    const auto pass = [&](float d, float value) { return fabsf(value) <= limit ? d : 0.0F; };
    R::Store(dx, at.index(), Map(pass, R::Load(dy, at.index()), R::Load(x, at.index())));
  }
};

struct SliceGradOp {
  const void* dy;
  int64_t begin;
  int64_t width;
  void* dx;

  template <typename R>
  __device__ void Apply(Place at) const {
    const int64_t column = at.column - begin;
    Floats<R::kLength> values{};
    if (column >= 0 && column < width) values = R::Load(dy, at.row * width + column);
    R::Store(dx, at.index(), values);
  }
};

// The operands of a norm's gradients, in spans as long as the weight.
struct Spans {
  const void* dy;
  const void* x;
  int64_t length;
  float epsilon;

  // Takes the whole warp.
  template <typename R>
  __device__ float InverseRms(int64_t span) const {
    float squares = 0;
    ForLaneRuns<R>(length, [&](int64_t i) {
      const auto values = R::Load(x, span * length + i);
      squares = Dot(values, values, squares);
    });
    return rsqrtf(WarpReduce<Sum>(squares) / length + epsilon);
  }
};

struct NormInputGradOp {
  Spans in;
  const float* weight;
  void* dx;

  template <typename R>
  __device__ void Apply(int64_t span) const {
    const int64_t start = span * in.length;
    const auto weighted = [&](int64_t i) {
      return Map([](float d, float w) { return d * w; }, R::Load(in.dy, start + i),
                 Run<float, R::kLength>::Load(weight, i));
    };
    const float factor = in.InverseRms<R>(span);
    float along = 0;
    ForLaneRuns<R>(in.length,
                   [&](int64_t i) { along = Dot(weighted(i), R::Load(in.x, start + i), along); });
    along = WarpReduce<Sum>(along) * factor * factor / in.length;
    const auto project = [&](float g, float x) { return factor * fmaf(-x, along, g); };
    ForLaneRuns<R>(in.length, [&](int64_t i) {
      R::Store(dx, start + i, Map(project, weighted(i), R::Load(in.x, start + i)));
    });
  }
};

struct NormFactorOp {
  Spans in;
  float* factors;

  template <typename R>
  __device__ void Apply(int64_t span) const {
    const float factor = in.InverseRms<R>(span);
    if (LaneIndex() == 0) factors[span] = factor;
  }
};

// Sums over the rows take two launches. In the first, part p adds the rows p, p + kParts and so on,
// an order that does not depend on the bucket; the second adds the parts.
constexpr int64_t kParts = 256;

// The terms of such a sum: term.At<Run>(place).
struct PlainTerm {
  const void* x;

  template <typename R>
  __device__ Floats<R::kLength> At(Place at) const {
    return R::Load(x, at.index());
  }
};

struct NormWeightTerm {
  Spans in;
  const float* factors;

  template <typename R>
  __device__ Floats<R::kLength> At(Place at) const {
    const float factor = factors[at.row];
    return Map([&](float d, float x) { return d * x * factor; }, R::Load(in.dy, at.index()),
               R::Load(in.x, at.index()));
  }
};

template <typename Term>
struct PartSumOp {
  Term term;
  Rows rows;
  float* sums;

  template <typename R>
  __device__ void Apply(Place at) const {
    Floats<R::kLength> sum{};
    const int64_t live = rows.Live();
    for (int64_t row = at.row; row < live; row += kParts) {
      sum = Map(Sum(), sum, term.template At<R>(Place{row, at.column, at.columns}));
    }
    Run<float, R::kLength>::Store(sums, at.index(), sum);
  }
};

// Sums `rows` of terms, read as `dtype`, into the call's result. The parts begin the workspace.
template <typename Term>
cudaError_t SumOverRows(const Queue& queue, const Call& call, DType dtype, const Rows& rows,
                        const Term& term) {
  const int64_t columns = call.outputs[0].dims[0];
  auto* parts = static_cast<float*>(call.workspace);
  const cudaError_t error = ForEachRun(queue, Tensor{nullptr, dtype, {kParts, columns}},
                                       PartSumOp<Term>{term, rows, parts});
  if (error != cudaSuccess) return error;
  return SumParts(queue, parts, kParts, call.outputs[0]);
}

// A block takes so few columns, one sector of each part, that the parts are spread over many
// threads.
constexpr int kSumColumns = 8;
constexpr int kSumThreads = 1024;

__global__ void __launch_bounds__(kSumThreads)
    SumPartsKernel(const float* parts, int64_t count, int64_t columns, float* sums) {
  __shared__ float of_warp[kSumThreads / kWarp][kSumColumns];
  AwaitPreviousKernel();
  const int64_t column = int64_t{blockIdx.x} * kSumColumns + threadIdx.x % kSumColumns;
  float sum = 0;
  if (column < columns) {
#pragma unroll 8
    for (int64_t part = threadIdx.x / kSumColumns; part < count;
         part += kSumThreads / kSumColumns) {
      sum += parts[part * columns + column];
    }
  }
  for (int step = kSumColumns; step < kWarp; step *= 2)
    sum += __shfl_xor_sync(kAllLanes, sum, step);
  if (LaneIndex() < kSumColumns) of_warp[WarpIndex()][LaneIndex()] = sum;
  __syncthreads();
  if (threadIdx.x >= kSumColumns || column >= columns) return;
  sum = 0;
  for (const auto& warp : of_warp) sum += warp[threadIdx.x];
  sums[column] = sum;
}

}  // namespace

int64_t PartsOfRows(const Chip& chip, int64_t rows, int threads) {
  // A kernel that can be launched with this many threads has the registers for as many at once.
  constexpr int kResidentThreads = 1024;
  return std::min<int64_t>(rows, chip.multiprocessors * int64_t{kResidentThreads / threads});
}

cudaError_t SumParts(const Queue& queue, const float* parts, int64_t count, const Tensor& sum) {
  return Launch(SumPartsKernel, queue, {dim3(CeilDiv(sum.dims[0], kSumColumns)), kSumThreads},
                parts, count, sum.dims[0], sum.as<float>());
}

cudaError_t ClampGrad(const Queue& queue, const Call& call, float limit) {
  const Tensor& dx = call.outputs[0];
  return ForEachRun(queue, dx,
                    ClampGradOp{call.inputs[0].data, call.inputs[1].data, dx.data, limit});
}

cudaError_t LinearBiasGrad(const Queue& queue, const Call& call) {
  const Tensor& dy = call.inputs[0];
  return SumOverRows(queue, call, dy.dtype, dy.rows(), PlainTerm{dy.data});
}

int64_t LinearBiasGradWorkspace(const Dims& dy) { return kParts * dy[1] * SizeOf(DType::kF32); }

cudaError_t RmsNormInputGrad(const Queue& queue, const Call& call, float epsilon) {
  const auto& in = call.inputs;
  const int64_t length = in[2].dims[0];
  const NormInputGradOp op{
      {in[0].data, in[1].data, length, epsilon}, in[2].as<float>(), call.outputs[0].data};
  const Rows spans = ItemsOf(in[0].rows(), in[0].columns() / length);
  return ForEachSpan(queue, spans, in[0].dtype, length, op);
}

cudaError_t RmsNormWeightGrad(const Queue& queue, const Call& call, float epsilon) {
  const Tensor& dy = call.inputs[0];
  const Spans in{dy.data, call.inputs[1].data, call.outputs[0].dims[0], epsilon};
  const Rows spans = ItemsOf(dy.rows(), dy.columns() / in.length);
  float* factors = static_cast<float*>(call.workspace) + kParts * in.length;
  const cudaError_t error =
      ForEachSpan(queue, spans, dy.dtype, in.length, NormFactorOp{in, factors});
  if (error != cudaSuccess) return error;
  return SumOverRows(queue, call, dy.dtype, spans, NormWeightTerm{in, factors});
}

int64_t RmsNormWeightGradWorkspace(const Dims& dy, int64_t length) {
  return (kParts * length + dy.Count() / length) * SizeOf(DType::kF32);
}

cudaError_t SliceGrad(const Queue& queue, const Call& call, int64_t begin) {
  const Tensor& dy = call.inputs[0];
  const Tensor& dx = call.outputs[0];
  return ForEachRun(queue, dx, SliceGradOp{dy.data, begin, dy.columns(), dx.data},
                    std::gcd(begin, dy.columns()));
}

}  // namespace moe::cuda
