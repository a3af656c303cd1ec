#include "ops/cpu/fp8/reference.h"

namespace moe::cpu {
namespace reference {
namespace {

struct Fp8Entry {
  std::string_view op;
  void (*compute)(const Fp8Launch&);
  int64_t (*workspace_bytes)(const Problem&) = nullptr;
};

constexpr Fp8Entry kFp8Entries[] = {
    {"expert_amax", ExpertAmax},
    {"quantise_columns", QuantiseColumns},
    {"quantise_rows", QuantiseRows},
    {"quantise_weights", QuantiseWeights},
    {"route_quantise", RouteQuantise},
    {"scaled_dispatch", ScaledDispatch},
    {"scaled_gemm", ScaledGemm},
    {"scaled_routed_experts", ScaledRoutedExperts, ScaledRoutedExpertsWorkspace},
    {"scaled_scatter_rows", ScaledScatterRows},
    {"scaled_swiglu", ScaledSwiglu},
    {"scaled_weight_grad", ScaledWeightGrad},
    {"scales_from_amax", ScalesFromAmax},
};

Kernel PrepareFp8(const Fp8Entry& entry, const Problem& problem, ThreadPool& pool) {
  const auto launch = [&entry, &pool, attributes = problem.attributes,
                       activation = problem.activation](Stream&, const Call& call) {
    entry.compute({{call, attributes, pool}, activation});
    return OkStatus();
  };
  return {launch, entry.workspace_bytes == nullptr ? 0 : entry.workspace_bytes(problem)};
}

}  // namespace
}  // namespace reference

void AddFp8References(KernelTable& table, ThreadPool& pool) {
  for (const reference::Fp8Entry& entry : reference::kFp8Entries) {
    table.Add({.op = entry.op,
               .name = "reference",
               .portable = true,
               .prepare = [&entry, &pool](const Problem& problem) {
                 return reference::PrepareFp8(entry, problem, pool);
               }});
  }
}

}  // namespace moe::cpu
