#include "engine/tools/footprint.h"

#include <algorithm>

#include "engine/model.h"
#include "engine/serving_program.h"

namespace moe::tools {
namespace {

Footprint WeightsOf(const Graph& graph) {
  const Uses uses(graph);
  Footprint footprint;
  for (const ValueId id : graph.WithRole(Role::kParameter)) {
    const auto read_only_by = [&](std::string_view op) {
      return std::ranges::all_of(uses.consumers[id], [&](int n) { return graph.nodes[n].Is(op); });
    };
    const int64_t bytes = graph.values[id].type.Bytes();
    footprint.weights += bytes;
    if (read_only_by("embedding")) continue;
    (read_only_by("grouped_gemm") ? footprint.expert_weights : footprint.dense_weights) += bytes;
  }
  return footprint;
}

}  // namespace

StoredSize StoredSizeOf(const Checkpoint& checkpoint) {
  StoredSize size;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    size.parameters += tensor.elements();
    for (const Piece& piece : tensor.pieces) size.bytes += piece.elements() * SizeOf(piece.dtype);
  }
  return size;
}

StatusOr<Footprint> FootprintOf(const Checkpoint& checkpoint, const Target& target) {
  MOE_ASSIGN_OR_RETURN(Graph graph, GraphFor(checkpoint, target));
  Footprint footprint = WeightsOf(graph);
  if (!LanguageInfo::Of(checkpoint).ok()) return footprint;

  MOE_ASSIGN_OR_RETURN(const ServingProgram program,
                       ServingProgram::Make(checkpoint, std::move(graph), target, {}));
  MOE_ASSIGN_OR_RETURN(const Plan plan,
                       program.MakePlan(target, program.options.chunk_tokens, /*decode=*/false));
  footprint.cache = program.CacheBytes();
  footprint.cache_per_token = footprint.cache / program.options.cache_tokens;
  footprint.arena = plan.arena_bytes;
  return footprint;
}

}  // namespace moe::tools
