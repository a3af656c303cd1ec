#include "ops/cuda/variants.h"

#include <bit>

#include "ops/cuda/cublaslt.h"
#include "ops/cuda/kernels/decoder_gradient_launchers.h"
#include "ops/cuda/kernels/gradient_launchers.h"
#include "ops/cuda/preparing.h"

namespace moe::cuda {
namespace {

bool FitsStreamingLinear(const Problem& problem) {
  return HasVectorRows(problem.inputs[1]) && problem.inputs[0].dims[0] <= kMaxStreamingLinearRows;
}

bool FitsAttentionInputs(const Problem& problem) {
  const uint64_t head_size = problem.inputs[4].dims[4];
  return head_size >= 16 && std::has_single_bit(head_size) &&
         problem.inputs[0].dims[1] <= kMaxAttentionInputColumns;
}

void AddTuned(KernelTable& table, const Chip& chip) {
  const Adder add(table);
  add("linear", "streaming", FitsStreamingLinear, Taking(StreamingLinear, "scale"));
  for (Variant& variant : CublasLtVariants(chip)) table.Add(std::move(variant));

  add("attention_inputs", "fused", FitsAttentionInputs, [](const Problem& problem) {
    return Calling(AttentionInputs,
                   AttentionInputOptions{Float(problem, "epsilon"), Float(problem, "limit"),
                                         Float(problem, "rope_scale")});
  });
  add("add_rms_norm", "fused", nullptr, Taking(AddRmsNorm, "scale", "epsilon"));
}

void AddPortable(KernelTable& table) {
  const Adder add(table);
  add("add", Taking(Add, "scale"));
  add("cache_write", Taking(CacheWrite));
  add("clamp", Taking(Clamp, "limit"));
  add("clip_sequences", TakingInts(ClipSequences, "chunk"));
  add("count_load", Taking(CountLoad));
  add("embedding", Taking(Embedding, "scale"));
  add("linear", Taking(PortableLinear, "scale"));
  add("own_experts", TakingInts(OwnExperts, "rank", "per_rank"));
  add("pick_ranks", TakingInts(PickRanks, "per_rank", "skipped_rank"));
  add("rms_norm", Taking(RmsNorm, "epsilon"));
  add("rope", Taking(Rope, "scale"));
  add("route",
      [](const Problem& problem) { return Calling(Route, RouteOptionsOf(problem.attributes)); });
  add("sample", Taking(Sample));
  add("scatter_rows", Taking(ScatterRows));
  add("sigmoid_gate", Taking(SigmoidGate));
  add("slice", TakingInts(Slice, "begin"));
  add("sum_blocks", Taking(SumBlocks));
  add("sum_rows", Taking(SumRows));
  add("swiglu", Taking(Swiglu));
  add("take_rows", Taking(TakeRows));

  add("linear_input_grad", Taking(PortableLinearInputGrad, "scale"));
  add("linear_weight_grad", Taking(PortableLinearWeightGrad, "scale"));
  add("route_grad", [](const Problem& problem) {
    return Calling(RouteGrad, RouteOptionsOf(problem.attributes));
  });
  add("sigmoid_gate_grad", Taking(SigmoidGateGrad));
  add("swiglu_grad", Taking(SwigluGrad));

  add("accumulate", [](const Problem&) { return Calling(Add, 1.0F); });
  add("clamp_grad", Taking(ClampGrad, "limit"));
  add("cross_entropy", Taking(CrossEntropy));
  add("cross_entropy_grad", Taking(CrossEntropyGrad));
  add("embedding_grad", Taking(EmbeddingGrad, "scale"));
  add("linear_bias_grad", [](const Problem& problem) {
    return WithWorkspace(LinearBiasGradWorkspace(problem.inputs[0].dims), Calling(LinearBiasGrad));
  });
  add("rms_norm_input_grad", Taking(RmsNormInputGrad, "epsilon"));
  add("rms_norm_weight_grad", [](const Problem& problem) {
    return WithWorkspace(
        RmsNormWeightGradWorkspace(problem.inputs[0].dims, problem.attributes.Int("length")),
        Calling(RmsNormWeightGrad, Float(problem, "epsilon")));
  });
  add("rope_grad", Taking(RopeGrad, "scale"));
  add("slice_grad", TakingInts(SliceGrad, "begin"));
}

}  // namespace

KernelTable MakeKernelTable(const Chip& chip) {
  KernelTable table;
  AddTuned(table, chip);
  AddPortable(table);
  AddAttentionVariants(table, chip);
  AddExpertVariants(table, chip);
  AddTrainingVariants(table);
  return table;
}

}  // namespace moe::cuda
