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
  return (cache[4] == 64 || cache[4] == 128) && q.dims[1] <= kMaxFlashGroup * cache[2] * cache[4];
}

bool FitsHopperFlash(const Problem& problem) {
  const Dims& cache = problem.inputs[4].dims;
  return FitsFlash(problem) && !problem.attributes.Bool("decode") &&
         cache.Count() / cache[4] <= kMaxHopperCacheRows;
}

cudaError_t FlashAttention(const Queue& queue, const Call& call, const AttentionOptions& options,
                           bool hopper, int blocks) {
  if (!options.decode) {
    const auto prompts = hopper ? HopperPromptAttention : MmaPromptAttention;
    if (const cudaError_t error = prompts(queue, call, options)) return error;
  }
  return SingleRowAttention(queue, call, options, blocks);
}

// A tile shares a head's pages among half or twice as many blocks, in a step that only decodes. The
// prompts are done with the workspace before the single rows need it.
Kernel PrepareFlash(Chip chip, bool hopper, const Problem& problem) {
  const AttentionOptions options = AttentionOptionsOf(problem);
  if (options.decode && problem.tile == "half") chip.multiprocessors /= 2;
  if (options.decode && problem.tile == "double") chip.multiprocessors *= 2;
  const Dims& q = problem.inputs[0].dims;
  const int64_t sequences = problem.inputs[5].dims[0];
  const FlashSplit split = PlanFlashSplit(chip, sequences, q, problem.inputs[4].dims);
  const int64_t prompt_bytes = hopper ? HopperPromptWorkspace(q[0], sequences) : 0;
  return WithWorkspace(std::max(split.workspace_bytes, prompt_bytes),
                       Calling(FlashAttention, options, hopper, split.blocks));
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
  add.Needing(OnHopper(VectorRows()))("paged_attention", "hopper", FitsHopperFlash,
                                      std::bind_front(PrepareFlash, chip, true));
  add("paged_attention", "flash", FitsFlash, std::bind_front(PrepareFlash, chip, false),
      {"half", "double"});
  const Adder add_for_invariance(table, Invariance::kSolePurpose, VectorRows());
  add_for_invariance("paged_attention", "unsplit", FitsFlash, [](const Problem& problem) {
    return Calling(FlashAttention, AttentionOptionsOf(problem), /*hopper=*/false, /*blocks=*/0);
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
