#include "graph/validate.h"

#include <algorithm>
#include <unordered_set>

#include "graph/attribute_pool.h"

namespace moe {
namespace {

// Names reach terminals, DOT and JSON, so they are kept to characters that mean nothing there.
bool IsPlainName(std::string_view name) {
  return name.size() <= kMaxNameBytes && std::ranges::all_of(name, [](char c) {
           return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                  std::string_view("_.-/:").find(c) != std::string_view::npos;
         });
}

bool IsComputed(Role role) { return role == Role::kOutput || role == Role::kTemporary; }

Status ValidateValue(const Value& value, std::unordered_set<std::string_view>& names) {
  MOE_REQUIRE(IsPlainName(value.name), "a name has at most ", kMaxNameBytes,
              " letters, digits and _.-/:");
  MOE_REQUIRE(!value.name.empty() || value.role == Role::kTemporary,
              "only a temporary may have no name");
  MOE_REQUIRE(value.name.empty() || names.insert(value.name).second, "the name is used twice");
  MOE_RETURN_IF_ERROR(ValidateType(value.type));
  MOE_REQUIRE(value.role != Role::kParameter || value.type.symbol == Symbol::kNone,
              "a parameter needs a fixed shape, not ", value.type);
  return OkStatus();
}

// Walks the nodes in order, knowing who has written each value so far.
class NodeChecker {
 public:
  explicit NodeChecker(const Graph& graph) : graph_(graph), writers_(graph.values.size()) {}

  Status Check(Node& node) {
    MOE_RETURN_IF_ERROR(CompleteAttributes(*node.op, node.attributes));
    attributes_.Share(node);
    for (const ValueId id : node.inputs) {
      if (id == kAbsent) continue;
      MOE_REQUIRE(Exists(id), "reads value ", id, ", which does not exist");
      MOE_REQUIRE(!IsComputed(graph_.values[id].role) || Written(id), "reads ", graph_.Label(id),
                  " before it is written");
    }
    MOE_ASSIGN_OR_RETURN(const std::vector<TensorType> types, graph_.Infer(node));
    MOE_RETURN_IF_ERROR(CheckOperandRoles(node));
    MOE_REQUIRE(node.outputs.size() == types.size(), "has ", node.outputs.size(),
                " results, expected ", types.size());
    for (size_t i = 0; i < types.size(); ++i) {
      const ValueId id = node.outputs[i];
      MOE_REQUIRE(Exists(id), "writes value ", id, ", which does not exist");
      const Value& value = graph_.values[id];
      MOE_REQUIRE(IsComputed(value.role), "writes the ", NameOf(value.role), " ", graph_.Label(id));
      MOE_REQUIRE(!Written(id), "writes ", graph_.Label(id), " a second time");
      MOE_REQUIRE(value.type == types[i], graph_.Label(id), " is declared ", value.type,
                  " but computed as ", types[i]);
      writers_[id] = {&node, node.op->outputs[i]};
    }
    return OkStatus();
  }

  bool Written(ValueId id) const { return writers_[id].node != nullptr; }

 private:
  struct Writer {
    const Node* node = nullptr;
    std::string_view result;
  };

  bool Exists(ValueId id) const { return id >= 0 && id < graph_.values.size(); }

  Status CheckOperandRoles(const Node& node) const {
    const Node* prepare = nullptr;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const OperandDef& operand = node.op->inputs[i];
      const ValueId id = node.inputs[i];
      if (id == kAbsent) continue;
      MOE_REQUIRE(!operand.updated || graph_.values[id].role == Role::kState, "operand ",
                  operand.name, " is updated, so ", graph_.Label(id), " must be state");
      if (!operand.routing_handle) continue;
      const Writer& writer = writers_[id];
      MOE_REQUIRE(Written(id) && writer.node->Is("ep_prepare") && writer.result == operand.name &&
                      (prepare == nullptr || prepare == writer.node),
                  "operand ", operand.name, " must be that result of the layer's ep_prepare");
      prepare = writer.node;
    }
    return prepare == nullptr ? OkStatus() : CheckRoutedRows(node, *prepare);
  }

  // A product that is given offsets alone follows them through its first operand.
  Status CheckRoutedRows(const Node& node, const Node& prepare) const {
    if (!node.Is("grouped_gemm") && !node.Is("grouped_input_grad") &&
        !node.Is("grouped_weight_grad")) {
      return OkStatus();
    }
    if (node.Is("grouped_weight_grad") && node.inputs[3] != kAbsent) {
      // Its shape rule holds the other operand to the sources.
      const ValueId gathered = node.inputs[node.attributes.Bool("gathers_dy") ? 0 : 1];
      const TensorType& tokens = graph_.values[gathered].type;
      const TensorType& places = graph_.values[prepare.outputs[2]].type;
      MOE_REQUIRE(tokens.SameRows(places), "it gathers from ", tokens, ", expected the rows of ",
                  places);
      return OkStatus();
    }
    const TensorType& x = graph_.values[node.inputs[0]].type;
    const TensorType& sources = graph_.values[prepare.outputs[1]].type;
    MOE_REQUIRE(x.SameRows(sources), "x is ", x, ", expected a row for each of ", sources);
    return OkStatus();
  }

  const Graph& graph_;
  std::vector<Writer> writers_;
  AttributePool attributes_;
};

}  // namespace

Status ValidateType(const TensorType& type) {
  MOE_REQUIRE(type.dims.rank() > 0, "a value needs at least one axis");
  const bool open = type.symbol != Symbol::kNone;
  const int64_t limit = open ? kMaxOpenElements : kMaxElements;
  int64_t count = 1;
  for (const int64_t extent : type.dims) {
    MOE_REQUIRE(extent >= 1 && extent <= kMaxExtent, type, " has an extent outside 1 to ",
                kMaxExtent);
    MOE_REQUIRE(count <= limit / extent, type, " has more than ", limit, " elements");
    count *= extent;
  }
  MOE_REQUIRE(!open || type.dims[0] <= kMaxRowsPerSymbol, type, " has more than ",
              kMaxRowsPerSymbol, " rows for each of its ", NameOf(type.symbol));
  return OkStatus();
}

Status Validate(Graph& graph) {
  std::unordered_set<std::string_view> names;
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const Status status = ValidateValue(graph.values[id], names);
    if (!status.ok()) return Within(Cat("value ", id, " ", Quoted(graph.values[id].name)), status);
  }
  NodeChecker checker(graph);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    Node& node = graph.nodes[index];
    const Status status = checker.Check(node);
    if (!status.ok()) return Within(Cat("node ", index, " (", node.op->name, ")"), status);
  }
  const std::vector<ValueId> outputs = graph.WithRole(Role::kOutput);
  MOE_REQUIRE(!outputs.empty(), "the graph has no output");
  for (const ValueId id : outputs) {
    MOE_REQUIRE(checker.Written(id), "no node writes the output ", graph.Label(id));
  }
  return OkStatus();
}

Status ValidateLogical(Graph& graph) {
  for (const Node& node : graph.nodes) {
    MOE_REQUIRE(!node.op->derived, "op ", node.op->name, " is made at load and cannot be stored");
  }
  MOE_RETURN_IF_ERROR(Validate(graph));
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const Role role = graph.values[id].role;
    const TensorType& type = graph.values[id].type;
    MOE_REQUIRE(role != Role::kState, graph.Label(id), " is state, which is made at load");
    const bool codes = type.dtype == DType::kU8;
    MOE_REQUIRE((!IsFloat(type.dtype) && !codes) || type.dtype == DType::kF32, graph.Label(id),
                " is ", type, ", but a stored graph is f32: precision is chosen at load");
    MOE_REQUIRE(type.symbol == Symbol::kNone || type.symbol == Symbol::kTokens, graph.Label(id),
                " is ", type, ", but a stored graph leaves only the tokens open");
  }
  return OkStatus();
}

Status InferTypes(Graph& graph) {
  for (const Node& node : graph.nodes) {
    const OutputTypes types = graph.Infer(node);
    if (!types.ok()) return Within(node.op->name, types.status());
    for (size_t i = 0; i < types->size(); ++i) graph.values[node.outputs[i]].type = (*types)[i];
  }
  return OkStatus();
}

}  // namespace moe
