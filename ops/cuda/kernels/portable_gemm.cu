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
  const float* bias;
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
        p.scale * sum + (p.bias != nullptr ? p.bias[output] : 0);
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

struct WeightGradient {
  const void* dy;
  const void* x;
  void* dweights;
  bool f32_output;
  Groups groups;
  int outputs;
  int inputs;
  float scale;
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

  const auto dy = Panel<Gradient, true>::Of(
      static_cast<const Gradient*>(p.dy) + int64_t{rows.first} * p.outputs, p.outputs, first_output,
      p.outputs);
  const auto x = Panel<In, true>::Of(static_cast<const In*>(p.x) + int64_t{rows.first} * p.inputs,
                                     p.inputs, first_input, p.inputs);
  MultiplyPanels(dy, x, rows.count, [&](int output, int input, float sum) {
    const int64_t row = int64_t{group} * p.outputs + first_output + output;
    const int64_t index = row * p.inputs + first_input + input;
    if (p.f32_output) {
      static_cast<float*>(p.dweights)[index] = p.scale * sum;
    } else {
      static_cast<bf16*>(p.dweights)[index] = p.scale * sum;
    }
  });
}

cudaError_t LaunchWeightGradient(const Queue& queue, const Call& call, const Groups& groups,
                                 float scale = 1) {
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
                     groups, outputs, inputs, scale});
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
  return LaunchProduct<false>(queue, call, Groups::OfExperts(call));
}

cudaError_t PortableGroupedInputGrad(const Queue& queue, const Call& call) {
  return LaunchProduct<true>(queue, call, Groups::OfExperts(call));
}

cudaError_t PortableGroupedWeightGrad(const Queue& queue, const Call& call) {
  return LaunchWeightGradient(queue, call, Groups::OfExperts(call));
}

}  // namespace moe::cuda
