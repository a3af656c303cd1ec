#include "scheduler/gates.h"

#include <unordered_map>

#include "graph/passes/arrivals.h"
#include "graph/passes/fuse.h"

namespace moe {

void FuseAndGate(Schedule& schedule, const Selector& kernels, bool follow) {
  Graph& graph = schedule.graph;
  const auto is_tuned = [&](const Node& node) {
    return kernels.HasTuned(graph.ProblemOf(node, schedule.sizes));
  };
  if (!follow) return Fuse(graph, is_tuned);

  const auto can_follow = [&](const Node& node) {
    Problem problem = graph.ProblemOf(node, schedule.sizes);
    problem.follows = true;
    return kernels.HasTuned(problem);
  };
  const Arrivals arrivals(graph);
  Fuse(graph, [&](const Node& node) {
    return is_tuned(node) || (arrivals.GatheredBy(node) && can_follow(node));
  });
  schedule.follows = GateDispatches(graph, can_follow);
}

void ShutGates(Schedule& schedule) {
  std::vector<Node>& nodes = schedule.graph.nodes;
  std::unordered_map<ValueId, Node> shutters;  // By the counts that their dispatches receive.
  for (const Node& node : nodes) {
    if (node.gate != kAbsent && node.op->collective) shutters[node.inputs[1]] = ShutGateOf(node);
  }
  const Timeline open = std::exchange(schedule.timeline, {.total = schedule.timeline.total});
  const auto append = [&](Node node, double start, double seconds) {
    nodes.push_back(std::move(node));
    schedule.timeline.starts.push_back(start);
    schedule.timeline.seconds.push_back(seconds);
  };
  for (size_t index = 0; Node & node : std::exchange(nodes, {})) {
    if (node.op->collective && shutters.contains(node.outputs[0]))
      append(shutters[node.outputs[0]], open.starts[index], 0);
    append(std::move(node), open.starts[index], open.seconds[index]);
    ++index;
  }
}

}  // namespace moe
