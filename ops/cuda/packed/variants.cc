#include "ops/cuda/packed/variants.h"

#include "ops/cuda/kernels/packed/launchers.h"
#include "ops/cuda/preparing.h"
#include "ops/cuda/variants.h"

namespace moe::cuda {
namespace {

// The rows of a mean expert from which WGMMA is the quicker.
constexpr int64_t kManyRows = 48;

bool HasCountableCodes(const Problem& problem) { return problem.inputs[1].bytes() < kMaxCodeBytes; }

bool HasFewRows(const Problem& problem) {
  return HasCountableCodes(problem) && !HasBusyExperts(problem, kManyRows);
}

// The loading warps are busy with the codes, so a gather stays a pass of its own.
bool FitsHopperPackedSwiglu(const Problem& problem) {
  return HasCountableCodes(problem) && !problem.inputs[3].present();
}

int64_t ActivationsOfAToken(const Problem& problem) {
  return problem.outputs[0].dims[1] * (problem.inputs[1].dims[1] / 2);
}

bool FitsPackedStreaming(const Problem& problem) {
  return HasCountableCodes(problem) && SharesFewExperts(problem) &&
         std::max(problem.inputs[0].dims[1], ActivationsOfAToken(problem)) <=
             kMaxPackedStreamingElements;
}

Kernel PreparePackedStreaming(const Problem& problem) {
  const Attributes& attributes = problem.attributes;
  return WithWorkspace(
      problem.inputs[0].dims[0] * ActivationsOfAToken(problem) * SizeOf(DType::kBF16),
      Calling(StreamingPackedExperts, PackingOf(attributes), RouteOptionsOf(attributes),
              GluOf(attributes)));
}

}  // namespace

void AddPackedVariants(KernelTable& table) {
  const auto product = [](auto launcher) {
    return [=](const Problem& problem) { return Calling(launcher, PackingOf(problem.attributes)); };
  };
  const auto gated = [](auto launcher) {
    return [=](const Problem& problem) {
      return Calling(launcher, PackingOf(problem.attributes), GluOf(problem.attributes));
    };
  };
  const Adder add(table, Invariance::kNone, VectorRows());
  add("packed_routed_experts", "streaming", FitsPackedStreaming, PreparePackedStreaming);
  add("packed_gemm", "few_rows", HasFewRows, product(MmaPackedGemm));
  add("packed_swiglu", "few_rows", HasFewRows, gated(MmaPackedSwiglu));

  // A row's sums do not depend on its tile.
  const Adder add_invariant(table, Invariance::kClaimed, VectorRows());
  const Adder add_hopper = add_invariant.Needing(OnHopper(VectorRowsAndResults()));
  add_hopper("packed_gemm", "hopper", HasCountableCodes, product(HopperPackedGemm));
  add_hopper("packed_swiglu", "hopper", FitsHopperPackedSwiglu, gated(HopperPackedSwiglu));
  add_invariant("packed_gemm", "mma", HasCountableCodes, product(MmaPackedGemm));
  add("packed_gemm", product(PortablePackedGemm));
}

}  // namespace moe::cuda
