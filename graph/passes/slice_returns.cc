#include "graph/passes/slice_returns.h"

#include <algorithm>
#include <array>
#include <optional>

#include "graph/passes/rewriter.h"
#include "ops/defs/collectives.h"
#include "ops/defs/routing.h"

namespace moe {
namespace {

// Slices are whole tiles of a GEMM where the columns are, and else whole vectors.
constexpr int64_t kTileColumns = 256;
constexpr int64_t kVectorColumns = 8;

// grouped_gemm -> ep_combine -> the collective ep_combine -> sum_rows, as indices of nodes.
using Return = std::array<int, 4>;
constexpr std::array kRowsOperands = {0, 0, kFirstPayload, 0};

std::optional<Return> ReturnEndingAt(const Graph& graph, const Uses& uses, int last) {
  if (!graph.nodes[last].Is("sum_rows") || graph.nodes[last].stage.backward) return {};
  constexpr std::array kOps = {"grouped_gemm", "ep_combine", "ep_combine"};
  Return path = {0, 0, 0, last};
  for (int link = 2; link >= 0; --link) {
    const ValueId rows = graph.nodes[path[link + 1]].inputs[kRowsOperands[link + 1]];
    path[link] = uses.producer[rows];
    if (path[link] < 0 || graph.values[rows].role != Role::kTemporary ||
        uses.consumers[rows].size() != 1) {
      return {};
    }
    const OpDef& op = *graph.nodes[path[link]].op;
    if (op.name != kOps[link] || op.collective != (link == 2)) return {};
  }
  return path;
}

int SliceCount(const Dims& weights, int most) {
  const int64_t unit = weights[1] % kTileColumns == 0 ? kTileColumns : kVectorColumns;
  int slices = most;
  while (slices > 1 && (weights[1] % (slices * unit) != 0 || slices * weights[0] > kMaxExperts))
    --slices;
  return slices;
}

class Slicer {
 public:
  Slicer(Graph& graph, const Return& path, int slices) : graph_(graph), slices_(slices) {
    std::ranges::transform(path, nodes_.begin(), [&](int index) { return graph.nodes[index]; });
  }

  // The nodes that stand for the whole path.
  void AppendTo(std::vector<Node>& out) {
    Node& product = nodes_.front();
    product.expert_stride = slices_;
    for (const int operand : {1, 3}) product.inputs[operand] = Folded(product.inputs[operand]);
    const ValueId offsets = product.inputs[2];
    const ValueId y = nodes_.back().outputs[0];
    Value sums{.type = Narrowed(y)};
    sums.type.dims[0] *= slices_;
    const ValueId all_sums = graph_.Add(std::move(sums));

    for (int slice = 0; slice < slices_; ++slice) {
      const int64_t groups = graph_.values[product.inputs[1]].type.dims[0];
      product.inputs[2] = graph_.Add({.type = {DType::kI32, {groups + 1}}});
      out.push_back(Beside("spread_offsets", offsets, product.inputs[2],
                           {{"slices", int64_t{slices_}}, {"slice", int64_t{slice}}}));
      ValueId rows = product.inputs[0];
      for (size_t link = 0; link < nodes_.size(); ++link) {
        Node& node = out.emplace_back(nodes_[link]);
        node.inputs[kRowsOperands[link]] = rows;
        rows = node.outputs[0] = graph_.Add({.type = Narrowed(node.outputs[0])});
      }
      graph_.values[rows].whole = all_sums;
      graph_.values[rows].chunk = slice;
    }
    out.push_back(
        Beside("join_blocks", all_sums, y,
               {{"blocks", int64_t{slices_}}, {"columns", graph_.values[y].type.dims[1]}}));
  }

 private:
  TensorType Narrowed(ValueId id) const {
    TensorType type = graph_.values[id].type;
    type.dims[1] /= slices_;
    return type;
  }

  // The same weights or biases, with each slice of each expert as an expert.
  ValueId Folded(ValueId id) {
    if (id == kAbsent) return id;
    Value view = graph_.values[id];
    view.name.clear();
    view.whole = graph_.Root(id);
    view.type = Narrowed(id);
    view.type.dims[0] *= slices_;
    return graph_.Add(std::move(view));
  }

  Node Beside(std::string_view op, ValueId input, ValueId output, Attributes attributes) const {
    return {.op = FindOp(op),
            .inputs = {input},
            .outputs = {output},
            .attributes = std::move(attributes),
            .chunk = nodes_.back().chunk,
            .stage = nodes_.back().stage};
  }

  Graph& graph_;
  int slices_;
  std::array<Node, 4> nodes_;
};

}  // namespace

int SliceReturns(Graph& graph, int most) {
  const Uses uses(graph);
  std::vector<std::vector<Node>> replacements(graph.nodes.size());
  std::vector<bool> replaced(graph.nodes.size());
  int last_chunk = 0;
  for (const Node& node : graph.nodes) last_chunk = std::max(last_chunk, node.chunk);
  int most_made = 1;
  for (int last = 0; last < graph.nodes.size(); ++last) {
    const std::optional<Return> path = ReturnEndingAt(graph, uses, last);
    if (!path || graph.nodes[last].chunk != last_chunk) continue;
    const int slices =
        SliceCount(graph.values[graph.nodes[path->front()].inputs[1]].type.dims, most);
    if (slices == 1) continue;
    Slicer(graph, *path, slices).AppendTo(replacements[last]);
    for (const int index : *path) replaced[index] = true;
    most_made = std::max(most_made, slices);
  }
  for (int index = 0; Node & node : std::exchange(graph.nodes, {})) {
    if (!replaced[index]) graph.nodes.push_back(std::move(node));
    std::ranges::move(replacements[index++], std::back_inserter(graph.nodes));
  }
  return most_made;
}

}  // namespace moe
