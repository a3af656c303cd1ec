#pragma once

#include "ops/cuda/matmul/launchers.h"

namespace moe::cuda {

// The device arrays from which cuBLASLt reads each group. Sizes are 32-bit.
struct LtArrays {
  // `memory` has Bytes(form.groups). The rows of each matrix have a constant length.
  LtArrays(std::byte* memory, const matmul::Form& form) : form(form) {
    const auto take = [&]<typename T>(T*& array) {
      array = reinterpret_cast<T*>(memory);
      memory += ArrayBytes(form.groups);
    };
    for (const void*** array : {&a, &b, &c, &d, &alpha_of, &beta_of}) take(*array);
    for (int32_t** array : {&m, &n, &k, &a_stride, &b_stride, &d_stride}) take(*array);
    for (float** array : {&alpha, &beta}) take(*array);
  }

  static int64_t ArrayBytes(int64_t groups) {
    return RoundUp(groups * int64_t{sizeof(void*)}, kBufferAlignment);
  }
  static int64_t Bytes(int64_t groups) { return 14 * ArrayBytes(groups); }

  // The one scale of an FP8 matrix goes into alpha.
  MOE_HOST_DEVICE void Describe(const MatmulOperands& op, int index) const {
    const matmul::Group g = op.placed.groups[index];
    const matmul::Factor first = op.a.AsA(g), second = op.b.AsB(g);
    const int64_t start = g.start.d * SizeOf(op.d_type);
    a[index] = first.data;
    b[index] = second.data;
    d[index] = static_cast<const std::byte*>(op.d) + start;
    c[index] = op.c != nullptr ? static_cast<const std::byte*>(op.c) + start : d[index];
    m[index] = static_cast<int32_t>(g.m);
    n[index] = static_cast<int32_t>(g.n);
    k[index] = static_cast<int32_t>(g.k);
    a_stride[index] = static_cast<int32_t>(form.transpose_a ? form.m : form.k);
    b_stride[index] = static_cast<int32_t>(form.transpose_b ? form.k : form.n);
    d_stride[index] = static_cast<int32_t>(form.n);
    alpha[index] =
        (op.alpha != nullptr ? op.alpha[index] : 1) * first.ScaleAt(0, 0) * second.ScaleAt(0, 0);
    beta[index] = op.c == nullptr ? 0 : op.beta != nullptr ? op.beta[index] : 1;
    alpha_of[index] = alpha + index;
    beta_of[index] = beta + index;
  }

  matmul::Form form;
  const void **a, **b, **c, **d, **alpha_of, **beta_of;
  int32_t *m, *n, *k, *a_stride, *b_stride, *d_stride;
  float *alpha, *beta;
};

// Calls Describe for every group.
cudaError_t DescribeGroups(const Queue& queue, const MatmulOperands& op, const LtArrays& arrays);

}  // namespace moe::cuda
