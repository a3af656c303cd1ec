#include "scheduler/gates.h"

#include <map>

#include "graph/passes/arrivals.h"
#include "graph/passes/fuse.h"

namespace moe {
namespace {

// For each collective, the first of those that the model expects to lead up to it without a pause.
std::vector<int> FirstsOfBursts(const Schedule& schedule) {
  const std::vector<Node>& nodes = schedule.graph.nodes;
  const Timeline& timeline = schedule.timeline;
  std::vector<int> firsts(nodes.size());
  for (int index = 0, last = -1; index < nodes.size(); ++index) {
    if (!nodes[index].op->collective) continue;
    const bool goes_on = last >= 0 && nodes[last].stage.backward == nodes[index].stage.backward &&
                         timeline.starts[index] <= timeline.starts[last] + timeline.seconds[last];
    firsts[index] = goes_on ? firsts[last] : index;
    last = index;
  }
  return firsts;
}

}  // namespace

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
  const std::vector<int> firsts = FirstsOfBursts(schedule);
  for (int index = 0; index < nodes.size(); ++index) {
    const Node& node = nodes[index];
    if (node.gate == kAbsent || !node.op->collective) continue;
    // Forward, both ends of the gate wait for the ep_prepare anyway.
    const int latest = node.stage.backward ? index : uses.producer[node.inputs[1]];
    shutters.emplace(firsts[latest], ShutGateOf(node));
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
