#include "scheduler/ordering.h"

#include <algorithm>

namespace moe {

Ordering::Ordering(const Graph& graph, bool serial) {
  std::vector<Clock> last_write(graph.values.size(), kStart);
  std::vector<Clock> last_access(graph.values.size(), kStart);
  std::array<Clock, kStreamCount> known = {kStart, kStart};

  const auto visit = [&](int index) {
    const Node& node = graph.nodes[index];
    const int own = static_cast<int>(node.stream);
    const int other = 1 - own;

    // A read follows the value's writer; an update follows its readers too.
    int needed = serial ? known[other][other] : -1;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      // What arrives behind a gate needs only that the gate has been shut.
      const bool gated = i == 0 && node.gate != kAbsent && !node.op->collective;
      const ValueId id = gated ? node.gate : node.inputs[i];
      if (id == kAbsent) continue;
      const bool updated = node.op->inputs[i].updated;
      // A part of a value that was written whole has no writer of its own.
      const ValueId written = last_write[id] == kStart ? graph.Root(id) : id;
      needed = std::max(needed, (updated ? last_access[id] : last_write[written])[other]);
      last_access[id][own] = index;
      if (updated) last_write[id][own] = index;
    }
    for (const ValueId part : node.outputs) {
      for (const ValueId id : {part, graph.Root(part)})
        last_write[id][own] = last_access[id][own] = index;
    }

    Clock& clock = known[own];
    waits_for.push_back(needed > clock[other] ? needed : -1);
    clock[other] = std::max(clock[other], needed);
    after.push_back(clock);
    clock[own] = index;
  };

  constexpr int kCompute = static_cast<int>(StreamKind::kCompute);
  constexpr int kCollective = static_cast<int>(StreamKind::kCollective);
  const auto turn =
      std::ranges::find_if(graph.nodes, [](const Node& node) { return node.stage.backward; });
  runs[0].end = runs[1].begin = static_cast<int>(turn - graph.nodes.begin());
  runs[1].end = static_cast<int>(graph.nodes.size());
  for (Run& run : runs) {
    for (int index = run.begin; index < run.end; ++index) visit(index);
    const Clock all = {known[kCompute][kCompute], known[kCollective][kCollective]};
    if (all[kCollective] > known[kCompute][kCollective]) run.unjoined = all[kCollective];
    known.fill(all);
  }
}

}  // namespace moe
