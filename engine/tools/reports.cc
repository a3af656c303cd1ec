#include "engine/tools/reports.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/model.h"
#include "engine/serving_program.h"
#include "engine/tools/footprint.h"
#include "graph/validate.h"
#include "ops/base/arithmetic.h"

namespace moe::tools {
namespace {

using Json = nlohmann::ordered_json;

// A plan depends on the size of the KV cache, so a report assumes sequences of this length.
constexpr int64_t kUsualLength = 4096;

// Strings from a file need not be UTF-8.
std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json Header(const Target& target) {
  return {{"device", target.device->info().kind},
          {"device_name", target.device->info().name},
          {"dtype", NameOf(target.dtype)}};
}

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

void AddContents(const Checkpoint& checkpoint, Json& json) {
  const Graph& graph = checkpoint.graph;
  json["tensors"] = Json::array();
  for (const ValueId id : graph.WithRole(Role::kParameter)) {
    const std::string& name = graph.values[id].name;
    const Dims& dims = graph.values[id].type.dims;
    json["tensors"].push_back({{"name", name},
                               {"dtype", NameOf(checkpoint.tensors.at(name).dtype())},
                               {"shape", std::vector(dims.begin(), dims.end())}});
  }
  json["files"] = Json::object();
  for (const auto& [name, blob] : checkpoint.blobs) json["files"][name] = blob.bytes.size();
}

Json OperandsOf(const Graph& graph, const Plan& plan, std::span<const Operand> operands) {
  Json json = Json::array();
  for (const Operand& operand : operands) {
    if (operand.value == kAbsent) continue;
    // Fusion adds temporaries that `graph` lacks.
    const bool known = operand.value < std::ssize(graph.values);
    const Dims dims = operand.type.Resolve(plan.bucket);
    json.push_back(
        {{"value", known ? graph.Label(operand.value) : Cat("%", operand.value)},
         {"dtype", NameOf(operand.type.dtype)},
         {"shape", std::vector(dims.begin(), dims.end())},
         {"offset", operand.region.slot == kArena ? Json(operand.region.offset) : Json()},
         {"bytes", operand.region.bytes}});
  }
  return json;
}

Json StepOf(const Graph& graph, const Plan& plan, const Step& step) {
  if (step.kind != Step::Kind::kLaunch) {
    return {{"op", step.kind == Step::Kind::kRecord ? "record" : "wait"},
            {"stream", NameOf(step.stream)},
            {"event", step.event}};
  }
  return {{"op", step.op->name},
          {"stream", NameOf(step.stream)},
          {"variant", step.variant},
          {"inputs", OperandsOf(graph, plan, step.inputs)},
          {"outputs", OperandsOf(graph, plan, step.outputs)},
          {"workspace", {{"offset", step.workspace.offset}, {"bytes", step.workspace.bytes}}},
          {"flops", step.cost.flops},
          {"bytes", step.cost.bytes}};
}

std::string Report(const Target& target, const Graph& graph, const Plan& plan, bool decode) {
  Json json = Header(target);
  json["tokens"] = plan.bucket[Symbol::kTokens];
  json["decode"] = decode;
  json["arena_bytes"] = plan.arena_bytes;
  Json& steps = json["steps"] = Json::array();
  for (const Step& step : plan.steps) steps.push_back(StepOf(graph, plan, step));
  return Dump(json);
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

StatusOr<std::string> PlanAsJson(const Checkpoint& checkpoint, const Target& target, int64_t tokens,
                                 bool decode) {
  MOE_REQUIRE(tokens >= 1 && tokens <= kMaxTokens, "tokens is ", tokens, ", expected 1 to ",
              kMaxTokens);
  MOE_ASSIGN_OR_RETURN(Graph graph, GraphFor(checkpoint, target));
  const StatusOr<LanguageInfo> info = LanguageInfo::Of(checkpoint);
  if (!info.ok()) {
    if (decode) return info.status();
    Sizes bucket;
    bucket[Symbol::kTokens] = tokens;
    MOE_ASSIGN_OR_RETURN(const Plan plan, target.MakePlan(graph, bucket));
    return Report(target, graph, plan, decode);
  }

  decode = decode || tokens == 1;
  const int64_t length = std::min(info->context_length, std::max(tokens, kUsualLength));
  const ContextOptions options{.max_sequences = decode ? tokens : CeilDiv(tokens, length),
                               .max_length = length,
                               .chunk_tokens = tokens};
  MOE_ASSIGN_OR_RETURN(const ServingProgram program,
                       ServingProgram::Make(checkpoint, std::move(graph), target, options));
  MOE_ASSIGN_OR_RETURN(const Plan plan, program.MakePlan(target, tokens, decode));
  return Report(target, program.graph, plan, decode);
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

}  // namespace moe::tools
