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

// A warp owns a row of the table and looks through all ids for it, so the sum needs no atomics.
struct EmbeddingGradOp {
  const void* dy;
  const int32_t* ids;
  Rows tokens;
  int64_t columns;
  float scale;
  float* dtable;

  template <typename R>
  __device__ void Apply(int64_t id) const {
    using F32 = Run<float, R::kLength>;
    float* sums = dtable + id * columns;
    ForLaneRuns<R>(columns, [&](int64_t i) { F32::Store(sums, i, Floats<R::kLength>{}); });
    const auto add = [&](float sum, float d) { return fmaf(scale, d, sum); };
    const int64_t live = tokens.Live();
    for (int64_t first = 0; first < live; first += kWarp) {
      const int64_t own = first + LaneIndex();
      for (uint32_t hits = __ballot_sync(kAllLanes, own < live && ids[own] == id); hits != 0;
           hits &= hits - 1) {
        const int64_t start = (first + __ffs(hits) - 1) * columns;
        ForLaneRuns<R>(columns, [&](int64_t i) {
          F32::Store(sums, i, Map(add, F32::Load(sums, i), R::Load(dy, start + i)));
        });
      }
    }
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
  int64_t parts;
  float* sums;

  template <typename R>
  __device__ void Apply(Place at) const {
    Floats<R::kLength> sum{};
    const int64_t live = rows.Live();
    for (int64_t row = at.row; row < live; row += parts) {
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
                                       PartSumOp<Term>{term, rows, kParts, parts});
  if (error != cudaSuccess) return error;
  return ForEachRun(queue, Tensor{nullptr, DType::kF32, {1, columns}},
                    PartSumOp<PlainTerm>{{parts}, Rows{kParts}, 1, call.outputs[0].as<float>()});
}

}  // namespace

cudaError_t ClampGrad(const Queue& queue, const Call& call, float limit) {
  const Tensor& dx = call.outputs[0];
  return ForEachRun(queue, dx,
                    ClampGradOp{call.inputs[0].data, call.inputs[1].data, dx.data, limit});
}

cudaError_t EmbeddingGrad(const Queue& queue, const Call& call, float scale) {
  const Tensor& dy = call.inputs[0];
  const Tensor& dtable = call.outputs[0];
  const EmbeddingGradOp op{
      dy.data, call.inputs[1].as<int32_t>(), dy.rows(), dy.columns(), scale, dtable.as<float>()};
  return WithRun(dy.dtype, op.columns,
                 [&]<typename R>(R) { return ForEachItem<R>(queue, dtable.rows(), op); });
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
  return WithRun(in[0].dtype, length,
                 [&]<typename R>(R) { return ForEachItem<R>(queue, spans, op); });
}

cudaError_t RmsNormWeightGrad(const Queue& queue, const Call& call, float epsilon) {
  const Tensor& dy = call.inputs[0];
  const Spans in{dy.data, call.inputs[1].data, call.outputs[0].dims[0], epsilon};
  const Rows spans = ItemsOf(dy.rows(), dy.columns() / in.length);
  float* factors = static_cast<float*>(call.workspace) + kParts * in.length;
  const cudaError_t error = WithRun(dy.dtype, in.length, [&]<typename R>(R) {
    return ForEachItem<R>(queue, spans, NormFactorOp{in, factors});
  });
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
