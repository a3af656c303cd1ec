#include "ops/cuda/kernels/gradient_launchers.h"
#include "ops/cuda/kernels/hopper/launchers.h"
#include "ops/cuda/preparing.h"
#include "ops/cuda/variants.h"

namespace moe::cuda {
namespace {

// Its sums are stored as they are too, so they cannot be clamped in place.
bool FitsHopperKeepingSwiglu(const Problem& problem) {
  return !problem.inputs[4].present() && GluOf(problem.attributes).plain();
}

// For wide, busy experts a pass that gathers costs less, since it also serves the gradient of the
// second product's weights, unless the rows are still arriving.
bool FitsHopperSwigluGrad(const Problem& problem) {
  const bool wide_and_busy = problem.inputs[1].dims[2] >= 1024 && HasBusyExperts(problem);
  return !(problem.inputs[3].present() && wide_and_busy) || problem.follows;
}

// Gathering along the sum costs about a twentieth of the product.
bool FitsHopperWeightGrad(const Problem& problem) {
  const Tensor& other = problem.inputs[problem.attributes.Bool("gathers_dy") ? 1 : 0];
  return !(problem.inputs[3].present() && other.dims[1] > 4096);
}

// Staging is for rows that are all there, and that so many tiles would gather that copying them
// costs less.
RowsMethod MethodFor(const Problem& problem, bool gathers) {
  const bool may_stage = gathers && !problem.follows;
  if (problem.tile == "single") return RowsMethod::kSingle;
  if (problem.tile == "paired") return RowsMethod::kPaired;
  if (problem.tile == "dealt") return RowsMethod::kDealt;
  const int64_t columns = problem.inputs[1].dims.Count(1) / problem.inputs[0].dims[1];
  const bool very_busy = HasBusyExperts(problem, 192);
  if (may_stage && ((very_busy && columns >= 1024) || problem.tile == "staged"))
    return RowsMethod::kStaged;
  if (very_busy) return RowsMethod::kDealt;
  return HasBusyExperts(problem) ? RowsMethod::kPaired : RowsMethod::kSingle;
}

template <typename Launcher, typename... Options>
Kernel OnRows(const Problem& problem, bool gathers, Launcher launcher, Options... options) {
  const RowsMethod method = MethodFor(problem, gathers);
  return WithWorkspace(
      HopperRowsWorkspace(method, problem.outputs[0].dims[0], problem.inputs[0].dims[1]),
      Calling(launcher, method, options...));
}

Kernel PrepareHopperSwiglu(const Problem& problem) {
  return OnRows(problem, problem.inputs[3].present(), HopperGroupedSwiglu,
                GluOf(problem.attributes));
}

Kernel PrepareHopperKeepingSwiglu(const Problem& problem) {
  return OnRows(problem, problem.inputs[3].present(), HopperKeepingSwiglu);
}

Kernel PrepareHopperSwigluGrad(const Problem& problem) {
  const Dims& weighted = problem.outputs[1].dims;
  Kernel kernel = OnRows(problem, problem.inputs[3].present(), HopperGroupedSwigluGrad);
  kernel.workspace_bytes += HopperGroupedSwigluGradWorkspace(weighted[0], weighted[1]);
  return kernel;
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

void AddHopperProducts(KernelTable& table) {
  const auto ordered = [](auto launcher) {
    return [=](const Problem& problem) { return OnRows(problem, /*gathers=*/false, launcher); };
  };
  const std::vector<std::string_view> tiles = {"single", "paired", "dealt"};
  const std::vector<std::string_view> gathering_tiles = {"single", "paired", "dealt", "staged"};
  // Their tiles follow the batch, but a row's sums do not, and gathering changes no bit.
  const Adder add_invariant(table, Invariance::kClaimed, OnHopper(VectorRowsAndResults()));
  add_invariant("grouped_gemm", "hopper", nullptr, ordered(HopperGroupedGemm), tiles);
  add_invariant.Following()("grouped_swiglu", "hopper", nullptr, PrepareHopperSwiglu,
                            gathering_tiles);

  const Adder add(table, Invariance::kNone, OnHopper(VectorRowsAndResults()));
  add.Following()("keeping_swiglu", "hopper", FitsHopperKeepingSwiglu, PrepareHopperKeepingSwiglu,
                  gathering_tiles);
  add("grouped_input_grad", "hopper", nullptr, ordered(HopperGroupedInputGrad), tiles);
  add.Following()("grouped_swiglu_grad", "hopper", FitsHopperSwigluGrad, PrepareHopperSwigluGrad,
                  {"paired", "dealt", "staged"});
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
