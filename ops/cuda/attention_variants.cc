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
  return (cache[4] == 64 || cache[4] == 128) && q.dims[1] <= kMaxFlashGroup * cache[2] * cache[4];
}

// A tile shares a head's pages among half or twice as many blocks, in a step that only decodes.
Kernel PrepareFlash(Chip chip, const Problem& problem) {
  const AttentionOptions options = AttentionOptionsOf(problem);
  if (options.decode && problem.tile == "half") chip.multiprocessors /= 2;
  if (options.decode && problem.tile == "double") chip.multiprocessors *= 2;
  const auto& in = problem.inputs;
  const FlashSplit split = PlanFlashSplit(chip, in[5].dims[0], in[0].dims, in[4].dims);
  return WithWorkspace(split.workspace_bytes, Calling(FlashAttention, options, split.blocks));
}

int HeadSizeOf(const Problem& problem) {
  return static_cast<int>(problem.attributes.Int("head_size"));
}

// `keys` is the index of the operands (k, v).
bool FitsTiledAttention(int keys, const Problem& problem) {
  const int size = HeadSizeOf(problem);
  const int64_t heads = problem.inputs[keys].dims[1] / size;
  return (size == 64 || size == 128 || size == 192) &&
         problem.inputs[keys + 1].dims[1] == heads * std::min(size, 128) &&
         problem.inputs[0].dims[0] <= kMaxTiledAttentionRows;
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
    add(op, name, std::bind_front(FitsTiledAttention, 1), [forward](const Problem& problem) {
      return OnPackedRows(forward, problem, TiledAttentionWorkspace(problem.inputs[0].dims));
    });
  }
  add("attention_grad", name, std::bind_front(FitsTiledAttention, 3),
      [backward](const Problem& problem) {
        return OnPackedRows(
            backward, problem,
            TiledAttentionGradWorkspace(problem.inputs[2].dims, HeadSizeOf(problem)));
      });
}

}  // namespace

void AddAttentionVariants(KernelTable& table, const Chip& chip) {
  const Adder add(table, Invariance::kNone, VectorRows());
  add("paged_attention", "flash", FitsFlash, std::bind_front(PrepareFlash, chip),
      {"half", "double"});
  const Adder add_for_invariance(table, Invariance::kSolePurpose, VectorRows());
  add_for_invariance("paged_attention", "unsplit", FitsFlash, [](const Problem& problem) {
    return Calling(UnsplitFlashAttention, AttentionOptionsOf(problem));
  });
  AddTiledAttention(add.Needing(OnHopper(VectorRows())), "hopper", HopperAttention,
                    HopperAttentionGrad);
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
