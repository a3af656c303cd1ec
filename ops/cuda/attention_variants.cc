#include "ops/cuda/kernels/attention/launchers.h"
#include "ops/cuda/kernels/invariant_launchers.h"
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

int HeadSizeOf(const Problem& problem) {
  return static_cast<int>(problem.attributes.Int("head_size"));
}

// The first operand of each of these ops has the type of q.
bool FitsTiledAttention(const Problem& problem) {
  const Tensor& q = problem.inputs[0];
  return q.dtype == DType::kBF16 && (HeadSizeOf(problem) == 64 || HeadSizeOf(problem) == 128) &&
         q.dims[0] <= kMaxTiledAttentionRows;
}

// A kernel of a launcher for packed rows.
template <typename Launcher>
Kernel OnPackedRows(Launcher launcher, const Problem& problem, int64_t workspace_bytes = 0) {
  return WithWorkspace(workspace_bytes,
                       Calling(launcher, AttentionOptionsOf(problem), HeadSizeOf(problem)));
}

template <typename Launcher>
void AddTiledAttention(const Adder& add, std::string_view name, Launcher forward,
                       Launcher backward) {
  for (const char* op : {"attention", "keeping_attention"}) {
    add(op, name, FitsTiledAttention, [forward](const Problem& problem) {
      return OnPackedRows(forward, problem, TiledAttentionWorkspace(problem.inputs[0].dims));
    });
  }
  add("attention_grad", name, FitsTiledAttention, [backward](const Problem& problem) {
    return OnPackedRows(backward, problem,
                        TiledAttentionGradWorkspace(problem.inputs[2].dims, HeadSizeOf(problem)));
  });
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
  const Adder add_for_invariance(table, Invariance::kSolePurpose);
  add_for_invariance("paged_attention", "unsplit", FitsFlash, [](const Problem& problem) {
    return Calling(UnsplitFlashAttention, AttentionOptionsOf(problem));
  });
  if (chip.capability == 90) AddTiledAttention(add, "hopper", HopperAttention, HopperAttentionGrad);
  AddTiledAttention(add, "mma", MmaAttention, MmaAttentionGrad);

  for (const char* op : {"attention", "keeping_attention"}) {
    add(op, [](const Problem& problem) { return OnPackedRows(PortableAttention, problem); });
  }
  add("paged_attention", [](const Problem& problem) {
    return Calling(PortablePagedAttention, AttentionOptionsOf(problem));
  });
  add("attention_grad", [](const Problem& problem) {
    return OnPackedRows(
        PortableAttentionGrad, problem,
        PortableAttentionGradWorkspace(problem.inputs[2].dims, HeadSizeOf(problem)));
  });
}

}  // namespace moe::cuda
