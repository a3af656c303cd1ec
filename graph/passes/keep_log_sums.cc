// Lets attention keep each query's log-sum, which its gradient would otherwise work out again.

#include "graph/passes/fuse.h"

namespace moe {
namespace {

// Operands of attention_grad.
constexpr int kAttended = 1;
constexpr int kKeptLogSums = 6;

void MakeKeeping(Graph& graph, Node& attention, const FusionFilter& filter) {
  Node keeping = attention;
  keeping.op = FindOp("keeping_attention");
  const OutputTypes types = graph.Infer(keeping);
  if (!types.ok()) return;
  keeping.outputs.push_back(graph.Add({.type = types->back()}));
  if (filter(keeping)) {
    attention = std::move(keeping);
  } else {
    graph.values.pop_back();
  }
}

}  // namespace

void KeepLogSums(Graph& graph, const FusionFilter& filter) {
  const FlatUses uses(graph);
  for (Node& gradient : graph.nodes) {
    if (!gradient.Is("attention_grad") || gradient.inputs[kKeptLogSums] != kAbsent) continue;
    const int producer = uses.producer(gradient.inputs[kAttended]);
    if (producer < 0) continue;
    Node& forward = graph.nodes[producer];
    if (forward.attributes != gradient.attributes) continue;
    if (forward.Is("attention")) MakeKeeping(graph, forward, filter);
    if (forward.Is("keeping_attention")) gradient.inputs[kKeptLogSums] = forward.outputs[1];
  }
}

}  // namespace moe
