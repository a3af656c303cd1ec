#include "ops/cpu/highway/variants.h"

#include "ops/cpu/highway/kernels.h"

namespace moe::cpu {
namespace highway {
namespace {

struct Entry {
  std::string_view op;
  Recipe (*recipe)(const Problem&);
};

// route is too small to show in a profile, and routed_experts would save only launches, which cost
// next to nothing here.
constexpr Entry kEntries[] = {
    {"add", Add},
    {"add_rms_norm", AddRmsNorm},
    {"attention", Attention},
    {"attention_inputs", AttentionInputs},
    {"cache_write", CacheWrite},
    {"clamp", Clamp},
    {"embedding", Embedding},
    {"ep_combine", EpCombine},
    {"ep_dispatch", EpDispatch},
    {"ep_prepare", EpPrepare},
    {"grouped_gemm", GroupedGemm},
    {"grouped_swiglu", GroupedSwiglu},
    {"linear", Linear},
    {"paged_attention", PagedAttention},
    {"rms_norm", RmsNorm},
    {"rope", Rope},
    {"sample", Sample},
    {"sigmoid_gate", SigmoidGate},
    {"slice", Slice},
    {"swiglu", Swiglu},
    {"take_rows", TakeRows},
};

bool HasNoF16(const Problem& problem) {
  return std::ranges::count(problem.inputs, DType::kF16, &Tensor::dtype) == 0 &&
         std::ranges::count(problem.outputs, DType::kF16, &Tensor::dtype) == 0;
}

Kernel Bind(Recipe recipe, const Simd& simd, ThreadPool& pool) {
  // No two lanes share a cache line.
  const int64_t lane_floats =
      RoundUp(recipe.lane_floats, kBufferAlignment / int64_t{sizeof(float)});
  auto launch = [&simd, &pool, lane_floats, compute = std::move(recipe.compute)](Stream&,
                                                                                 const Call& call) {
    compute({simd, pool, call, lane_floats});
    return OkStatus();
  };
  return {std::move(launch),
          pool.threads() * lane_floats * int64_t{sizeof(float)} + recipe.shared_bytes};
}

}  // namespace
}  // namespace highway

void AddHighwayVariants(KernelTable& table, ThreadPool& pool) {
  const highway::Simd& simd = highway::BestSimd();
  for (const highway::Entry& entry : highway::kEntries) {
    table.Add({.op = entry.op,
               .name = "highway",
               .supports = highway::HasNoF16,
               .prepare = [&entry, &simd, &pool](const Problem& problem) {
                 return highway::Bind(entry.recipe(problem), simd, pool);
               }});
  }
}

std::string_view HighwayTargetName() { return highway::BestSimd().name; }

}  // namespace moe::cpu
