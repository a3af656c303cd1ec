#include "engine/tools/reports.h"

#include <cmath>
#include <map>

#include "engine/serving_program.h"
#include "engine/tools/footprint.h"
#include "engine/tools/json.h"
#include "serialization/quantisation.h"

namespace moe::tools {
namespace {

Json AttributesOf(const Attributes& attributes) {
  Json json = Json::object();
  for (const auto& [name, attribute] : attributes) {
    json[name] = std::visit([](const auto& value) { return Json(value); }, attribute);
  }
  return json;
}

Json LabelsOf(const Graph& graph, std::span<const ValueId> ids) {
  Json json = Json::array();
  for (const ValueId id : ids) json.push_back(id == kAbsent ? Json() : Json(graph.Label(id)));
  return json;
}

Json ValuesOf(const Graph& graph, Role role) {
  Json json = Json::array();
  for (const ValueId id : graph.WithRole(role)) {
    json.push_back({{"name", graph.values[id].name}, {"type", Cat(graph.values[id].type)}});
  }
  return json;
}

void AddGraph(const Graph& graph, Json& json) {
  std::map<std::string, int64_t> counts;
  Json nodes = Json::array();
  for (const Node& node : graph.nodes) {
    ++counts[std::string(node.op->name)];
    nodes.push_back({{"op", node.op->name},
                     {"inputs", LabelsOf(graph, node.inputs)},
                     {"outputs", LabelsOf(graph, node.outputs)},
                     {"attributes", AttributesOf(node.attributes)}});
  }
  json["inputs"] = ValuesOf(graph, Role::kInput);
  json["outputs"] = ValuesOf(graph, Role::kOutput);
  json["ops"] = counts;
  json["nodes"] = std::move(nodes);
}

Json QuantisationOf(const Quantised& tensor) {
  const Dims block = tensor.scheme.BlockShape(tensor.dims);
  return {{"scheme", tensor.scheme.name},
          {"block_shape", std::vector(block.begin(), block.end())},
          {"scale_dtype", NameOf(tensor.scales.dtype())}};
}

void AddContents(const Checkpoint& checkpoint, Json& json) {
  const Graph& graph = checkpoint.graph;
  json["tensors"] = Json::array();
  for (const ValueId id : graph.WithRole(Role::kParameter)) {
    const std::string& name = graph.values[id].name;
    const Dims& dims = graph.values[id].type.dims;
    const StoredTensor& stored = checkpoint.tensors.at(name);
    const Quantised* quantised = stored.quantised.get();
    json["tensors"].push_back({{"name", name},
                               {"dtype", NameOf((quantised ? quantised->codes : stored).dtype())},
                               {"shape", std::vector(dims.begin(), dims.end())}});
    if (quantised != nullptr) json["tensors"].back()["quantisation"] = QuantisationOf(*quantised);
  }
  int64_t state_bytes = 0;
  for (const auto& [name, moment] : checkpoint.state) {
    state_bytes += moment.elements() * SizeOf(moment.dtype());
  }
  json["state"] = {{"tensors", checkpoint.state.size()}, {"bytes", state_bytes}};
  json["metadata"] = AttributesOf(checkpoint.metadata);
  json["files"] = Json::object();
  for (const auto& [name, blob] : checkpoint.blobs) json["files"][name] = blob.bytes.size();
}

}  // namespace

StatusOr<std::string> DescribeAsJson(const Checkpoint& checkpoint, const Target& target) {
  MOE_ASSIGN_OR_RETURN(const Footprint footprint, FootprintOf(checkpoint, target));
  const StoredSize stored = StoredSizeOf(checkpoint);
  Json json = {{"family", checkpoint.metadata.String("family")},
               {"parameters", stored.parameters},
               {"stored_bytes", stored.bytes}};
  if (const StatusOr<LanguageInfo> info = LanguageInfo::Of(checkpoint); info.ok()) {
    json["vocabulary"] = info->vocabulary;
    json["context_length"] = info->context_length;
    json["moe_layers"] = info->moe_layers;
    json["experts"] = info->experts;
    json["top_k"] = info->top_k;
    json["stop_tokens"] = checkpoint.metadata.Ints("stop_tokens");
  }
  Json& memory = json["memory"] = Header(target);
  memory["weight_bytes"] = footprint.weights;
  memory["expert_weight_bytes"] = footprint.expert_weights;
  memory["dense_weight_bytes"] = footprint.dense_weights;
  memory["cache_bytes_per_token"] = footprint.cache_per_token;
  memory["cache_bytes"] = footprint.cache;
  memory["arena_bytes"] = footprint.arena;
  AddContents(checkpoint, json);
  AddGraph(checkpoint.graph, json);
  return Dump(json);
}

std::string ToJson(const Target& target, const Ceilings& ceilings) {
  Json json = Header(target);
  json["flops_per_second"] = ceilings.flops_per_second;
  json["bytes_per_second"] = ceilings.bytes_per_second;
  return Dump(json);
}

std::string ToJson(const LayerTiming& timing) {
  Json json = {{"us", 1e6 * timing.seconds},
               {"touched_experts", timing.touched_experts},
               {"flops", timing.least.flops},
               {"bytes", timing.least.bytes}};
  for (const auto& [op, variant, seconds] : timing.launches) {
    json["steps"].push_back({{"op", op}, {"variant", variant}, {"us", 1e6 * seconds}});
  }
  return Dump(json);
}

std::string ToJson(const Target& target, double link_bytes_per_second, const OverlapTiming& timing,
                   const std::string& trace) {
  Json json = Header(target);
  json["link_bytes_per_second"] = link_bytes_per_second;
  json["sent_bytes"] = std::llround(timing.sent_bytes);
  json["compute_us"] = 1e6 * timing.compute;
  json["transfer_us"] = 1e6 * timing.transfer;
  json["serial_us"] = 1e6 * timing.serial;
  json["overlapped_us"] = 1e6 * timing.overlapped;
  json["predicted_us"] = 1e6 * timing.predicted;
  json["hidden_share"] = timing.hidden();
  json["chunks"] = timing.chunks;
  json["keeps_own"] = timing.keeps_own;
  json["resends"] = timing.resends;
  json["transport"] = timing.peer_memory ? "peer" : "padded";
  json["follows"] = timing.follows;
  json["slices"] = timing.slices;
  if (!trace.empty()) json["trace"] = trace;
  return Dump(json);
}

}  // namespace moe::tools
