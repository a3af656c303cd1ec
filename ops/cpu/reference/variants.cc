#include "ops/cpu/reference/variants.h"

#include "ops/cpu/fp8/reference.h"
#include "ops/cpu/latent/kernels.h"
#include "ops/cpu/packed/reference.h"
#include "ops/cpu/reference/kernels.h"
#include "ops/cpu/tensor/kernels.h"

namespace moe::cpu {
namespace reference {
namespace {

struct Entry {
  std::string_view op;
  void (*compute)(const Launch&);
  int64_t (*workspace_bytes)(const Problem&) = nullptr;
};

constexpr Entry kEntries[] = {
    {"absorb_queries", AbsorbQueries},
    {"accumulate", Accumulate},
    {"adamw", Adamw},
    {"add", Add},
    {"add_into", AddInto},
    {"add_rms_norm", AddRmsNorm},
    {"all_gather_gemm", Linear},
    {"attention", Attention},
    {"attention_grad", AttentionGrad, AttentionGradWorkspace},
    {"attention_inputs", AttentionInputs},
    {"biased_sum", BiasedSum},
    {"cache_write", CacheWrite},
    {"clamp", Clamp},
    {"clamp_grad", ClampGrad},
    {"clip_sequences", ClipSequences},
    {"count_choices", CountChoices},
    {"count_load", CountLoad},
    {"cross_entropy", CrossEntropy},
    {"cross_entropy_grad", CrossEntropyGrad},
    {"embedding", Embedding},
    {"embedding_grad", EmbeddingGrad},
    {"ep_combine", EpCombine},
    {"ep_combine_grad", EpDispatch},
    {"ep_dispatch", EpDispatch},
    {"ep_dispatch_grad", EpDispatchGrad},
    {"ep_prepare", EpPrepare},
    {"expand_values", ExpandValues},
    {"expert_amax", ExpertAmax},
    {"gemm_all_gather", Linear},
    {"gemm_all_reduce", Linear},
    {"gemm_reduce_scatter", Linear},
    {"grouped_bias_grad", GroupedBiasGrad},
    {"grouped_gemm", GroupedGemm},
    {"grouped_input_grad", GroupedInputGrad},
    {"grouped_swiglu", GroupedSwiglu},
    {"grouped_swiglu_grad", GroupedSwigluGrad},
    {"grouped_weight_grad", GroupedWeightGrad},
    {"head_loss", HeadLoss},
    {"head_loss_grad", HeadLossGrad},
    {"join_blocks", JoinBlocks},
    {"join_losses", JoinLosses},
    {"keep_rows", KeepRows},
    {"keeping_attention", Attention},
    {"keeping_swiglu", KeepingSwiglu},
    {"latent_cache_write", LatentCacheWrite},
    {"latent_heads", LatentHeads},
    {"latent_heads_grad", LatentHeadsGrad},
    {"later_offsets", LaterOffsets},
    {"linear", Linear},
    {"linear_bias_grad", LinearBiasGrad},
    {"linear_input_grad", LinearInputGrad},
    {"linear_weight_grad", LinearWeightGrad},
    {"live_counts", LiveCounts},
    {"locate_rows", LocateRows},
    {"normed_linear", NormedLinear},
    {"own_experts", OwnExperts},
    {"own_ids", OwnIds},
    {"packed_gemm", PackedGemm},
    {"packed_routed_experts", PackedRoutedExperts, PackedRoutedExpertsWorkspace},
    {"packed_swiglu", PackedSwiglu},
    {"paged_attention", PagedAttention},
    {"paged_latent_attention", PagedLatentAttention},
    {"pick_ranks", PickRanks},
    {"pick_replicas", PickReplicas},
    {"quantise_columns", QuantiseColumns},
    {"quantise_rows", QuantiseRows},
    {"quantise_weights", QuantiseWeights},
    {"restore_rows", RestoreRows},
    {"rms_norm", RmsNorm},
    {"rms_norm_grad", RmsNormGrad, RmsNormGradWorkspace},
    {"rms_norm_input_grad", RmsNormInputGrad},
    {"rms_norm_weight_grad", RmsNormWeightGrad, RmsNormWeightGradWorkspace},
    {"rope", Rope},
    {"rope_grad", RopeGrad},
    {"route", Route},
    {"route_grad", RouteGrad},
    {"route_quantise", RouteQuantise},
    {"routed_bias_grad", RoutedBiasGrad},
    {"routed_experts", RoutedExperts, RoutedExpertsWorkspace},
    {"routed_swiglu_grad", RoutedSwigluGrad},
    {"router_losses", RouterLosses},
    {"router_losses_grad", RouterLossesGrad},
    {"row_squares", RowSquares},
    {"row_squares_grad", RowSquaresGrad},
    {"sample", Sample, SampleWorkspace},
    {"scaled_dispatch", ScaledDispatch},
    {"scaled_gemm", ScaledGemm},
    {"scaled_routed_experts", ScaledRoutedExperts, ScaledRoutedExpertsWorkspace},
    {"scaled_scatter_rows", ScaledScatterRows},
    {"scaled_swiglu", ScaledSwiglu},
    {"scaled_weight_grad", ScaledWeightGrad},
    {"scales_from_amax", ScalesFromAmax},
    {"scatter_rows", ScatterRows},
    {"sgd", Sgd},
    {"shard_norm", ShardNorm},
    {"shard_norm_grad", ShardNormGrad},
    {"sigmoid_gate", SigmoidGate},
    {"sigmoid_gate_grad", SigmoidGateGrad},
    {"slice", Slice},
    {"slice_grad", SliceGrad},
    {"split_blocks", SplitBlocks},
    {"split_heads", SplitHeads},
    {"split_heads_grad", SplitHeadsGrad, SplitHeadsGradWorkspace},
    {"spread_offsets", SpreadOffsets},
    {"sum_blocks", SumBlocks},
    {"sum_rows", SumRows},
    {"sum_squares", SumSquares},
    {"swiglu", Swiglu},
    {"swiglu_grad", SwigluGrad},
    {"take_rows", TakeRows},
};

Kernel Prepare(const Entry& entry, const Problem& problem, ThreadPool& pool) {
  const auto launch = [&entry, &pool, attributes = problem.attributes,
                       activation = problem.activation](Stream&, const Call& call) {
    entry.compute({call, attributes, pool, activation});
    return OkStatus();
  };
  return {launch, entry.workspace_bytes == nullptr ? 0 : entry.workspace_bytes(problem)};
}

}  // namespace
}  // namespace reference

void AddReferenceVariants(KernelTable& table, ThreadPool& pool) {
  for (const reference::Entry& entry : reference::kEntries) {
    table.Add({.op = entry.op,
               .name = "reference",
               .portable = true,
               .prepare = [&entry, &pool](const Problem& problem) {
                 return reference::Prepare(entry, problem, pool);
               }});
  }
}

}  // namespace moe::cpu
