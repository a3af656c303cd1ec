#pragma once

// A dense product as cuBLASLt takes it, and the copies that keep dead rows out of one, on the terms
// of launchers.h.

#include "ops/cuda/kernels/launchers.h"

namespace moe::cuda {

// A row-major matrix whose rows may be padded.
struct Strided {
  static Strided Of(const Tensor& dense) {
    return {dense.data, dense.dtype, dense.dims[0], dense.dims[1], dense.dims[1]};
  }

  void* data;
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t stride;
};

// The product of the like-named op, over all rows. Both operands have one type.
struct DenseProduct {
  enum class Form { kLinear, kInputGrad, kWeightGrad };

  Form form;
  Strided first;
  Strided second;
  Strided y;
  float scale = 1;
  bool accumulate = false;  // Adds to y.
};
// For an f32 result.
cudaError_t PortableProduct(const Queue& queue, const DenseProduct& product);

// The rows of a tensor from `first` on.
struct RowBlock {
  Rows all;
  int64_t first = 0;

  MOE_HOST_DEVICE bool IsLive(int64_t row) const { return first + row < all.Live(); }
};

// Copies the live rows of a block from `source`, which is f32 or has the type of `target`. Both
// begin at the block, which is not empty.
enum class DeadRows { kKept, kZeroed };
cudaError_t CopyLiveRows(const Queue& queue, const Tensor& source, const Strided& target,
                         const RowBlock& block, DeadRows dead);

}  // namespace moe::cuda
