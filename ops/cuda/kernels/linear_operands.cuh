#pragma once

// A linear in bf16, for the kernels that read its rows as vectors and store one result a thread.

#include "ops/cuda/kernels/elements.cuh"
#include "ops/device/call.h"

namespace moe::cuda {

struct LinearOperands {
  // `parameters` are the weight and the bias.
  static LinearOperands Of(const Tensor& x, const Tensor* parameters, const Tensor& y,
                           float scale) {
    return {.x = x.as<uint4>(),
            .weight = parameters[0].as<uint4>(),
            .bias = parameters[1].as<float>(),
            .y = y.data,
            .rows = y.rows(),
            .outputs = static_cast<int>(y.dims[1]),
            .vectors = static_cast<int>(x.dims[1] / kVector),
            .scale = scale,
            .f32_output = y.dtype == DType::kF32};
  }

  __device__ void StoreResult(int row, int output, float sum) const {
    const float value = fmaf(scale, sum, bias != nullptr ? bias[output] : 0);
    const int64_t index = int64_t{row} * outputs + output;
    if (f32_output) {
      static_cast<float*>(y)[index] = value;
    } else {
      static_cast<bf16*>(y)[index] = value;
    }
  }

  const uint4* x;
  const uint4* weight;
  const float* bias;  // May be null.
  void* y;
  Rows rows;
  int outputs;
  int vectors;
  float scale;
  bool f32_output;
};

}  // namespace moe::cuda
