// Ops in which each run of a row is worked out on its own. Each is a functor over one run.

#include <numeric>

#include "ops/cuda/kernels/decoder_gradient_launchers.h"
#include "ops/cuda/kernels/paged.cuh"
#include "ops/cuda/kernels/rowwise.cuh"

namespace moe::cuda {
namespace {

struct AddOp {
  const void* a;
  const void* b;
  void* sum;
  float scale;

  template <typename R>
  __device__ void Apply(Place at) const {
    const auto add = [&](float left, float right) { return fmaf(scale, right, left); };
    R::Store(sum, at.index(), Map(add, R::Load(a, at.index()), R::Load(b, at.index())));
  }
};

struct CacheWriteOp {
  const void* k;
  const void* v;
  void* cache;
  PagedLayout layout;

  template <typename R>
  __device__ void Apply(Place at) const {
    const int64_t key = layout.KeyAt(layout.table_starts[at.row], layout.positions[at.row],
                                     at.column / layout.head_size) +
                        at.column % layout.head_size;
    R::Store(cache, key, R::Load(k, at.index()));
    R::Store(cache, key + layout.ValueStride(), R::Load(v, at.index()));
  }
};

struct ClampOp {
  const void* x;
  void* y;
  float limit;

  template <typename R>
  __device__ void Apply(Place at) const {
    R::Store(y, at.index(),
             Map([&](float value) { return ClampTo(value, limit); }, R::Load(x, at.index())));
  }
};

struct LookUpOp {
  const int32_t* ids;
  const void* table;
  int64_t table_rows;
  void* y;
  float scale;

  template <typename R>
  __device__ void Apply(Place at) const {
    const int32_t id = ids[at.row];
    Floats<R::kLength> values{};
    if (id >= 0 && id < table_rows) values = R::Load(table, at.In(id));
    R::Store(y, at.index(), Map([&](float value) { return scale * value; }, values));
  }
};

struct CombineOp {
  const void* rows;
  const float* weights;  // Null for a plain sum.
  const int32_t* places;
  int top_k;
  void* y;

  template <typename R>
  __device__ void Apply(Place at) const {
    // All loads of a batch are in flight before the first is used.
    constexpr int kBatch = 8;
    using Bits = Packed<typename R::T, R::kLength>;
    Floats<R::kLength> sum{};
    for (int first = 0; first < top_k; first += kBatch) {
      int32_t place[kBatch];
      float weight[kBatch];
      Bits values[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int64_t slot = at.row * top_k + first + i;
        place[i] = first + i < top_k ? places[slot] : -1;
        weight[i] = first + i < top_k && weights != nullptr ? weights[slot] : 1;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (place[i] >= 0) values[i] = static_cast<const Bits*>(rows)[at.In(place[i]) / R::kLength];
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (place[i] < 0) continue;
        sum = Map([&](float total, float value) { return fmaf(weight[i], value, total); }, sum,
                  R::Load(&values[i], 0));
      }
    }
    R::Store(y, at.index(), sum);
  }
};

// Goes by token, so that x is read once.
struct DispatchOp {
  const void* x;
  const int32_t* places;
  int top_k;
  void* rows;

  template <typename R>
  __device__ void Apply(Place at) const {
    const auto values = R::Load(x, at.index());
    for (int slot = 0; slot < top_k; ++slot) {
      const int32_t place = places[at.row * top_k + slot];
      if (place >= 0) R::Store(rows, at.In(place), values);
    }
  }
};

// A run lies within one half of what turns, or outside it.
struct RopeOp {
  const void* x;
  const int32_t* positions;
  const float* frequencies;
  RopeShape shape;
  void* y;
  float scale;
  int direction;  // 1, or -1 to turn back.

  template <typename R>
  __device__ void Apply(Place at) const {
    const auto own = R::Load(x, at.index());
    const int64_t first = shape.PlaceOf(at.column);
    if (first < 0) return R::Store(y, at.index(), own);
    const bool holds_pairs = shape.interleaved && R::kLength > 1;
    auto run = holds_pairs ? own : R::Load(x, at.index() + shape.ToPartner(first));
#pragma unroll
    for (int i = 0; i < R::kLength; ++i) {
      const float partner = holds_pairs ? own.at[(i ^ 1) % R::kLength] : run.at[i];
      float sine;
      float cosine;
      sincosf(direction * positions[at.row] * frequencies[shape.PairOf(first + i)], &sine, &cosine);
      run.at[i] = scale * (own.at[i] * cosine +
                           (shape.ToPartner(first + i) > 0 ? -partner : partner) * sine);
    }
    R::Store(y, at.index(), run);
  }
};

struct SigmoidGateOp {
  const void* x;
  const float* gate;
  void* y;

  template <typename R>
  __device__ void Apply(Place at) const {
    const float weight = Sigmoid(gate[at.row]);
    R::Store(y, at.index(),
             Map([&](float value) { return weight * value; }, R::Load(x, at.index())));
  }
};

struct SliceOp {
  const void* x;
  int64_t x_columns;
  int64_t begin;
  void* y;

  template <typename R>
  __device__ void Apply(Place at) const {
    R::Store(y, at.index(), R::Load(x, at.row * x_columns + begin + at.column));
  }
};

struct SumBlocksOp {
  const void* x;
  int64_t block_rows;
  int64_t x_rows;
  void* y;
  const float* bias;  // Null, or `runs` rows, which those of y take in turn from `first_run` on.
  int64_t runs;
  int first_run;

  template <typename R>
  __device__ void Apply(Place at) const {
    Floats<R::kLength> sum{};
    for (int64_t row = at.row; row < x_rows; row += block_rows)
      sum = Map(Sum(), sum, R::Load(x, at.In(row)));
    if (bias != nullptr) {
      sum = Map(Sum(), sum, Run<float, R::kLength>::Load(bias, at.In((first_run + at.row) % runs)));
    }
    R::Store(y, at.index(), sum);
  }
};

struct SwigluOp {
  const void* x;
  void* y;
  Glu glu;

  template <typename R>
  __device__ void Apply(Place at) const {
    auto gates = R::Load(x, at.In(2 * at.row)), ups = R::Load(x, at.In(2 * at.row + 1));
    if (!glu.plain()) {
      gates = Map([&](float gate) { return glu.Gate(gate); }, gates);
      ups = Map([&](float up) { return glu.Up(up); }, ups);
    }
    const auto swiglu = [](float gate, float up) { return gate * Sigmoid(gate) * up; };
    R::Store(y, at.index(), Map(swiglu, gates, ups));
  }
};

struct RepeatRowOp {
  const float* row;
  void* y;

  template <typename R>
  __device__ void Apply(Place at) const {
    R::Store(y, at.index(), Run<float, R::kLength>::Load(row, at.column));
  }
};

cudaError_t LookUp(const Queue& queue, const Tensor& ids, const Tensor& table, const Tensor& y,
                   float scale) {
  return ForEachRun(queue, y,
                    LookUpOp{ids.as<int32_t>(), table.data, table.dims[0], y.data, scale});
}

cudaError_t Rotate(const Queue& queue, const Call& call, const RopeShape& shape, float scale,
                   int direction) {
  const auto& in = call.inputs;
  const Tensor& y = call.outputs[0];
  return ForEachRun(
      queue, y,
      RopeOp{in[0].data, in[1].as<int32_t>(), in[2].as<float>(), shape, y.data, scale, direction},
      std::gcd(std::gcd(shape.head_size, shape.begin), shape.pairs));
}

}  // namespace

cudaError_t Add(const Queue& queue, const Call& call, float scale) {
  const Tensor& sum = call.outputs[0];
  return ForEachRun(queue, sum, AddOp{call.inputs[0].data, call.inputs[1].data, sum.data, scale});
}

cudaError_t CacheWrite(const Queue& queue, const Call& call) {
  const auto& in = call.inputs;
  const CacheWriteOp op{in[0].data, in[1].data, in[5].data, LayoutOf(call, 2)};
  return ForEachRun(queue, in[0], op, op.layout.head_size);
}

cudaError_t Clamp(const Queue& queue, const Call& call, float limit) {
  const Tensor& y = call.outputs[0];
  return ForEachRun(queue, y, ClampOp{call.inputs[0].data, y.data, limit});
}

cudaError_t Embedding(const Queue& queue, const Call& call, float scale) {
  return LookUp(queue, call.inputs[0], call.inputs[1], call.outputs[0], scale);
}

cudaError_t TakeRows(const Queue& queue, const Call& call) {
  return LookUp(queue, call.inputs[1], call.inputs[0], call.outputs[0], 1);
}

cudaError_t EpCombine(const Queue& queue, const Call& call) {
  const auto& in = call.inputs;
  const Tensor& y = call.outputs[0];
  const int top_k = in[2].dims[1];
  return ForEachRun(queue, y,
                    CombineOp{in[0].data, in[1].as<float>(), in[2].as<int32_t>(), top_k, y.data});
}

cudaError_t EpDispatch(const Queue& queue, const Call& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& places = call.inputs[3];
  const int top_k = places.dims[1];
  return ForEachRun(queue, x,
                    DispatchOp{x.data, places.as<int32_t>(), top_k, call.outputs[0].data});
}

cudaError_t Rope(const Queue& queue, const Call& call, const RopeShape& shape, float scale) {
  return Rotate(queue, call, shape, scale, 1);
}

cudaError_t RopeGrad(const Queue& queue, const Call& call, const RopeShape& shape, float scale) {
  return Rotate(queue, call, shape, scale, -1);
}

cudaError_t ScatterRows(const Queue& queue, const Call& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& slots = call.inputs[1];
  const int top_k = slots.dims[1];
  return ForEachRun(queue, x, DispatchOp{x.data, slots.as<int32_t>(), top_k, call.outputs[0].data});
}

cudaError_t SumRows(const Queue& queue, const Call& call) {
  const Tensor& slots = call.inputs[1];
  const Tensor& y = call.outputs[0];
  const int top_k = slots.dims[1];
  return ForEachRun(queue, y,
                    CombineOp{call.inputs[0].data, nullptr, slots.as<int32_t>(), top_k, y.data});
}

cudaError_t SumBlocks(const Queue& queue, const Call& call, int first_run) {
  const Tensor& x = call.inputs[0];
  const Tensor& bias = call.inputs[1];
  const Tensor& y = call.outputs[0];
  const int64_t runs = bias.present() ? bias.dims[0] / y.dims[1] : 0;
  return ForEachRun(
      queue, y,
      SumBlocksOp{x.data, y.dims[0], x.dims[0], y.data, bias.as<float>(), runs, first_run});
}

cudaError_t SigmoidGate(const Queue& queue, const Call& call) {
  const Tensor& y = call.outputs[0];
  return ForEachRun(queue, y,
                    SigmoidGateOp{call.inputs[0].data, call.inputs[1].as<float>(), y.data});
}

cudaError_t Slice(const Queue& queue, const Call& call, int64_t begin) {
  const Tensor& x = call.inputs[0];
  const Tensor& y = call.outputs[0];
  return ForEachRun(queue, y, SliceOp{x.data, x.columns(), begin, y.data},
                    std::gcd(begin, x.columns()));
}

cudaError_t Swiglu(const Queue& queue, const Call& call, const Glu& glu) {
  const Tensor& y = call.outputs[0];
  return ForEachRun(queue, y, SwigluOp{call.inputs[0].data, y.data, glu});
}

cudaError_t RepeatRow(const Queue& queue, const Tensor& row, const Tensor& target) {
  return ForEachRun(queue, target, RepeatRowOp{row.as<float>(), target.data});
}

}  // namespace moe::cuda
