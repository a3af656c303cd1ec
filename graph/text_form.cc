#include "graph/text_form.h"

#include "absl/strings/str_join.h"

namespace moe {
namespace {

std::string Labels(const Graph& graph, std::span<const ValueId> ids) {
  while (!ids.empty() && ids.back() == kAbsent) ids = ids.first(ids.size() - 1);
  return absl::StrJoin(ids, ", ", [&](std::string* out, ValueId id) {
    *out += id == kAbsent ? "-" : graph.Label(id);
  });
}

std::string Settings(const Node& node) {
  std::vector<std::string> changed;
  for (const auto& [name, fallback] : node.op->attributes) {
    const Attribute& value = node.attributes.find(name)->second;
    if (value != fallback) changed.push_back(Cat(name, ": ", ToText(value)));
  }
  return changed.empty() ? "" : Cat(" {", absl::StrJoin(changed, ", "), "}");
}

}  // namespace

std::string ToText(const Graph& graph) {
  std::string text;
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const Value& value = graph.values[id];
    if (value.role == Role::kTemporary) continue;
    text += Cat(NameOf(value.role), " ", graph.Label(id), " : ", value.type, "\n");
  }
  for (const Node& node : graph.nodes) {
    if (!node.outputs.empty()) text += Labels(graph, node.outputs) + " = ";
    text += Cat(node.op->name, "(", Labels(graph, node.inputs), ")", Settings(node));
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      text += Cat(i == 0 ? " : " : ", ", graph.values[node.outputs[i]].type);
    }
    text += "\n";
  }
  return text;
}

std::string ToDot(const Graph& graph) {
  std::string dot = "digraph model {\n  node [shape=box, fontname=Helvetica];\n";
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const Value& value = graph.values[id];
    if (value.role == Role::kTemporary) continue;
    dot += Cat("  v", id, " [shape=", value.role == Role::kParameter ? "note" : "ellipse",
               ", label=\"", value.name, "\\n", value.type, "\"];\n");
  }
  const Uses uses(graph);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    dot += Cat("  n", index, " [label=\"", node.op->name, "\"];\n");
    for (const ValueId id : node.inputs) {
      if (id == kAbsent) continue;
      dot += uses.producer[id] < 0 ? Cat("  v", id, " -> n", index, ";\n")
                                   : Cat("  n", uses.producer[id], " -> n", index, " [label=\"",
                                         graph.values[id].type, "\"];\n");
    }
    for (const ValueId id : node.outputs) {
      if (graph.values[id].role == Role::kOutput) dot += Cat("  n", index, " -> v", id, ";\n");
    }
  }
  return dot + "}\n";
}

}  // namespace moe
