#include "scheduler/ordering.h"

#include <algorithm>

namespace moe {

Ordering::Ordering(const Graph& graph, bool serial) {
  std::vector<Clock> last_write(graph.values.size(), kStart);
  std::vector<Clock> last_access(graph.values.size(), kStart);
  std::array<Clock, kStreamCount> known = {kStart, kStart};

  for (int index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    const int own = static_cast<int>(node.stream);
    const int other = 1 - own;

    // A read follows the value's writer; an update follows its readers too.
    int needed = serial ? known[other][other] : -1;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      if (id == kAbsent) continue;
      const bool updated = node.op->inputs[i].updated;
      needed = std::max(needed, (updated ? last_access : last_write)[id][other]);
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
  }

  constexpr int kCompute = static_cast<int>(StreamKind::kCompute);
  constexpr int kCollective = static_cast<int>(StreamKind::kCollective);
  const int last = known[kCollective][kCollective];
  if (last > known[kCompute][kCollective]) unjoined = last;
}

}  // namespace moe
