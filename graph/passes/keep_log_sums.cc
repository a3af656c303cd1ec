// Lets attention keep each query's log-sum, which its gradient would otherwise work out again.

#include "graph/passes/fuse.h"

namespace moe {
namespace {

// Operands of attention_grad.
constexpr int kAttended = 1;
constexpr int kKeptLogSums = 6;

void MakeKeeping(Rewriter& rewriter, int attention) {
  Graph& graph = rewriter.graph();
  Node keeping = graph.nodes[attention];
  keeping.op = FindOp("keeping_attention");
  const OutputTypes types = graph.Infer(keeping);
  if (!types.ok()) return;
  keeping.outputs.push_back(graph.Add({.type = types->back()}));
  if (rewriter.Wants(keeping)) {
    rewriter.Replace(attention, std::move(keeping));
  } else {
    graph.values.pop_back();
  }
}

}  // namespace

void KeepLogSums(Rewriter& rewriter) {
  const std::vector<Node>& nodes = rewriter.graph().nodes;
  for (const int index : rewriter.NodesOf({"attention_grad"})) {
    Node gradient = nodes[index];
    const int producer = rewriter.Producer(gradient.inputs[kAttended]);
    if (producer < 0 || gradient.inputs[kKeptLogSums] != kAbsent) continue;
    const Node& forward = nodes[producer];
    if (forward.attributes != gradient.attributes) continue;
    if (forward.Is("attention")) MakeKeeping(rewriter, producer);
    if (!forward.Is("keeping_attention")) continue;
    gradient.inputs[kKeptLogSums] = forward.outputs[1];
    rewriter.Replace(index, std::move(gradient));
  }
}

}  // namespace moe
