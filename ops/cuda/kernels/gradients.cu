// The ops that differentiation makes, other than products.

#include "ops/cuda/kernels/gradient_launchers.h"
#include "ops/cuda/kernels/warpwise.cuh"

namespace moe::cuda {
namespace {

// A run of SwiGLU's units: the same columns of a row's gate half and up half.
template <typename R>
struct GatedRun {
  using Values = Floats<R::kLength>;

  __device__ GatedRun(const Glu& glu, const void* x, Place at)
      : glu(glu),
        at(at),
        gate(R::Load(x, at.In(2 * at.row))),
        up(R::Load(x, at.In(2 * at.row + 1))) {}

  __device__ Values Activation() const {
    return Map([&](float g, float u) { return Silu(glu.Gate(g)) * glu.Up(u); }, gate, up);
  }

  __device__ void StoreGradient(void* dx, const Values& dy) const {
    const auto of_gate = [&](float d, float g, float u) {
      const float sigmoid = Sigmoid(glu.Gate(g));
      return d * glu.Up(u) * sigmoid * fmaf(glu.Gate(g), 1 - sigmoid, 1) * glu.GateDerivative(g);
    };
    const auto of_up = [&](float d, float g, float u) {
      return d * Silu(glu.Gate(g)) * glu.UpDerivative(u);
    };
    R::Store(dx, at.In(2 * at.row), Map(of_gate, dy, gate, up));
    R::Store(dx, at.In(2 * at.row + 1), Map(of_up, dy, gate, up));
  }

  static __device__ float Silu(float x) { return x * Sigmoid(x); }

  Glu glu;
  Place at;
  Values gate;
  Values up;
};

struct SwigluGradOp {
  const void* dy;
  const void* x;
  void* dx;
  Glu glu;

  template <typename R>
  __device__ void Apply(Place at) const {
    GatedRun<R>(glu, x, at).StoreGradient(dx, R::Load(dy, at.index()));
  }
};

// Goes by slot, which gives the row and its mixing weight with no search.
struct RoutedSwigluGradOp {
  const void* g;
  const void* x;
  const float* weights;
  const int32_t* places;
  int64_t width;
  void* dx;
  void* weighted;
  float* row_scalars;
  Glu glu;

  template <typename R>
  __device__ void Apply(int64_t slot) const {
    const int32_t row = places[slot];
    if (row < 0) return;
    const auto weigh = [weight = weights[slot]](float value) { return weight * value; };
    float dweight = 0;
    ForLaneRuns<R>(width, [&](int64_t column) {
      const Place at{row, column, width};
      const GatedRun<R> units(glu, x, at);
      const auto activation = units.Activation();
      const auto gradient = R::Load(g, at.index());
      dweight = Dot(gradient, activation, dweight);
      R::Store(weighted, at.index(), Map(weigh, activation));
      units.StoreGradient(dx, Map(weigh, gradient));
    });
    dweight = WarpReduce<Sum>(dweight);
    if (LaneIndex() == 0) row_scalars[row] = dweight;
  }
};

struct SigmoidGateGradOp {
  const void* dy;
  const void* x;
  const float* gate;
  int64_t columns;
  void* dx;
  float* dgate;

  template <typename R>
  __device__ void Apply(int64_t row) const {
    const float weight = Sigmoid(gate[row]);
    float sum = 0;
    ForLaneRuns<R>(columns, [&](int64_t column) {
      const int64_t index = row * columns + column;
      const auto gradient = R::Load(dy, index);
      sum = Dot(gradient, R::Load(x, index), sum);
      R::Store(dx, index, Map([&](float value) { return weight * value; }, gradient));
    });
    sum = WarpReduce<Sum>(sum);
    if (LaneIndex() == 0) dgate[row] = weight * Sigmoid(-gate[row]) * sum;
  }
};

__global__ void SlotScalarsKernel(const float* row_scalars, const int32_t* places, Rows slots,
                                  float* of_slots) {
  AwaitPreviousKernel();
  const int64_t slot = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (slot < slots.Live()) of_slots[slot] = places[slot] < 0 ? 0 : row_scalars[places[slot]];
}

// Lane k holds the token's k-th slot, and the lanes past the last hold zeros.
struct RouteGradOp {
  const float* dweights;
  const float* logits;
  const int32_t* ids;
  int experts;
  RouteOptions options;
  float* dlogits;

  template <typename R>
  __device__ void Apply(int64_t token) const {
    const int lane = LaneIndex();
    const float* row = logits + token * experts;
    float largest = -INFINITY;
    float total = 0;
    if (!options.sigmoid) {
      for (int e = lane; e < experts; e += kWarp) largest = fmaxf(largest, row[e]);
      largest = WarpReduce<Largest>(largest);
      for (int e = lane; e < experts; e += kWarp) total += expf(row[e] - largest);
      total = WarpReduce<Sum>(total);
    }
    const auto score = [&](int expert) {
      return options.sigmoid ? Sigmoid(row[expert]) : expf(row[expert] - largest) / total;
    };

    const bool chosen = lane < options.top_k;
    const int64_t slot = token * options.top_k + lane;
    const int id = chosen ? min(max(ids[slot], 0), experts - 1) : 0;
    const float dweight = chosen ? dweights[slot] : 0;
    float share = chosen ? score(id) : 0;
    float lead = dweight;
    if (options.renormalise) {
      share /= WarpReduce<Sum>(share) + kRenormaliseEpsilon;
      lead = 0;
      for (int k = 0; k < options.top_k; ++k) {
        lead += OfLane(share, k) * (dweight - OfLane(dweight, k));
      }
    }
    float gradient = options.scale * share * lead;
    const bool coupled = !options.sigmoid && !options.renormalise;
    const float taken = coupled ? WarpReduce<Sum>(gradient) : 0;
    if (options.sigmoid) gradient *= Sigmoid(-row[id]);

    for (int first = 0; first < experts; first += kWarp) {
      const int expert = first + lane;
      float sum = 0;
      for (int k = 0; k < options.top_k; ++k) {
        const float of_slot = OfLane(gradient, k);
        if (OfLane(id, k) == expert) sum += of_slot;
      }
      if (expert < experts) {
        dlogits[token * experts + expert] = coupled ? sum - score(expert) * taken : sum;
      }
    }
  }

  template <typename T>
  static __device__ T OfLane(T value, int lane) {
    return __shfl_sync(kAllLanes, value, lane);
  }
};

}  // namespace

cudaError_t EpDispatchGrad(const Queue& queue, const Call& call) {
  Call unweighted = call;
  unweighted.inputs[1] = {};
  if (const cudaError_t error = EpCombine(queue, unweighted); error != cudaSuccess) return error;
  const Tensor& dweights = call.outputs[1];
  const Rows slots = ItemsOf(dweights.rows(), dweights.dims[1]);
  return Launch(
      SlotScalarsKernel, queue, {dim3(CeilDiv(slots.bound, kRowwiseThreads)), kRowwiseThreads},
      call.inputs[1].as<float>(), call.inputs[2].as<int32_t>(), slots, dweights.as<float>());
}

cudaError_t RouteGrad(const Queue& queue, const Call& call, const RouteOptions& options) {
  const auto& in = call.inputs;
  const int experts = in[1].dims[1];
  return ForEachItem<Run<float, 1>>(
      queue, in[1].rows(),
      RouteGradOp{in[0].as<float>(), in[1].as<float>(), in[2].as<int32_t>(), experts, options,
                  call.outputs[0].as<float>()});
}

cudaError_t RoutedSwigluGrad(const Queue& queue, const Call& call, const Glu& glu) {
  const auto& in = call.inputs;
  const auto& out = call.outputs;
  const RoutedSwigluGradOp op{in[0].data,          in[1].data,         in[2].as<float>(),
                              in[5].as<int32_t>(), in[0].dims[1],      out[0].data,
                              out[1].data,         out[2].as<float>(), glu};
  return ForEachSpan(queue, ItemsOf(in[5].rows(), in[5].dims[1]), in[0].dtype, op.width, op);
}

cudaError_t SigmoidGateGrad(const Queue& queue, const Call& call) {
  const auto& in = call.inputs;
  const SigmoidGateGradOp op{in[0].data,    in[1].data,           in[2].as<float>(),
                             in[0].dims[1], call.outputs[0].data, call.outputs[1].as<float>()};
  return ForEachRow(queue, in[0], op);
}

cudaError_t SwigluGrad(const Queue& queue, const Call& call, const Glu& glu) {
  const Tensor& dy = call.inputs[0];
  return ForEachRun(queue, dy,
                    SwigluGradOp{dy.data, call.inputs[1].data, call.outputs[0].data, glu});
}

}  // namespace moe::cuda
