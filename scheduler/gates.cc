#include "scheduler/gates.h"

#include <map>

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
  GatherOverflow(graph, can_follow);
  const Arrivals arrivals(graph);
  Fuse(graph, [&](const Node& node) {
    return is_tuned(node) || (arrivals.GatheredBy(node) && can_follow(node));
  });
  schedule.follows = GateDispatches(graph, can_follow);
}

void ShutGates(Schedule& schedule) {
  std::vector<Node>& nodes = schedule.graph.nodes;
  const Uses uses(schedule.graph);
  std::multimap<int, Node> shutters;  // By the node that each comes before.
  std::map<int, int> first_of_stage;
  for (int index = 0; index < nodes.size(); ++index) {
    const Node& node = nodes[index];
    if (node.gate == kAbsent || !node.op->collective) continue;
    shutters.emplace(node.stage.backward
                         ? first_of_stage.emplace(node.stage.index, index).first->second
                         : uses.producer[node.inputs[1]],
                     ShutGateOf(node));
  }
  const Timeline open = std::exchange(schedule.timeline, {.total = schedule.timeline.total});
  const auto append = [&](Node node, double start, double seconds) {
    nodes.push_back(std::move(node));
    schedule.timeline.starts.push_back(start);
    schedule.timeline.seconds.push_back(seconds);
  };
  for (int index = 0; Node & node : std::exchange(nodes, {})) {
    while (auto shutter = shutters.extract(index))
      append(std::move(shutter.mapped()), open.starts[index], 0);
    append(std::move(node), open.starts[index], open.seconds[index]);
    ++index;
  }
}

}  // namespace moe
