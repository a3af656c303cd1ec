#include "engine/tools/plan_report.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/model.h"
#include "engine/serving_program.h"
#include "engine/tools/json.h"
#include "engine/train/program.h"
#include "graph/passes/split.h"
#include "graph/validate.h"
#include "ops/base/arithmetic.h"
#include "serialization/quantisation.h"

namespace moe::tools {
namespace {

// A plan depends on the size of the KV cache, so a report assumes sequences of this length.
constexpr int64_t kUsualLength = 4096;

constexpr Link kBetweenCpus = {.bytes_per_second = 1e10, .latency_seconds = 3e-5};
// NCCL is held to this many multiprocessors.
constexpr Link kBetweenGpus = {
    .bytes_per_second = 1.5e11, .latency_seconds = 2e-5, .multiprocessors = 8};

struct Planned {
  Graph graph;  // For the names of its values.
  Plan plan;
  bool decode = false;
};

StatusOr<Target> Imagine(Target target, const PlanRequest& request) {
  MOE_REQUIRE(request.ranks >= 1 && request.ranks <= kMaxRanks, "ranks is ", request.ranks,
              ", expected 1 to ", kMaxRanks);
  MOE_RETURN_IF_ERROR(CheckTensorRanks(request.tensor_ranks, request.ranks));
  const Link& given = request.link;
  for (const double figure : {given.bytes_per_second, given.latency_seconds}) {
    MOE_REQUIRE(std::isfinite(figure) && figure >= 0, "a figure of the link is ", figure,
                ", expected 0 (the default) or more");
  }
  if (request.as_h100) target.planning.speeds = kGpuSpeeds;
  Link link = target.planning.speeds.multiprocessors > 0 ? kBetweenGpus : kBetweenCpus;
  if (given.bytes_per_second > 0) link.bytes_per_second = given.bytes_per_second;
  if (given.latency_seconds > 0) link.latency_seconds = given.latency_seconds;
  return target.Imagine(request.ranks, link, request.tensor_ranks);
}

StatusOr<Planned> PlanGraph(Graph graph, const Target& target, int64_t tokens) {
  Sizes bucket;
  bucket[Symbol::kTokens] = tokens;
  Graph named{.values = graph.values};
  MOE_ASSIGN_OR_RETURN(Plan plan, target.MakePlan(std::move(graph), bucket));
  return Planned{std::move(named), std::move(plan)};
}

StatusOr<Planned> PlanModel(const Checkpoint& checkpoint, const Target& target,
                            const PlanRequest& request) {
  const int64_t tokens = request.tokens;
  if (request.train) {
    const TrainingOptions options{
        .max_tokens = tokens, .recompute = request.recompute, .fp8 = request.fp8};
    MOE_ASSIGN_OR_RETURN(TrainingProgram program,
                         TrainingProgram::Make(Widened(checkpoint), target, options));
    MOE_ASSIGN_OR_RETURN(Graph step, program.StepGraph(/*add=*/false));
    const int64_t bucket = std::exchange(program, {}).bucket[Symbol::kTokens];
    return PlanGraph(std::move(step), target, bucket);
  }
  MOE_ASSIGN_OR_RETURN(Graph graph, GraphFor(checkpoint, target));
  const StatusOr<LanguageInfo> info = LanguageInfo::Of(checkpoint);
  if (!info.ok()) {
    if (request.decode) return info.status();
    return PlanGraph(std::move(graph), target, request.ranks > 1 ? SplittableSize(tokens) : tokens);
  }

  const bool decode = request.decode || tokens == 1;
  const int64_t length = std::min(info->context_length, std::max(tokens, kUsualLength));
  MOE_REQUIRE(tokens <= kMaxSequences * (decode ? 1 : length), "a step of ", tokens,
              " tokens is more than one context can hold: at most ", kMaxSequences, " sequences, ",
              decode ? "which decode one token each" : Cat("of ", length, " tokens each"));
  const ContextOptions options{.max_sequences = decode ? tokens : CeilDiv(tokens, length),
                               .max_length = length,
                               .chunk_tokens = tokens};
  MOE_ASSIGN_OR_RETURN(ServingProgram program,
                       ServingProgram::Make(checkpoint, std::move(graph), target, options));
  // On several ranks a context rounds its largest bucket up, so that it can be split.
  const int64_t bucket = decode ? tokens : program.options.chunk_tokens;
  MOE_ASSIGN_OR_RETURN(Plan plan, program.MakePlan(target, bucket, decode));
  return Planned{std::move(program.graph), std::move(plan), decode};
}

Json OperandsOf(const Planned& planned, std::span<const Operand> operands) {
  Json json = Json::array();
  for (const Operand& operand : operands) {
    if (operand.value == kAbsent) continue;
    // The passes add temporaries that the graph lacks.
    const bool known = operand.value < std::ssize(planned.graph.values);
    const Dims dims = operand.type.Resolve(planned.plan.bucket);
    json.push_back(
        {{"value", known ? planned.graph.Label(operand.value) : Cat("%", operand.value)},
         {"dtype", NameOf(operand.type.dtype)},
         {"shape", std::vector(dims.begin(), dims.end())},
         {"offset", operand.region.slot == kArena ? Json(operand.region.offset) : Json()},
         {"bytes", operand.region.bytes}});
  }
  return json;
}

Json StepOf(const Planned& planned, const Step& step, int waits_for) {
  return {{"op", step.name},
          {"stream", NameOf(step.stream)},
          {"chunk", step.chunk},
          {"waits_for", waits_for >= 0 ? Json(waits_for) : Json()},
          {"variant", step.variant},
          {"tile", step.tile},
          {"inputs", OperandsOf(planned, step.inputs)},
          {"outputs", OperandsOf(planned, step.outputs)},
          {"workspace", {{"offset", step.workspace.offset}, {"bytes", step.workspace.bytes}}},
          {"flops", step.cost.flops},
          {"bytes", step.cost.bytes},
          {"sent_bytes", step.cost.sent_bytes},
          {"predicted_start_us", 1e6 * step.predicted_start},
          {"predicted_us", 1e6 * step.predicted_seconds}};
}

// Records and waits become `waits_for`: the index of a step of the other stream.
Json StepsOf(const Planned& planned) {
  Json json = Json::array();
  std::vector<int> recorded_after(planned.plan.events, -1);
  std::array<int, kStreamCount> latest = {-1, -1};
  std::array<int, kStreamCount> awaited = {-1, -1};
  for (const Step& step : planned.plan.steps) {
    const int stream = static_cast<int>(step.stream);
    if (step.works()) {
      latest[stream] = static_cast<int>(json.size());
      json.push_back(StepOf(planned, step, std::exchange(awaited[stream], -1)));
    } else if (step.kind == Step::Kind::kRecord) {
      recorded_after[step.event] = latest[stream];
    } else {
      awaited[stream] = std::max(awaited[stream], recorded_after[step.event]);
    }
  }
  return json;
}

void AddTotals(const Plan& plan, Json& json) {
  double sent_bytes = 0;
  for (const Step& step : plan.steps) sent_bytes += step.cost.sent_bytes;
  json["arena_bytes"] = plan.arena_bytes;
  json["saved_bytes"] = plan.saved_bytes;
  json["resends"] = plan.resends;
  json["chunks"] = plan.chunks;
  json["keeps_own"] = plan.keeps_own;
  json["sent_bytes"] = sent_bytes;
  json["predicted_us"] = 1e6 * plan.predicted_seconds;
}

void AddSerialTotals(const Plan& serial, Json& json) {
  std::array<double, kStreamCount> busy{};
  for (const Step& step : serial.steps) {
    busy[static_cast<int>(step.stream)] += step.predicted_seconds;
  }
  json["predicted_serial_us"] = 1e6 * serial.predicted_seconds;
  json["predicted_compute_us"] = 1e6 * busy[static_cast<int>(StreamKind::kCompute)];
  json["predicted_transfer_us"] = 1e6 * busy[static_cast<int>(StreamKind::kCollective)];
}

}  // namespace

StatusOr<std::string> PlanAsJson(const Checkpoint& checkpoint, const Target& target,
                                 const PlanRequest& request) {
  MOE_REQUIRE(request.tokens >= 1 && request.tokens <= kMaxTokens, "tokens is ", request.tokens,
              ", expected 1 to ", kMaxTokens);
  MOE_REQUIRE(!request.train || !request.decode, "a plan cannot both train and decode");
  MOE_REQUIRE(request.train || !request.recompute, "only a plan that trains can recompute");
  MOE_REQUIRE(request.train || request.fp8 == Fp8Recipe::kNone,
              "only a plan that trains has an FP8 recipe");
  MOE_ASSIGN_OR_RETURN(Target imagined, Imagine(target, request));
  MOE_ASSIGN_OR_RETURN(Planned planned, PlanModel(checkpoint, imagined, request));

  Json json = Header(target);
  json["tokens"] = request.tokens;
  json["bucket_tokens"] = planned.plan.bucket[Symbol::kTokens];
  json["decode"] = planned.decode;
  json["train"] = request.train;
  json["recompute"] = request.recompute;
  json["fp8"] = NameOf(request.fp8);
  json["ranks"] = request.ranks;
  json["tensor_parallel"] = request.tensor_ranks;
  json["link_bytes_per_second"] = imagined.planning.link.bytes_per_second;
  json["link_latency_seconds"] = imagined.planning.link.latency_seconds;
  json["predicted_for"] = imagined.planning.speeds.multiprocessors > 0 ? "H100" : "CPU";
  AddTotals(planned.plan, json);
  Json steps = request.summary ? Json() : StepsOf(planned);
  // On one rank the plan is the serial one.
  if (request.ranks > 1) {
    planned = {};  // So that the two are never held at once.
    imagined.planning.overlap = {.enabled = false};
    MOE_ASSIGN_OR_RETURN(planned, PlanModel(checkpoint, imagined, request));
  }
  AddSerialTotals(planned.plan, json);
  if (!request.summary) json["steps"] = std::move(steps);
  return Dump(json);
}

}  // namespace moe::tools
