#include "engine/tools/footprint.h"

#include <algorithm>

#include "engine/model.h"
#include "engine/serving_program.h"
#include "serialization/quantisation.h"

namespace moe::tools {
namespace {

Footprint WeightsOf(const Graph& graph) {
  const Uses uses(graph);
  const std::vector<ValueId> experts = ExpertWeights(graph);
  Footprint footprint;
  for (const ValueId id : graph.WithRole(Role::kParameter)) {
    const auto read_only_by = [&](std::string_view op) {
      return std::ranges::all_of(uses.consumers[id], [&](int n) { return graph.nodes[n].Is(op); });
    };
    const int64_t bytes = graph.values[id].type.Bytes();
    footprint.weights += bytes;
    if (std::ranges::binary_search(experts, id)) {
      footprint.expert_weights += bytes;
    } else if (!read_only_by("embedding")) {
      footprint.dense_weights += bytes;
    }
  }
  return footprint;
}

int64_t StoredBytesOf(const StoredTensor& tensor) {
  if (tensor.quantised) {
    return StoredBytesOf(tensor.quantised->codes) + StoredBytesOf(tensor.quantised->scales);
  }
  int64_t bytes = 0;
  for (const Piece& piece : tensor.pieces) bytes += piece.elements() * SizeOf(piece.dtype);
  return bytes;
}

}  // namespace

StoredSize StoredSizeOf(const Checkpoint& checkpoint) {
  StoredSize size;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    size.parameters += tensor.elements();
    size.bytes += StoredBytesOf(tensor);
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
