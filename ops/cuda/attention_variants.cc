#include "ops/cuda/kernels/attention/launchers.h"
#include "ops/cuda/preparing.h"
#include "ops/cuda/variants.h"

namespace moe::cuda {
namespace {

AttentionOptions AttentionOptionsOf(const Problem& problem) {
  return {Float(problem, "scale"), static_cast<int>(problem.attributes.Int("window")),
          problem.attributes.Bool("decode")};
}

bool FitsFlash(const Problem& problem) {
  const Tensor& q = problem.inputs[0];
  const Dims& cache = problem.inputs[4].dims;
  return q.dtype == DType::kBF16 && (cache[4] == 64 || cache[4] == 128) &&
         q.dims[1] <= kMaxFlashGroup * cache[2] * cache[4];
}

}  // namespace

void AddAttentionVariants(KernelTable& table, const Chip& chip) {
  const Adder add(table);
  add("paged_attention", "flash", FitsFlash, [chip](const Problem& problem) {
    const auto& in = problem.inputs;
    const FlashSplit split = PlanFlashSplit(chip, in[5].dims[0], in[0].dims, in[4].dims);
    return WithWorkspace(split.workspace_bytes,
                         Calling(FlashAttention, AttentionOptionsOf(problem), split.blocks));
  });

  add("attention", [](const Problem& problem) {
    return Calling(PortableAttention, AttentionOptionsOf(problem),
                   static_cast<int>(problem.attributes.Int("head_size")));
  });
  add("paged_attention", [](const Problem& problem) {
    return Calling(PortablePagedAttention, AttentionOptionsOf(problem));
  });
  add("attention_grad", [](const Problem& problem) {
    const auto head_size = static_cast<int>(problem.attributes.Int("head_size"));
    return WithWorkspace(PortableAttentionGradWorkspace(problem.inputs[2].dims, head_size),
                         Calling(PortableAttentionGrad, AttentionOptionsOf(problem), head_size));
  });
}

}  // namespace moe::cuda
