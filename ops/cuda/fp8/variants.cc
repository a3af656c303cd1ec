#include "ops/cuda/fp8/variants.h"

#include "ops/cuda/kernels/fp8/launchers.h"
#include "ops/cuda/kernels/hopper/fp8/launchers.h"
#include "ops/cuda/preparing.h"
#include "ops/cuda/variants.h"
#include "ops/defs/fp8/scaling.h"

namespace moe::cuda {
namespace {

bool FitsScaledStreaming(const Problem& problem) {
  const Dims& w_out = problem.inputs[2].dims;
  const Dims& ids = problem.outputs[0].dims;
  return SharesFewExperts(problem) &&
         std::max(ScaleBlocks(w_out[1]), ids[1] * ScaleBlocks(w_out[2])) <= kMaxStreamingBlocks;
}

Kernel PrepareScaledStreaming(const Problem& problem) {
  const int64_t hidden = problem.outputs[0].dims.Count() * problem.inputs[2].dims[2];
  return WithWorkspace(hidden * SizeOf(DType::kBF16),
                       Calling(ScaledStreamingExperts, RouteOptionsOf(problem.attributes)));
}

// For the ops that may be given weights, which need not have the activations' type.
StatusOr<Kernel> UnlessF16(const Problem& problem, Kernel kernel) {
  if (problem.inputs[0].dtype != DType::kF16) return kernel;
  return Unsupported(problem.op->name, " takes f32 or bf16 on a GPU, and was given f16");
}

// A tile pairs one block of the gates' scales with one of the ups'.
bool HasWholeBlocksOfUnits(const Problem& problem) {
  return problem.outputs[0].dims[1] % kScaleBlock == 0;
}

void AddHopperFp8Variants(KernelTable& table) {
  // Every row is summed in the same order, whichever tile it falls in.
  const Adder add_invariant(table, Invariance::kClaimed, OnHopper(VectorRowsAndResults()));
  add_invariant("scaled_gemm", "hopper", nullptr, Taking(HopperScaledGemm));
  add_invariant("scaled_swiglu", "hopper", HasWholeBlocksOfUnits, Taking(HopperScaledSwiglu));

  const Adder add(table, Invariance::kNone, OnHopper(VectorRowsAndResults()));
  add("scaled_weight_grad", "hopper", nullptr, Taking(HopperScaledWeightGrad));
}

}  // namespace

void AddFp8Variants(KernelTable& table) {
  AddHopperFp8Variants(table);
  const Adder add(table);
  add.Needing(VectorRows())("scaled_routed_experts", "streaming", FitsScaledStreaming,
                            PrepareScaledStreaming);
  Adder(table, Invariance::kClaimed, VectorRows())(
      "route_quantise", "fused", nullptr, [](const Problem& problem) {
        return Calling(RouteQuantise, RouteOptionsOf(problem.attributes));
      });

  add("expert_amax", [](const Problem& problem) {
    return UnlessF16(problem, TakingInts(ExpertAmax, "groups")(problem));
  });
  add("quantise_columns", TakingInts(QuantiseColumns, "groups"));
  add("quantise_rows", Taking(QuantiseRows));
  add("quantise_weights", [](const Problem& problem) {
    return UnlessF16(problem, Calling(QuantiseWeights, problem.attributes.Bool("transposed")));
  });
  add("scaled_dispatch", [](const Problem&) { return Calling(SpreadScaledRows, 4); });
  add("scaled_gemm", Taking(PortableScaledGemm));
  add("scaled_scatter_rows", [](const Problem&) { return Calling(SpreadScaledRows, 2); });
  add("scaled_weight_grad", Taking(PortableScaledWeightGrad));
  add("scales_from_amax", [](const Problem& problem) {
    const bool e5m2 = problem.attributes.String("format") == NameOf(DType::kE5M2);
    return Calling(ScalesFromAmax, e5m2 ? DType::kE5M2 : DType::kE4M3);
  });
}

}  // namespace moe::cuda
