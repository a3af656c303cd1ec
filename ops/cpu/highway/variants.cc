#include "ops/cpu/highway/variants.h"

#include <ranges>

#include "ops/cpu/highway/kernels.h"

namespace moe::cpu {
namespace highway {
namespace {

struct Entry {
  std::string_view op;
  Recipe (*recipe)(const Problem&);
  // It knows this many operands, and leaves a problem with a later one to the reference.
  int operands = kMaxInputs;
};

// route is too small to show in a profile, and routed_experts would save only launches, which cost
// next to nothing here.
constexpr Entry kEntries[] = {
    {"accumulate", Accumulate},
    {"adamw", Adamw},
    {"add", Add},
    {"add_into", AddInto},
    {"add_rms_norm", AddRmsNorm},
    {"attention", Attention},
    {"attention_grad", AttentionGrad, 7},
    {"attention_inputs", AttentionInputs},
    {"cache_write", CacheWrite},
    {"clamp", Clamp},
    {"cross_entropy", CrossEntropy},
    {"cross_entropy_grad", CrossEntropyGrad},
    {"embedding", Embedding},
    {"embedding_grad", EmbeddingGrad},
    {"ep_combine", EpCombine},
    {"ep_combine_grad", EpDispatch},
    {"ep_dispatch", EpDispatch},
    {"ep_dispatch_grad", EpDispatchGrad},
    {"ep_prepare", EpPrepare},
    {"grouped_gemm", GroupedGemm},
    {"grouped_input_grad", GroupedInputGrad},
    {"grouped_swiglu", GroupedSwiglu},
    {"grouped_weight_grad", GroupedWeightGrad, 5},
    {"keeping_attention", Attention},
    {"keeping_swiglu", GroupedSwiglu},
    {"linear", Linear},
    {"linear_bias_grad", LinearBiasGrad},
    {"linear_input_grad", LinearInputGrad},
    {"linear_weight_grad", LinearWeightGrad, 2},
    {"paged_attention", PagedAttention},
    {"rms_norm", RmsNorm},
    {"rms_norm_input_grad", RmsNormInputGrad},
    {"rms_norm_weight_grad", RmsNormWeightGrad},
    {"rope", Rope},
    {"rope_grad", RopeGrad},
    {"routed_swiglu_grad", RoutedSwigluGrad},
    {"sample", Sample},
    {"sgd", Sgd},
    {"sigmoid_gate", SigmoidGate},
    {"sigmoid_gate_grad", SigmoidGateGrad},
    {"slice", Slice},
    {"slice_grad", SliceGrad},
    {"sum_squares", SumSquares},
    {"swiglu", Swiglu},
    {"swiglu_grad", SwigluGrad},
    {"take_rows", TakeRows},
};

bool Takes(const Entry& entry, const Problem& problem) {
  return std::ranges::none_of(problem.inputs | std::views::drop(entry.operands),
                              &Tensor::present) &&
         std::ranges::count(problem.inputs, DType::kF16, &Tensor::dtype) == 0 &&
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
    table.Add(
        {.op = entry.op,
         .name = "highway",
         .supports = [&entry](const Problem& problem) { return highway::Takes(entry, problem); },
         .prepare =
             [&entry, &simd, &pool](const Problem& problem) {
               return highway::Bind(entry.recipe(problem), simd, pool);
             }});
  }
}

std::string_view HighwayTargetName() { return highway::BestSimd().name; }

}  // namespace moe::cpu
