#pragma once

// The kernels of grouped_matmul. Each returns the element of D at which its groups end.

#include "ops/cpu/highway/simd.h"
#include "ops/cpu/thread_pool.h"
#include "ops/defs/matmul/grouped_matmul.h"

namespace moe::cpu {

int64_t ReferenceMatmul(const matmul::Layout& layout, const Call& call, ThreadPool& pool);

int64_t HighwayMatmulWorkspace(int groups, int threads);
int64_t HighwayMatmul(const matmul::Layout& layout, const Call& call, ThreadPool& pool,
                      const highway::Simd& simd);

// The factors of a group's product and of its C.
struct Blend {
  Blend(const Call& call, int group)
      : alpha(Of(call.inputs[matmul::kAlpha], group)),
        beta(call.inputs[matmul::kC].present() ? Of(call.inputs[matmul::kBeta], group) : 0) {}

  static float Of(const Tensor& all, int group) {
    return all.present() ? matmul::Factor::FloatAt(all.as<float>(), group) : 1;
  }

  float alpha;
  float beta;
};

}  // namespace moe::cpu
