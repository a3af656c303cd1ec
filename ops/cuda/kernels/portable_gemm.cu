// Dense and grouped products of any type and size, and their gradients, in plain f32 arithmetic.

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/gradient_launchers.h"
#include "ops/cuda/kernels/groups.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/tiled_product.cuh"

namespace moe::cuda {
namespace {

// The rows that share a matrix of weights.
struct Groups {
  const int32_t* offsets;  // Null for one group of all live rows.
  int count;
  Rows rows;

  static Groups One(const Call& call) { return {nullptr, 1, call.inputs[0].rows()}; }
  static Groups OfExperts(const Call& call) {
    const Tensor& offsets = call.inputs[2];
    return {offsets.as<int32_t>(), static_cast<int>(offsets.dims[0] - 1), call.inputs[0].rows()};
  }

  __device__ RowSpan operator()(int group) const {
    return offsets != nullptr ? ExpertRows{offsets}(group)
                              : RowSpan{0, static_cast<int>(rows.Live())};
  }
};

struct Product {
  const void* x;
  const void* weights;
  const float* bias;  // A row for each group, or null.
  void* y;
  Groups groups;
  int outputs;
  int depth;
  float scale;
};

// A group's weights are [outputs, depth], or with kTransposed [depth, outputs].
template <typename In, typename Weight, typename Out, bool kTransposed>
__global__ void __launch_bounds__(kSide* kSide) ProductKernel(Product p) {
  AwaitPreviousKernel();
  const int column_tiles = CeilDiv(p.outputs, kTile);
  const int tile = blockIdx.x / column_tiles;
  Group group;
  if (!GroupCursor(p.groups, p.groups.count, kTile).Seek(tile, group)) return;
  const RowSpan rows = group.RowsOf(tile, kTile);
  const int first_output = blockIdx.x % column_tiles * kTile;
  const Weight* weights =
      static_cast<const Weight*>(p.weights) + int64_t{group.index} * p.outputs * p.depth;

  const auto x = Panel<In, false>::Of(static_cast<const In*>(p.x), p.depth, rows.first,
                                      rows.first + rows.count);
  const auto w = Panel<Weight, kTransposed>::Of(weights, kTransposed ? p.outputs : p.depth,
                                                first_output, p.outputs);
  MultiplyPanels(x, w, p.depth, [&](int row, int column, float sum) {
    const int output = first_output + column;
    static_cast<Out*>(p.y)[int64_t{rows.first + row} * p.outputs + output] =
        p.scale * sum + (p.bias != nullptr ? p.bias[int64_t{group.index} * p.outputs + output] : 0);
  });
}

// With bf16 weights, logits are the results that stay f32 and their gradients the operands that do.
template <bool kTransposed>
cudaError_t LaunchProduct(const Queue& queue, const Call& call, const Groups& groups,
                          float scale = 1, const float* bias = nullptr) {
  const Tensor& x = call.inputs[0];
  const Tensor& weights = call.inputs[1];
  const Tensor& y = call.outputs[0];
  auto kernel = ProductKernel<bf16, bf16, bf16, kTransposed>;
  if (weights.dtype == DType::kF32) {
    kernel = ProductKernel<float, float, float, kTransposed>;
  } else if (x.dtype != y.dtype) {
    kernel = kTransposed ? ProductKernel<float, bf16, bf16, true>
                         : ProductKernel<bf16, bf16, float, false>;
  }
  const int outputs = y.dims[1];
  const int depth = x.dims[1];
  const dim3 grid(MostTiles(x.dims[0], groups.count, kTile) * CeilDiv(outputs, kTile));
  return Launch(kernel, queue, {grid, kSide * kSide},
                Product{x.data, weights.data, bias, y.data, groups, outputs, depth, scale});
}

// Like a Panel of columns, over a group's rows, which are gathered if there are `sources`.
template <typename T>
struct GroupColumns {
  const T* start;
  int64_t stride;
  int lines;
  int first_row;
  const int32_t* sources;

  __device__ void Stage(int first, int depth, float (&tile)[kSide][kTile + 1]) const {
    for (int i = threadIdx.x; i < kSide * kTile; i += kSide * kSide) {
      const int step = i / kTile;
      const int line = i % kTile;
      float value = 0;
      if (first + step < depth && line < lines) {
        const int row = first_row + first + step;
        value = start[(sources != nullptr ? sources[row] : row) * stride + line];
      }
      tile[step][line] = value;
    }
  }
};

struct WeightGradient {
  const void* dy;
  const void* x;
  void* dweights;
  bool f32_output;
  Groups groups;
  int outputs;
  int inputs;
  float scale;
  const int32_t* dy_sources;
  const int32_t* x_sources;
  const float* carry;
};

// The sum runs along a group's rows. Without any, the block stores the zeros that it starts from.
template <typename Gradient, typename In>
__global__ void __launch_bounds__(kSide* kSide) WeightGradientKernel(WeightGradient p) {
  AwaitPreviousKernel();
  const int group = blockIdx.y;
  const RowSpan rows = p.groups(group);
  const int input_tiles = CeilDiv(p.inputs, kTile);
  const int first_output = blockIdx.x / input_tiles * kTile;
  const int first_input = blockIdx.x % input_tiles * kTile;

  const GroupColumns<Gradient> dy{static_cast<const Gradient*>(p.dy) + first_output, p.outputs,
                                  p.outputs - first_output, rows.first, p.dy_sources};
  const GroupColumns<In> x{static_cast<const In*>(p.x) + first_input, p.inputs,
                           p.inputs - first_input, rows.first, p.x_sources};
  MultiplyPanels(dy, x, rows.count, [&](int output, int input, float sum) {
    const int64_t row = int64_t{group} * p.outputs + first_output + output;
    const int64_t index = row * p.inputs + first_input + input;
    if (p.f32_output) {
      static_cast<float*>(p.dweights)[index] =
          p.scale * sum + (p.carry != nullptr ? p.carry[index] : 0);
    } else {
      static_cast<bf16*>(p.dweights)[index] = p.scale * sum;
    }
  });
}

cudaError_t LaunchWeightGradient(const Queue& queue, const Call& call, const Groups& groups,
                                 float scale, const int32_t* dy_sources = nullptr,
                                 const int32_t* x_sources = nullptr, const float* carry = nullptr) {
  const Tensor& dy = call.inputs[0];
  const Tensor& x = call.inputs[1];
  const auto kernel = x.dtype == DType::kF32    ? WeightGradientKernel<float, float>
                      : dy.dtype == DType::kF32 ? WeightGradientKernel<float, bf16>
                                                : WeightGradientKernel<bf16, bf16>;
  const int outputs = dy.dims[1];
  const int inputs = x.dims[1];
  const dim3 grid(CeilDiv(outputs, kTile) * CeilDiv(inputs, kTile), groups.count);
  return Launch(
      kernel, queue, {grid, kSide * kSide},
      WeightGradient{dy.data, x.data, call.outputs[0].data, call.outputs[0].dtype == DType::kF32,
                     groups, outputs, inputs, scale, dy_sources, x_sources, carry});
}

}  // namespace

cudaError_t PortableLinear(const Queue& queue, const Call& call, float scale) {
  return LaunchProduct<false>(queue, call, Groups::One(call), scale, call.inputs[2].as<float>());
}

cudaError_t PortableLinearInputGrad(const Queue& queue, const Call& call, float scale) {
  return LaunchProduct<true>(queue, call, Groups::One(call), scale);
}

cudaError_t PortableLinearWeightGrad(const Queue& queue, const Call& call, float scale) {
  return LaunchWeightGradient(queue, call, Groups::One(call), scale);
}

cudaError_t PortableGroupedGemm(const Queue& queue, const Call& call) {
  return LaunchProduct<false>(queue, call, Groups::OfExperts(call), 1, call.inputs[3].as<float>());
}

cudaError_t PortableGroupedInputGrad(const Queue& queue, const Call& call) {
  return LaunchProduct<true>(queue, call, Groups::OfExperts(call));
}

cudaError_t PortableGroupedWeightGrad(const Queue& queue, const Call& call, bool gathers_dy) {
  const auto* sources = call.inputs[3].as<int32_t>();
  return LaunchWeightGradient(queue, call, Groups::OfExperts(call), 1,
                              gathers_dy ? sources : nullptr, gathers_dy ? nullptr : sources,
                              call.inputs[4].as<float>());
}

}  // namespace moe::cuda
