#include "ops/cuda/kernels/gradient_launchers.h"
#include "ops/cuda/preparing.h"
#include "ops/cuda/variants.h"

namespace moe::cuda {
namespace {

// Gathering in the loads saves a pass over the rows, but rules out sharing them between a pair of
// blocks, which costs a fifth of the product. For wide experts with many rows the pass costs less,
// unless the rows are still arriving.
bool FitsHopperSwiglu(const Problem& problem) {
  const int64_t columns = problem.inputs[1].dims[1];
  const bool wide_and_busy = (columns >= 4096 && HasBusyExperts(problem)) ||
                             (columns >= 2048 && HasBusyExperts(problem, 512));
  return !(problem.inputs[3].present() && wide_and_busy) || problem.follows;
}

// Its sums are stored as they are too, so they cannot be clamped in place.
bool FitsHopperKeepingSwiglu(const Problem& problem) {
  return FitsHopperSwiglu(problem) && !problem.inputs[4].present() &&
         GluOf(problem.attributes).plain();
}

// As FitsHopperSwiglu, where the pass also serves the gradient of the second product's weights.
bool FitsHopperSwigluGrad(const Problem& problem) {
  const bool wide_and_busy = problem.inputs[1].dims[2] >= 1024 && HasBusyExperts(problem);
  return !(problem.inputs[3].present() && wide_and_busy) || problem.follows;
}

// Here a pair still shares the other operand, and gathering costs about a twentieth of the product.
bool FitsHopperWeightGrad(const Problem& problem) {
  const Tensor& other = problem.inputs[problem.attributes.Bool("gathers_dy") ? 1 : 0];
  return !(problem.inputs[3].present() && other.dims[1] > 4096);
}

Kernel PrepareHopperSwigluGrad(const Problem& problem) {
  const Dims& weighted = problem.outputs[1].dims;
  return WithWorkspace(HopperGroupedSwigluGradWorkspace(weighted[0], weighted[1]),
                       Calling(HopperGroupedSwigluGrad));
}

Kernel PrepareHopperWeightGrad(const Problem& problem) {
  return problem.inputs[3].present()
             ? Calling(HopperGatheringWeightGrad, problem.attributes.Bool("gathers_dy"))
             : Calling(HopperGroupedWeightGrad);
}

bool FitsStreamingExperts(const Problem& problem) {
  const Dims& w_out = problem.inputs[2].dims;
  return SharesFewExperts(problem) && std::max(w_out[1], w_out[2]) <= kMaxStreamingWidth;
}

bool PairsBlocks(const Problem& problem) {
  return problem.tile.empty() ? HasBusyExperts(problem) : problem.tile == "paired";
}

Kernel PrepareHopperSwiglu(const Problem& problem) {
  return Calling(HopperGroupedSwiglu, PairsBlocks(problem), GluOf(problem.attributes));
}

void AddHopperProducts(KernelTable& table) {
  const auto pairing = [](auto launcher) {
    return [=](const Problem& problem) { return Calling(launcher, PairsBlocks(problem)); };
  };
  const std::vector<std::string_view> tiles = {"single", "paired"};
  // Their tiles follow the batch, but a row's sums do not, and gathering changes no bit.
  const Adder add_invariant(table, Invariance::kClaimed, OnHopper(VectorRowsAndResults()));
  add_invariant("grouped_gemm", "hopper", nullptr, pairing(HopperGroupedGemm), tiles);
  add_invariant.Following()("grouped_swiglu", "hopper", FitsHopperSwiglu, PrepareHopperSwiglu,
                            tiles);

  const Adder add(table, Invariance::kNone, OnHopper(VectorRowsAndResults()));
  add.Following()("keeping_swiglu", "hopper", FitsHopperKeepingSwiglu, pairing(HopperKeepingSwiglu),
                  tiles);
  add("grouped_input_grad", "hopper", nullptr, pairing(HopperGroupedInputGrad), tiles);
  add.Following()("grouped_swiglu_grad", "hopper", FitsHopperSwigluGrad, PrepareHopperSwigluGrad);
  add("grouped_weight_grad", "hopper", FitsHopperWeightGrad, PrepareHopperWeightGrad);
}

}  // namespace

bool HasBusyExperts(const Problem& problem, int64_t rows_an_expert) {
  return problem.outputs[0].dims[0] * problem.occupancy >=
         rows_an_expert * problem.inputs[1].dims[0];
}

bool SharesFewExperts(const Problem& problem) {
  const Dims& ids = problem.outputs[0].dims;
  return ids[0] == 1 ||
         (ids[0] <= kMaxStreamingTokens && 2 * ids.Count() <= problem.inputs[2].dims[0]);
}

void AddExpertVariants(KernelTable& table) {
  const Adder add(table);
  add.Needing(VectorRows())(
      "routed_experts", "streaming", FitsStreamingExperts, [](const Problem& problem) {
        const int64_t activations = problem.outputs[0].dims.Count() * problem.inputs[2].dims[2];
        return WithWorkspace(activations * SizeOf(DType::kBF16),
                             Calling(StreamingExperts, RouteOptionsOf(problem.attributes),
                                     GluOf(problem.attributes)));
      });
  AddHopperProducts(table);
  Adder(table, Invariance::kClaimed, VectorRowsAndResults())("grouped_gemm", "mma", nullptr,
                                                             Taking(MmaGroupedGemm));

  add("ep_combine", Taking(EpCombine));
  add("ep_dispatch", Taking(EpDispatch));
  add("ep_prepare", [](const Problem& problem) {
    return WithWorkspace(EpPrepareWorkspace(problem.attributes.Int("experts")), Calling(EpPrepare));
  });
  add("grouped_gemm", Taking(PortableGroupedGemm));
  add("ep_combine_grad", Taking(EpDispatch));
  add("ep_dispatch_grad", Taking(EpDispatchGrad));
  add("grouped_bias_grad", Taking(GroupedBiasGrad));
  add("grouped_input_grad", Taking(PortableGroupedInputGrad));
  add("grouped_weight_grad", [](const Problem& problem) {
    return Calling(PortableGroupedWeightGrad, problem.attributes.Bool("gathers_dy"));
  });
  add("routed_bias_grad", Taking(RoutedBiasGrad));
  add("routed_swiglu_grad", TakingGlu(RoutedSwigluGrad));
}

}  // namespace moe::cuda
