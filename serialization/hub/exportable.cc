#include "serialization/hub/exportable.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "serialization/hub/companions.h"
#include "serialization/storable.h"

namespace moe::hub {
namespace {

Status CheckEachHasAPlace(const Graph& graph, const Graph& expected, std::string_view family) {
  std::set<std::string_view> places;
  for (const Value& value : expected.values) places.insert(value.name);
  for (const ValueId id : graph.WithRole(Role::kParameter)) {
    const std::string& name = graph.values[id].name;
    if (places.contains(name)) continue;
    return Unsupported(
        "cannot export: a ", family, " model has no place for the parameter ", Quoted(name),
        name.ends_with("router_bias")
            ? ", which bias balancing adds; train with the balance loss instead, or keep the .moe"
            : "");
  }
  return OkStatus();
}

bool IsSameGraph(const Graph& a, const Graph& b) {
  const auto same_value = [](const Value& x, const Value& y) {
    return x.name == y.name && x.role == y.role && x.type == y.type;
  };
  const auto same_node = [](const Node& x, const Node& y) {
    return x.op == y.op && x.inputs == y.inputs && x.outputs == y.outputs &&
           x.attributes == y.attributes;
  };
  return std::ranges::equal(a.values, b.values, same_value) &&
         std::ranges::equal(a.nodes, b.nodes, same_node);
}

// A folder does not store them: transformers computes them from the config.
Status CheckFrequencies(const StoredTensor& stored, std::span<const float> expected) {
  constexpr float kRounding = 1e-5F;
  return stored.Read(DType::kF32, [&](std::span<const std::byte> chunk) {
    for (; !chunk.empty(); chunk = chunk.subspan(sizeof(float)), expected = expected.subspan(1)) {
      float frequency = 0;
      std::memcpy(&frequency, chunk.data(), sizeof(frequency));
      if (std::abs(frequency - expected[0]) <= kRounding * expected[0]) continue;
      return Unsupported("cannot export: rope_frequencies are not those that config.json gives");
    }
    return OkStatus();
  });
}

}  // namespace

StatusOr<ModelSpec> ExportableSpec(const Checkpoint& checkpoint) {
  MOE_RETURN_IF_ERROR(CheckStorable(checkpoint));
  const auto config = checkpoint.blobs.find(kConfigFile);
  if (config == checkpoint.blobs.end()) {
    return Unsupported("cannot export: the model has no config.json, so its graph is of no family ",
                       "that transformers knows; save it as a .moe file instead");
  }
  StatusOr<ModelSpec> spec = ReadModelSpec(config->second.bytes);
  if (!spec.ok()) return Within(kConfigFile, spec.status());
  // An import unties a head that differs from the embedding.
  if (checkpoint.tensors.contains("head")) spec->decoder.tied_head = false;

  MOE_ASSIGN_OR_RETURN(const Graph expected, BuildDecoder(spec->decoder));
  const std::string_view family = spec->family->model_type;
  MOE_RETURN_IF_ERROR(CheckEachHasAPlace(checkpoint.graph, expected, family));
  if (!IsSameGraph(checkpoint.graph, expected)) {
    return Unsupported("cannot export: the graph is not the ", family, " model of its config.json");
  }
  MOE_RETURN_IF_ERROR(
      CheckFrequencies(checkpoint.tensors.at("rope_frequencies"), spec->rope.frequencies));
  MOE_RETURN_IF_ERROR(CheckTokenizerFiles(checkpoint));
  return spec;
}

}  // namespace moe::hub
