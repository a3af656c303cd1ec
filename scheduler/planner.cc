#include "scheduler/planner.h"

#include <algorithm>

#include "graph/passes/fuse.h"
#include "scheduler/arena.h"
#include "scheduler/checker.h"
#include "scheduler/ordering.h"

namespace moe {
namespace {

StatusOr<Step> MakeLaunch(const Graph& graph, const Node& node, const Sizes& bucket,
                          const KernelTable& kernels, const KernelPolicy& policy) {
  const Problem problem = graph.ProblemOf(node, bucket);
  const Variant* variant = kernels.Select(problem, policy);
  if (variant == nullptr) return Unsupported("this device has no kernel for it");

  Step step{
      .stream = node.stream, .op = node.op, .variant = variant->name, .cost = CostOf(problem)};
  MOE_ASSIGN_OR_RETURN(step.kernel, variant->prepare(problem));
  const auto operand = [&](ValueId id, bool written) -> Operand {
    if (id == kAbsent) return {};
    const Value& value = graph.values[id];
    const Slot slot = value.role == Role::kTemporary ? kArena : id;
    return {id,
            value.type,
            {slot, 0, value.type.Bytes(bucket)},
            written,
            value.role == Role::kParameter};
  };
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    step.inputs.push_back(operand(node.inputs[i], node.op->inputs[i].updated));
  }
  for (const ValueId id : node.outputs) step.outputs.push_back(operand(id, true));
  return step;
}

// Gives each temporary and workspace its offset, and returns the size of the arena.
int64_t PlaceBuffers(const Graph& graph, const Ordering& ordering, std::vector<Step>& launches) {
  struct Placement {
    int64_t offset = 0;
    int uses_left = 0;
    Clock last_use = kStart;
  };
  std::vector<Placement> placements(graph.values.size());
  const Uses uses(graph);
  Arena arena;
  for (int index = 0; index < launches.size(); ++index) {
    Step& step = launches[index];
    const int stream = static_cast<int>(step.stream);
    const Clock& after = ordering.after[index];
    for (const Operand& output : step.outputs) {
      if (output.region.slot != kArena) continue;
      placements[output.value] = {arena.Allocate(output.region.bytes, after),
                                  1 + static_cast<int>(uses.consumers[output.value].size())};
    }
    if (const int64_t bytes = step.kernel.workspace_bytes; bytes > 0) {
      step.workspace = {kArena, arena.Allocate(bytes, after), bytes};
      Clock last_use = kStart;
      last_use[stream] = index;
      arena.Release(step.workspace.offset, last_use);
    }
    for (std::vector<Operand>* operands : {&step.inputs, &step.outputs}) {
      for (Operand& operand : *operands) {
        if (operand.value == kAbsent || operand.region.slot != kArena) continue;
        Placement& placement = placements[operand.value];
        operand.region.offset = placement.offset;
        placement.last_use[stream] = index;
        if (--placement.uses_left == 0) arena.Release(placement.offset, placement.last_use);
      }
    }
  }
  return arena.bytes();
}

// Lays the launches out with the records and waits between them.
void AppendSteps(std::vector<Step> launches, const Ordering& ordering, Plan& plan) {
  const auto record = [&](StreamKind stream) {
    plan.steps.push_back({.kind = Step::Kind::kRecord, .stream = stream, .event = plan.events});
    return plan.events++;
  };
  const auto wait = [&](StreamKind stream, int event) {
    plan.steps.push_back({.kind = Step::Kind::kWait, .stream = stream, .event = event});
  };

  std::map<int, int> events;  // By the node that each follows.
  for (const int node : ordering.waits_for) events.emplace(node, 0);
  events.emplace(ordering.unjoined, 0);

  const auto first = std::ranges::find(launches, StreamKind::kCollective, &Step::stream);
  if (first != launches.end() && ordering.waits_for[first - launches.begin()] < 0) {
    wait(StreamKind::kCollective, record(StreamKind::kCompute));
  }
  for (int index = 0; index < launches.size(); ++index) {
    const StreamKind stream = launches[index].stream;
    if (const int awaited = ordering.waits_for[index]; awaited >= 0) wait(stream, events[awaited]);
    plan.steps.push_back(std::move(launches[index]));
    if (events.contains(index)) events[index] = record(stream);
  }
  if (ordering.unjoined >= 0) wait(StreamKind::kCompute, events[ordering.unjoined]);
}

}  // namespace

StatusOr<Plan> MakePlan(Graph graph, const Sizes& bucket, const KernelTable& kernels,
                        const KernelPolicy& policy) {
  Fuse(graph, [&](const Node& fused) {
    const Variant* variant = kernels.Select(graph.ProblemOf(fused, bucket), policy);
    return variant != nullptr && !variant->portable;
  });

  std::vector<Step> launches;
  for (const Node& node : graph.nodes) {
    StatusOr<Step> launch = MakeLaunch(graph, node, bucket, kernels, policy);
    if (!launch.ok()) return Within(Cat("op ", node.op->name), launch.status());
    launches.push_back(*std::move(launch));
  }
  const Ordering ordering(graph);
  Plan plan{.bucket = bucket, .arena_bytes = PlaceBuffers(graph, ordering, launches)};
  AppendSteps(std::move(launches), ordering, plan);
  MOE_RETURN_IF_ERROR(CheckPlan(plan));
  return plan;
}

std::vector<int64_t> BucketSizes(int64_t largest) {
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size < largest; size *= 2) sizes.push_back(size);
  sizes.push_back(largest);
  return sizes;
}

}  // namespace moe
