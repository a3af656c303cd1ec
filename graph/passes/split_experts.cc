#include <algorithm>

#include "graph/builder.h"
#include "graph/passes/split.h"

namespace moe {
namespace {

class ExpertSplitter {
 public:
  ExpertSplitter(Graph& graph, int chunks)
      : graph_(graph),
        chunks_(chunks),
        uses_(graph),
        nodes_(graph.TakeNodes()),
        twins_(chunks, std::vector<ValueId>(graph.values.size(), kAbsent)) {}

  Status Run() {
    for (const Node& node : nodes_) {
      if (!IsRepeated(node)) {
        graph_.nodes.push_back(node);
        continue;
      }
      ValueId sum = kAbsent;
      for (int chunk = 0; chunk < chunks_; ++chunk) {
        Node copy = node;
        copy.chunk = chunk;
        for (ValueId& id : copy.inputs) id = TwinOf(id, chunk);
        for (ValueId& id : copy.outputs) id = TwinOf(id, chunk);
        graph_.nodes.push_back(copy);
        if (node.Is("grouped_weight_grad") || node.Is("grouped_bias_grad")) {
          MOE_RETURN_IF_ERROR(AddUp(copy, node.outputs[0], sum));
        }
      }
    }
    return OkStatus();
  }

 private:
  bool IsRepeated(const Node& node) const {
    const auto travels = [&](ValueId id) {
      return id != kAbsent && graph_.values[id].type.symbol == Symbol::kCapacity;
    };
    return std::ranges::any_of(node.inputs, travels) || std::ranges::any_of(node.outputs, travels);
  }

  // The value that stands for `id` in one chunk: a part of its buffer, or a buffer of its own.
  ValueId TwinOf(ValueId id, int chunk) {
    if (id == kAbsent) return id;
    ValueId& twin = twins_[chunk][id];
    if (twin != kAbsent) return twin;
    const Value& original = graph_.values[id];
    const auto repeated = [&](int index) { return index >= 0 && IsRepeated(nodes_[index]); };
    const bool chunked = repeated(uses_.producer[id]);
    const bool has_tokens = original.type.symbol == Symbol::kTokens;
    if (!chunked && !has_tokens) return id;

    Value value{.type = original.type};
    if (has_tokens) value.type.symbol = ChunkSymbol(chunk);
    if (has_tokens && (!chunked || original.role != Role::kTemporary ||
                       !std::ranges::all_of(uses_.consumers[id], repeated))) {
      value.role = chunked ? Role::kOutput : Role::kInput;
      value.whole = id;
      value.chunk = chunk;
    }
    return twin = graph_.Add(std::move(value));
  }

  // Adds a chunk's weight gradient to `sum`, that of the chunks before it. The last sum is `total`.
  Status AddUp(const Node& product, ValueId total, ValueId& sum) {
    const ValueId part = product.outputs[0];
    const TensorType type = graph_.values[total].type;
    if (type.dtype != DType::kF32) return Unsupported("only f32 gradients are added over chunks");
    if (sum == kAbsent) {
      sum = part;
      return OkStatus();
    }
    const ValueId next = product.chunk == chunks_ - 1 ? total : graph_.Add({.type = type});
    MOE_ASSIGN_OR_RETURN(Node node,
                         MakeNode("accumulate", {std::exchange(sum, next), part}, {next}));
    node.chunk = product.chunk;
    node.stage = product.stage;
    graph_.nodes.push_back(std::move(node));
    return OkStatus();
  }

  Graph& graph_;
  const int chunks_;
  const Uses uses_;
  const std::vector<Node> nodes_;
  std::vector<std::vector<ValueId>> twins_;
};

}  // namespace

Status SplitExperts(Graph& graph, int chunks) { return ExpertSplitter(graph, chunks).Run(); }

}  // namespace moe
