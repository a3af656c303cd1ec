#include "graph/passes/split.h"

#include <algorithm>

#include "graph/builder.h"
#include "graph/passes/serving.h"

namespace moe {
namespace {

// Operands of paged_attention.
constexpr int kPositions = 1;
constexpr int kSequences = 5;

class Splitter {
 public:
  Splitter(Graph& graph, int chunks)
      : graph_(graph),
        needed_whole_(graph.values.size()),
        chunked_(graph.values.size()),
        twins_(chunks, std::vector<ValueId>(graph.values.size(), kAbsent)) {}

  Status Run() {
    MOE_RETURN_IF_ERROR(Classify());
    for (int chunk = 0; chunk < twins_.size(); ++chunk) {
      MOE_ASSIGN_OR_RETURN(const ValueId clipped, ClipSequences(chunk));
      for (Node node : repeated_) {
        if (IsPagedAttention(node)) {
          node.inputs[kSequences] = clipped;
          node.attributes["decode"] = false;
        }
        for (ValueId& id : node.inputs) id = TwinOf(id, chunk);
        for (ValueId& id : node.outputs) id = TwinOf(id, chunk);
        node.chunk = chunk;
        graph_.nodes.push_back(std::move(node));
      }
    }
    std::ranges::move(after_, std::back_inserter(graph_.nodes));
    return OkStatus();
  }

 private:
  bool HasTokens(ValueId id) const {
    if (id == kAbsent) return false;
    const Symbol symbol = graph_.values[id].type.symbol;
    return symbol == Symbol::kTokens || symbol == Symbol::kCapacity;
  }

  // Leaves in the graph the nodes that come before all chunks.
  Status Classify() {
    std::vector<bool> late(graph_.values.size());
    const auto any = [](const ValueIds& ids, auto test) {
      return std::ranges::any_of(ids, [&](ValueId id) { return id != kAbsent && test(id); });
    };
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const bool reads_late = any(node.inputs, [&](ValueId id) { return late[id]; });
      if (any(node.outputs.empty() ? node.inputs : node.outputs,
              [&](ValueId id) { return HasTokens(id); })) {
        if (reads_late || node.Is("attention"))
          return Unsupported(node.op->name, " needs all tokens at once");
        for (const ValueId id : node.outputs) chunked_[id] = true;
        repeated_.push_back(std::move(node));
      } else if (reads_late || any(node.inputs, [&](ValueId id) { return chunked_[id]; })) {
        for (const ValueId id : node.outputs) late[id] = true;
        for (const ValueId id : node.inputs) {
          if (id != kAbsent) needed_whole_[id] = true;
        }
        after_.push_back(std::move(node));
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
    for (ValueId id = 0; id < chunked_.size(); ++id) {
      const Value& value = graph_.values[id];
      needed_whole_[id] = needed_whole_[id] || value.role != Role::kTemporary;
      if (chunked_[id] && needed_whole_[id] && value.type.symbol != Symbol::kTokens) {
        return Unsupported(graph_.Label(id), " is needed whole, and its chunks cannot be joined");
      }
    }
    return OkStatus();
  }

  // The value that stands for `id` in one chunk: a part of its buffer, or a buffer of its own.
  ValueId TwinOf(ValueId id, int chunk) {
    if (id == kAbsent || id >= chunked_.size() || !(chunked_[id] || HasTokens(id))) return id;
    ValueId& twin = twins_[chunk][id];
    if (twin != kAbsent) return twin;
    Value value{.type = graph_.values[id].type};
    if (value.type.symbol == Symbol::kTokens) value.type.symbol = ChunkSymbol(chunk);
    if (needed_whole_[id]) {
      value.role = chunked_[id] ? Role::kOutput : Role::kInput;
      value.whole = id;
      value.chunk = chunk;
    }
    return twin = graph_.Add(std::move(value));
  }

  // All layers of a chunk share one table of its sequences, some of which then have no rows. It
  // comes first, so that it parts no nodes that could be fused.
  StatusOr<ValueId> ClipSequences(int chunk) {
    const auto attention = std::ranges::find_if(repeated_, IsPagedAttention);
    if (attention == repeated_.end()) return kAbsent;
    const ValueId sequences = attention->inputs[kSequences];
    const ValueId clipped = graph_.Add({.type = graph_.values[sequences].type});
    MOE_ASSIGN_OR_RETURN(
        Node clip, MakeNode("clip_sequences", {sequences, TwinOf(attention->inputs[kPositions], 0)},
                            {clipped}, {{"chunk", int64_t{chunk}}}));
    clip.chunk = chunk;
    graph_.nodes.push_back(std::move(clip));
    return clipped;
  }

  Graph& graph_;
  std::vector<bool> needed_whole_;
  std::vector<bool> chunked_;  // Written by a repeated node.
  std::vector<std::vector<ValueId>> twins_;
  std::vector<Node> repeated_;
  std::vector<Node> after_;
};

}  // namespace

Status SplitTokens(Graph& graph, int chunks) { return Splitter(graph, chunks).Run(); }

}  // namespace moe
