#include "ops/cpu/highway/variants.h"

#include <algorithm>

#include "ops/cpu/fp8/recipes.h"
#include "ops/cpu/highway/kernels.h"
#include "ops/cpu/latent/kernels.h"

namespace moe::cpu {
namespace highway {
namespace {

// It takes each row by itself.
constexpr unsigned kInvariant = 1;
// It chooses a form by the number of rows, unless Launch::invariant is set.
constexpr unsigned kInvariantForm = 2;
// A tile holds it to one of the forms of GemmForm.
constexpr unsigned kTiles = 4;

struct Entry {
  std::string_view op;
  Recipe (*recipe)(const Problem&);
  unsigned traits = 0;

  bool Has(unsigned trait) const { return (traits & trait) != 0; }
};

// route is too small to show in a profile, and routed_experts would save only launches, which cost
// next to nothing here.
constexpr Entry kEntries[] = {
    {"absorb_queries", AbsorbQueries, kInvariant},
    {"accumulate", Accumulate},
    {"adamw", Adamw},
    {"add", Add, kInvariant},
    {"add_into", AddInto},
    {"add_rms_norm", AddRmsNorm, kInvariant},
    {"attention", Attention},
    {"attention_grad", AttentionGrad},
    {"attention_inputs", AttentionInputs, kInvariant},
    {"cache_write", CacheWrite, kInvariant},
    {"clamp", Clamp, kInvariant},
    {"cross_entropy", CrossEntropy},
    {"cross_entropy_grad", CrossEntropyGrad},
    {"embedding", Embedding, kInvariant},
    {"embedding_grad", EmbeddingGrad},
    {"ep_combine", EpCombine, kInvariant},
    {"ep_combine_grad", EpDispatch},
    {"ep_dispatch", EpDispatch, kInvariant},
    {"ep_dispatch_grad", EpDispatchGrad},
    {"ep_prepare", EpPrepare, kInvariant},
    {"expand_values", ExpandValues, kInvariant},
    {"expert_amax", ExpertAmax},
    {"grouped_bias_grad", GroupedBiasGrad},
    {"grouped_gemm", GroupedGemm, kInvariantForm | kTiles},
    {"grouped_input_grad", GroupedInputGrad},
    {"grouped_swiglu", GroupedSwiglu, kInvariantForm | kTiles},
    {"grouped_weight_grad", GroupedWeightGrad},
    {"keeping_attention", Attention},
    {"keeping_swiglu", GroupedSwiglu, kTiles},
    {"latent_cache_write", LatentCacheWrite, kInvariant},
    {"latent_heads", LatentHeads},
    {"latent_heads_grad", LatentHeadsGrad},
    {"linear", Linear, kInvariantForm | kTiles},
    {"linear_bias_grad", LinearBiasGrad},
    {"linear_input_grad", LinearInputGrad},
    {"linear_weight_grad", LinearWeightGrad},
    {"packed_gemm", PackedGemm, kInvariantForm | kTiles},
    {"packed_swiglu", PackedSwiglu, kInvariantForm | kTiles},
    {"paged_attention", PagedAttention, kInvariantForm},
    {"paged_latent_attention", PagedLatentAttention, kInvariantForm},
    {"quantise_columns", QuantiseColumns},
    {"quantise_rows", QuantiseRows, kInvariant},
    {"quantise_weights", QuantiseWeights},
    {"rms_norm", RmsNorm, kInvariant},
    {"rms_norm_input_grad", RmsNormInputGrad},
    {"rms_norm_weight_grad", RmsNormWeightGrad},
    {"rope", Rope, kInvariant},
    {"rope_grad", RopeGrad},
    {"routed_bias_grad", RoutedBiasGrad},
    {"routed_swiglu_grad", RoutedSwigluGrad},
    {"sample", Sample, kInvariant},
    {"scaled_gemm", ScaledGemm, kInvariantForm},
    {"scaled_swiglu", ScaledSwiglu, kInvariantForm},
    {"scaled_weight_grad", ScaledWeightGrad},
    {"sgd", Sgd},
    {"sigmoid_gate", SigmoidGate, kInvariant},
    {"sigmoid_gate_grad", SigmoidGateGrad},
    {"slice", Slice, kInvariant},
    {"slice_grad", SliceGrad},
    {"sum_squares", SumSquares},
    {"swiglu", Swiglu, kInvariant},
    {"swiglu_grad", SwigluGrad},
    {"take_rows", TakeRows, kInvariant},
};

// The vector routines widen only bf16.
bool HasNoF16(const Problem& problem) {
  return std::ranges::count(problem.inputs, DType::kF16, &Tensor::dtype) == 0 &&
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

void AddVariantsOf(const Entry& entry, KernelTable& table, ThreadPool& pool) {
  const Simd& simd = BestSimd();
  const auto add = [&](std::string_view name, Invariance invariance) {
    // Member by member: GCC 12 frees the default needs twice if a later initialiser throws.
    Variant variant;
    variant.op = entry.op;
    variant.name = name;
    variant.invariance = invariance;
    variant.supports = HasNoF16;
    variant.prepare = [&entry, &simd, &pool, invariance](const Problem& problem) {
      return Bind(entry.recipe(problem), simd, pool, invariance != Invariance::kNone);
    };
    if (invariance == Invariance::kNone && entry.Has(kTiles)) variant.tiles = {"dots", "blocks"};
    table.Add(std::move(variant));
  };
  add("highway", entry.Has(kInvariant) ? Invariance::kClaimed : Invariance::kNone);
  if (entry.Has(kInvariantForm)) add("invariant", Invariance::kSolePurpose);
}

}  // namespace
}  // namespace highway

void AddHighwayVariants(KernelTable& table, ThreadPool& pool) {
  for (const highway::Entry& entry : highway::kEntries) AddVariantsOf(entry, table, pool);
}

std::string_view HighwayTargetName() { return highway::BestSimd().name; }

}  // namespace moe::cpu
