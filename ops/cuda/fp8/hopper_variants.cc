#include "ops/cuda/fp8/hopper_variants.h"

#include "ops/cuda/kernels/hopper/fp8/launchers.h"
#include "ops/cuda/preparing.h"
#include "ops/defs/fp8/scaling.h"

namespace moe::cuda {
namespace {

// A tile pairs one block of the gates' scales with one of the ups'.
bool HasWholeBlocksOfUnits(const Problem& problem) {
  return problem.outputs[0].dims[1] % kScaleBlock == 0;
}

}  // namespace

void AddHopperFp8Variants(KernelTable& table) {
  // Every row is summed in the same order, whichever tile it falls in.
  const Adder add_invariant(table, Invariance::kClaimed, OnHopper(VectorRowsAndResults()));
  add_invariant("scaled_gemm", "hopper", nullptr, Taking(HopperScaledGemm));
  add_invariant("scaled_swiglu", "hopper", HasWholeBlocksOfUnits, Taking(HopperScaledSwiglu));

  const Adder add(table, Invariance::kNone, OnHopper(VectorRowsAndResults()));
  add("scaled_weight_grad", "hopper", nullptr, Taking(HopperScaledWeightGrad));
}

}  // namespace moe::cuda
