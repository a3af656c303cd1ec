#include "ops/cuda/variants.h"

#include <bit>

#include "ops/cuda/einsum/variants.h"
#include "ops/cuda/fp8/variants.h"
#include "ops/cuda/kernels/decoder_gradient_launchers.h"
#include "ops/cuda/kernels/gradient_launchers.h"
#include "ops/cuda/kernels/hopper/launchers.h"
#include "ops/cuda/kernels/invariant_launchers.h"
#include "ops/cuda/kernels/live_counts.h"
#include "ops/cuda/latent/variants.h"
#include "ops/cuda/matmul/variants.h"
#include "ops/cuda/packed/variants.h"
#include "ops/cuda/preparing.h"
#include "ops/cuda/team/variants.h"
#include "ops/cuda/tensor/variants.h"
#include "ops/defs/paging.h"

namespace moe::cuda {
namespace {

bool FitsStreamingLinear(const Problem& problem) {
  return problem.inputs[0].dims[0] <= kMaxStreamingLinearRows;
}

// One token's router, say. More rows, or a wider product, are quicker after a norm of their own.
bool FitsStreamingNormedLinear(const Problem& problem) {
  const Tensor& x = problem.inputs[0];
  return x.dims[0] <= 1 && x.bytes() <= kMaxStreamingNormBytes &&
         problem.inputs[3].dims[0] <= kFewStreamingOutputs;
}

bool FitsNarrowLinear(const Problem& problem) {
  const Dims& y = problem.outputs[0].dims;
  return problem.inputs[0].bytes() <= 1 << 20 && y[1] <= 512 && y.Count() <= 128 * 128;
}

bool FitsHopperLinear(const Problem& problem) {
  return problem.outputs[0].dtype == DType::kBF16 && !problem.inputs[2].present() &&
         Float(problem, "scale") == 1;
}

// A grouped product with one expert, whose offsets are in the workspace.
cudaError_t HopperLinear(const Queue& queue, const Call& call) {
  constexpr int64_t kRowsWorthPairing = 128;
  const Tensor& x = call.inputs[0];
  const Dims& weights = call.inputs[1].dims;
  Call grouped = call;
  grouped.inputs[1].dims = {1, weights[0], weights[1]};
  grouped.inputs[2] = {call.workspace, DType::kI32, {2}};
  if (const cudaError_t error = OffsetsOfOneGroup(queue, x.rows(), grouped.inputs[2].as<int32_t>()))
    return error;
  return HopperGroupedGemm(
      queue, grouped, x.dims[0] >= kRowsWorthPairing ? RowsMethod::kPaired : RowsMethod::kSingle);
}

bool FitsHeadLanes(uint64_t head_size, const Tensor& frequencies, const Tensor& qkv) {
  return head_size >= 16 && head_size <= kMaxHeadSize && std::has_single_bit(head_size) &&
         frequencies.dims[0] % 8 == 0 && qkv.dims[1] <= kMaxAttentionInputColumns;
}

bool FitsAttentionInputs(const Problem& problem) {
  return FitsHeadLanes(problem.inputs[4].dims[4], problem.inputs[5], problem.inputs[0]);
}

// Of split_heads or its gradient. `frequencies` is the index of that operand.
int SplitHeadSize(const Problem& problem, int frequencies) {
  return static_cast<int>(
      std::max(problem.attributes.Int("head_size"), 2 * problem.inputs[frequencies].dims[0]));
}

bool FitsSplitHeads(const Problem& problem) {
  return FitsHeadLanes(SplitHeadSize(problem, 2), problem.inputs[2], problem.inputs[0]);
}

bool FitsSplitHeadsGrad(const Problem& problem) {
  return FitsHeadLanes(SplitHeadSize(problem, 5), problem.inputs[5], problem.outputs[0]);
}

bool FitsRmsNormGrad(const Problem& problem) {
  const int64_t columns = problem.inputs[0].dims[1];
  return columns % 8 == 0 && columns <= kMaxNormGradColumns;
}

AttentionInputOptions HeadOptionsOf(const Problem& problem) {
  return {Float(problem, "epsilon"), Float(problem, "limit"), Float(problem, "rope_scale")};
}

template <typename Launcher>
auto TakingRotation(Launcher launcher) {
  return [=](const Problem& problem) {
    return Calling(launcher, RopeShapeOf(problem.attributes, problem.inputs[2].dims[0]),
                   Float(problem, "scale"));
  };
}

void AddTuned(KernelTable& table, const Chip& chip, const MultiplierChooser& cublaslt) {
  const Adder add(table);
  add.Needing(VectorRows())("linear", "streaming", FitsStreamingLinear,
                            Taking(StreamingLinear, "scale"));
  add.Needing(VectorRows())("normed_linear", "streaming", FitsStreamingNormedLinear,
                            Taking(StreamingNormedLinear, "branch_scale", "epsilon", "scale"));
  add.Needing(VectorRows())("linear", "narrow", FitsNarrowLinear, Taking(NarrowLinear, "scale"));
  AddDenseVariants(table, cublaslt);
  AddHeadVariants(table, cublaslt);

  const Adder add_for_invariance(table, Invariance::kSolePurpose, VectorRows());
  add_for_invariance.Needing(OnHopper(VectorRowsAndResults()))(
      "linear", "hopper", FitsHopperLinear,
      [](const Problem&) { return WithWorkspace(2 * sizeof(int32_t), Calling(HopperLinear)); });
  add_for_invariance("linear", "mma", nullptr, Taking(MmaLinear, "scale"));

  const Adder add_invariant(table, Invariance::kClaimed);
  add_invariant("attention_inputs", "fused", FitsAttentionInputs, [](const Problem& problem) {
    return Calling(AttentionInputs, HeadOptionsOf(problem));
  });
  add_invariant("add_rms_norm", "fused", nullptr, Taking(AddRmsNorm, "scale", "epsilon"));
  add_invariant("split_heads", "fused", FitsSplitHeads, [](const Problem& problem) {
    return Calling(SplitHeads, HeadOptionsOf(problem), SplitHeadSize(problem, 2));
  });
  add("split_heads_grad", "fused", FitsSplitHeadsGrad, [chip](const Problem& problem) {
    const bool normed = problem.inputs[6].present();
    return WithWorkspace(
        normed ? SplitHeadsGradWorkspace(chip, problem.outputs[0].dims) : 0,
        Calling(SplitHeadsGrad, HeadOptionsOf(problem), SplitHeadSize(problem, 5)));
  });
  add("rms_norm_grad", "fused", FitsRmsNormGrad, [chip](const Problem& problem) {
    return WithWorkspace(
        RmsNormGradWorkspace(chip, problem.inputs[0].dims),
        Calling(RmsNormGrad, Float(problem, "epsilon"), Float(problem, "branch_scale")));
  });
}

void AddPortable(KernelTable& table) {
  const Adder add(table);
  add("add", Taking(Add, "scale"));
  add("cache_write", Taking(CacheWrite));
  add("clamp", Taking(Clamp, "limit"));
  add("clip_sequences", TakingInts(ClipSequences, "chunk"));
  add("pick_replicas", Taking(PickReplicas));
  add("count_load", Taking(CountLoad));
  add("embedding", Taking(Embedding, "scale"));
  add("linear", Taking(PortableLinear, "scale"));
  add("live_counts", Taking(LiveCounts));
  add("locate_rows", Taking(LocateRows));
  add("own_experts", TakingInts(OwnExperts, "rank", "per_rank"));
  add("pick_ranks", TakingInts(PickRanks, "per_rank", "skipped_rank"));
  add("rms_norm", Taking(RmsNorm, "epsilon"));
  add("rope", TakingRotation(Rope));
  add("route",
      [](const Problem& problem) { return Calling(Route, RouteOptionsOf(problem.attributes)); });
  add("sample", Taking(Sample));
  add("scatter_rows", Taking(ScatterRows));
  add("sigmoid_gate", Taking(SigmoidGate));
  add("slice", TakingInts(Slice, "begin"));
  add("spread_offsets", TakingInts(SpreadOffsets, "slices", "slice"));
  add("sum_blocks", [](const Problem&) { return Calling(SumBlocks, /*first_run=*/0); });
  add("sum_rows", Taking(SumRows));
  add("swiglu", TakingGlu(Swiglu));
  add("take_rows", Taking(TakeRows));

  add("linear_input_grad", Taking(PortableLinearInputGrad, "scale"));
  add("linear_weight_grad", Taking(PortableLinearWeightGrad, "scale"));
  add("route_grad", [](const Problem& problem) {
    return Calling(RouteGrad, RouteOptionsOf(problem.attributes));
  });
  add("sigmoid_gate_grad", Taking(SigmoidGateGrad));
  add("swiglu_grad", TakingGlu(SwigluGrad));

  add("accumulate", [](const Problem&) { return Calling(Add, 1.0F); });
  add("clamp_grad", Taking(ClampGrad, "limit"));
  add("cross_entropy", Taking(CrossEntropy));
  add("cross_entropy_grad", Taking(CrossEntropyGrad));
  add("embedding_grad", [](const Problem& problem) {
    return WithWorkspace(EmbeddingGradWorkspace(problem.attributes.Int("rows")),
                         Calling(EmbeddingGrad, Float(problem, "scale")));
  });
  add("linear_bias_grad", [](const Problem& problem) {
    return WithWorkspace(LinearBiasGradWorkspace(problem.inputs[0].dims), Calling(LinearBiasGrad));
  });
  add("rms_norm_input_grad", Taking(RmsNormInputGrad, "epsilon"));
  add("rms_norm_weight_grad", [](const Problem& problem) {
    return WithWorkspace(
        RmsNormWeightGradWorkspace(problem.inputs[0].dims, problem.attributes.Int("length")),
        Calling(RmsNormWeightGrad, Float(problem, "epsilon")));
  });
  add("rope_grad", TakingRotation(RopeGrad));
  add("slice_grad", TakingInts(SliceGrad, "begin"));
}

}  // namespace

KernelTable MakeKernelTable(const Chip& chip, const Platform& platform,
                            const MultiplierChooser& cublaslt) {
  KernelTable table(platform);
  AddTuned(table, chip, cublaslt);
  AddPortable(table);
  AddAttentionVariants(table, chip);
  AddExpertVariants(table);
  AddLatentVariants(table, chip);
  AddMatmulVariants(table, chip);
  AddEinsumVariants(table);
  AddFp8Variants(table);
  AddPackedVariants(table);
  AddTeamProductVariants(table, chip);
  AddTensorVariants(table);
  AddTrainingVariants(table);
  return table;
}

}  // namespace moe::cuda
