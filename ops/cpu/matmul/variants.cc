#include "ops/cpu/matmul/variants.h"

#include <cstring>

#include "ops/cpu/matmul/kernels.h"

namespace moe::cpu {
namespace {

// multiply(layout, call) is one of the kernels.
template <typename Multiply>
Kernel MatmulKernel(const Problem& problem, Multiply multiply, int64_t workspace_bytes) {
  const auto launch = [=, form = matmul::FormOf(problem.attributes)](Stream&, const Call& call) {
    const matmul::Layout layout = LayoutOf(form, call);
    const int64_t end = multiply(layout, call);
    const Tensor& d = call.outputs[0];
    if (const int64_t rest = layout.d.Count() - end; form.zero_rest && rest > 0) {
      std::memset(d.as<std::byte>() + end * SizeOf(d.dtype), 0, rest * SizeOf(d.dtype));
    }
    return OkStatus();
  };
  return {launch, workspace_bytes};
}

}  // namespace

void AddMatmulVariants(KernelTable& table, ThreadPool& pool) {
  const auto tuned = [&pool, &simd = highway::BestSimd()](const Problem& problem) {
    const auto multiply = [&pool, &simd](const matmul::Layout& layout, const Call& call) {
      return HighwayMatmul(layout, call, pool, simd);
    };
    const int groups = matmul::FormOf(problem.attributes).groups;
    return MatmulKernel(problem, multiply, HighwayMatmulWorkspace(groups, pool.threads()));
  };
  const auto plain = [&pool](const Problem& problem) {
    const auto multiply = [&pool](const matmul::Layout& layout, const Call& call) {
      return ReferenceMatmul(layout, call, pool);
    };
    return MatmulKernel(problem, multiply, 0);
  };
  // Each sum runs in the order of the depth, whatever patch holds it.
  table.Add({.op = matmul::kOp,
             .name = "highway",
             .invariance = Invariance::kClaimed,
             .needs = {.types = {DType::kF32, DType::kBF16, DType::kF16}},
             .prepare = tuned});
  table.Add({.op = matmul::kOp, .name = "reference", .portable = true, .prepare = plain});
}

}  // namespace moe::cpu
