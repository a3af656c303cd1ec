#include "ops/cpu/highway/variants.h"

#include <ranges>

#include "ops/cpu/fp8/recipes.h"
#include "ops/cpu/highway/kernels.h"
#include "ops/cpu/latent/kernels.h"
#include "ops/cpu/packed/recipes.h"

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
    {"absorb_queries", AbsorbQueries},
    {"accumulate", Accumulate},
    {"adamw", Adamw},
    {"add", Add},
    {"add_into", AddInto},
    {"add_rms_norm", AddRmsNorm},
    {"attention", Attention},
    {"attention_grad", AttentionGrad, 8},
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
    {"expert_amax", ExpertAmax},
    {"expand_values", ExpandValues},
    {"grouped_bias_grad", GroupedBiasGrad},
    {"grouped_gemm", GroupedGemm},
    {"grouped_input_grad", GroupedInputGrad},
    {"grouped_swiglu", GroupedSwiglu},
    {"grouped_weight_grad", GroupedWeightGrad, 5},
    {"keeping_attention", Attention},
    {"keeping_swiglu", GroupedSwiglu},
    {"latent_cache_write", LatentCacheWrite},
    {"latent_heads", LatentHeads},
    {"latent_heads_grad", LatentHeadsGrad},
    {"linear", Linear},
    {"linear_bias_grad", LinearBiasGrad},
    {"linear_input_grad", LinearInputGrad},
    {"linear_weight_grad", LinearWeightGrad, 2},
    {"packed_gemm", PackedGemm},
    {"packed_swiglu", PackedSwiglu},
    {"paged_attention", PagedAttention},
    {"paged_latent_attention", PagedLatentAttention},
    {"quantise_columns", QuantiseColumns},
    {"quantise_rows", QuantiseRows},
    {"quantise_weights", QuantiseWeights},
    {"rms_norm", RmsNorm},
    {"rms_norm_input_grad", RmsNormInputGrad},
    {"rms_norm_weight_grad", RmsNormWeightGrad},
    {"rope", Rope},
    {"rope_grad", RopeGrad},
    {"routed_bias_grad", RoutedBiasGrad},
    {"routed_swiglu_grad", RoutedSwigluGrad},
    {"sample", Sample},
    {"scaled_gemm", ScaledGemm},
    {"scaled_swiglu", ScaledSwiglu},
    {"scaled_weight_grad", ScaledWeightGrad},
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

// These take each row by itself.
constexpr std::string_view kInvariantOps[] = {"absorb_queries",
                                              "expand_values",
                                              "latent_cache_write",
                                              "add",
                                              "add_rms_norm",
                                              "attention_inputs",
                                              "cache_write",
                                              "clamp",
                                              "embedding",
                                              "ep_combine",
                                              "ep_dispatch",
                                              "ep_prepare",
                                              "quantise_rows",
                                              "rms_norm",
                                              "rope",
                                              "sample",
                                              "sigmoid_gate",
                                              "slice",
                                              "swiglu",
                                              "take_rows"};

// These choose a form by the number of rows, unless Launch::invariant is set.
constexpr std::string_view kOpsWithInvariantForm[] = {
    "grouped_gemm", "grouped_swiglu", "linear",      "paged_attention", "paged_latent_attention",
    "scaled_gemm",  "scaled_swiglu",  "packed_gemm", "packed_swiglu"};

// A tile holds these to one of the forms of GemmForm.
constexpr std::string_view kOpsWithTiles[] = {"grouped_gemm", "grouped_swiglu", "keeping_swiglu",
                                              "packed_gemm",  "packed_swiglu",  "linear"};

bool Takes(const Entry& entry, const Problem& problem) {
  return std::ranges::none_of(problem.inputs | std::views::drop(entry.operands),
                              &Tensor::present) &&
         std::ranges::count(problem.inputs, DType::kF16, &Tensor::dtype) == 0 &&
         std::ranges::count(problem.outputs, DType::kF16, &Tensor::dtype) == 0;
}

Kernel Bind(Recipe recipe, const Simd& simd, ThreadPool& pool, bool invariant) {
  // No two lanes share a cache line.
  const int64_t lane_floats =
      RoundUp(recipe.lane_floats, kBufferAlignment / int64_t{sizeof(float)});
  auto launch = [&simd, &pool, lane_floats, invariant, compute = std::move(recipe.compute)](
                    Stream&, const Call& call) {
    compute({simd, pool, call, lane_floats, invariant});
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
    const auto among = [&](const auto& ops) { return std::ranges::count(ops, entry.op) > 0; };
    const auto add = [&](std::string_view name, Invariance invariance) {
      std::vector<std::string_view> tiles;
      if (invariance == Invariance::kNone && among(highway::kOpsWithTiles))
        tiles = {"dots", "blocks"};
      // Member by member: GCC 12 frees the default needs twice if a later initialiser throws.
      Variant variant;
      variant.op = entry.op;
      variant.name = name;
      variant.invariance = invariance;
      variant.supports = [&entry](const Problem& problem) {
        return highway::Takes(entry, problem);
      };
      variant.prepare = [&entry, &simd, &pool, invariance](const Problem& problem) {
        return highway::Bind(entry.recipe(problem), simd, pool, invariance != Invariance::kNone);
      };
      variant.tiles = std::move(tiles);
      table.Add(std::move(variant));
    };
    add("highway", among(highway::kInvariantOps) ? Invariance::kClaimed : Invariance::kNone);
    if (among(highway::kOpsWithInvariantForm)) add("invariant", Invariance::kSolePurpose);
  }
}

std::string_view HighwayTargetName() { return highway::BestSimd().name; }

}  // namespace moe::cpu
