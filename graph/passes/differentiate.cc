#include "graph/passes/differentiate.h"

#include <algorithm>
#include <ranges>

#include "graph/attribute_pool.h"
#include "graph/builder.h"
#include "graph/passes/shard.h"
#include "graph/validate.h"
#include "ops/defs/einsum/ops.h"
#include "ops/defs/emitter.h"
#include "ops/device/call.h"

namespace moe {
namespace {

static_assert(Emitter::kNone == kAbsent);

// About how much larger a graph is with its gradients.
constexpr size_t kGrowth = 3;

bool IsLeaf(const Value& value) {
  return value.role == Role::kInput || value.role == Role::kParameter;
}

// Walks the nodes of `forward` from the last to the first, and adds their gradients to a copy.
class Backward final : public Emitter {
 public:
  Backward(const Graph& forward, const std::function<bool(const Value&)>& frozen)
      : forward_(forward),
        uses_(forward),
        wanted_(forward.values.size()),
        gradients_(forward.values.size(), kAbsent) {
    graph_.values.reserve(kGrowth * forward.values.size());
    graph_.nodes.reserve(kGrowth * forward.nodes.size());
    graph_ = forward;
    for (ValueId id = 0; id < forward.values.size(); ++id) {
      const Value& value = forward.values[id];
      wanted_[id] = IsLeaf(value) && IsFloat(value.type.dtype) && !(frozen && frozen(value));
    }
    for (const Node& node : forward.nodes) {
      if (std::ranges::none_of(node.inputs, [&](ValueId id) { return Wants(id); })) continue;
      for (const ValueId id : node.outputs) wanted_[id] = IsFloat(forward.values[id].type.dtype);
    }
  }

  StatusOr<Graph> Run() && {
    for (const ValueId id : forward_.WithRole(Role::kOutput)) {
      const Value& output = forward_.values[id];
      if (!Wants(id)) continue;
      gradients_[id] = graph_.Add({GradientName(output.name), Role::kInput, output.type});
    }
    for (const Node& node : std::views::reverse(forward_.nodes)) {
      stage_ = {2 * forward_.nodes.back().stage.index + 1 - node.stage.index, /*backward=*/true};
      MOE_RETURN_IF_ERROR(Visit(node));
    }
    for (ValueId id = 0; id < forward_.values.size(); ++id) {
      if (IsLeaf(forward_.values[id]) && gradients_[id] != kAbsent) Publish(id);
    }
    MOE_RETURN_IF_ERROR(status_);
    MOE_RETURN_IF_ERROR(Validate(graph_));
    return std::move(graph_);
  }

  const Use& forward() const override { return use_; }

  std::optional<Use> Producer(Id value, std::string_view op) const override {
    const int index = uses_.producer[value];
    if (index < 0 || forward_.nodes[index].op->name != op) return std::nullopt;
    return UseOf(forward_.nodes[index]);
  }

  TensorType TypeOf(Id value) const override { return forward_.values[value].type; }
  Origin OriginOf(Id value) const override {
    const Role role = forward_.values[value].role;
    // A parameter in another order needs its gradient in f32 too.
    while (const std::optional<Use> copy = Producer(value, einsum::kPermute)) {
      value = copy->inputs[0];
    }
    if (forward_.values[value].role == Role::kParameter) return Origin::kParameter;
    return role == Role::kInput ? Origin::kInput : Origin::kComputed;
  }

  Id GradientOf(Id result) const override { return gradients_[result]; }
  bool Wants(Id value) const override { return value != kAbsent && wanted_[value]; }

  void Contribute(Id value, Id gradient) override {
    if (!Wants(value) || !status_.ok()) return;
    Id& sum = gradients_[value];
    sum = sum == kAbsent ? gradient
                         : Apply(IsActivation(value) ? "add" : "accumulate", {sum, gradient});
  }

  std::vector<Id> ApplyAll(std::string_view op, std::vector<Id> inputs,
                           Attributes attributes) override {
    if (status_.ok()) {
      const auto append = FindOp(op) != nullptr ? AppendNode : AppendCollective;
      const auto results =
          append(graph_, op, ValueIds(inputs.begin(), inputs.end()), std::move(attributes));
      if (results.ok()) {
        graph_.nodes.back().stage = stage_;
        attributes_.Share(graph_.nodes.back());
        return Listed(*results);
      }
      status_ = Within(op, results.status());
    }
    std::vector<Id> none(kMaxOutputs, kNone);
    return none;
  }

 private:
  static std::vector<Id> Listed(const ValueIds& ids) { return {ids.begin(), ids.end()}; }
  static Use UseOf(const Node& node) {
    return {Listed(node.inputs), Listed(node.outputs), node.attributes};
  }

  Status Visit(const Node& node) {
    if (std::ranges::all_of(node.outputs, [&](ValueId id) { return gradients_[id] == kAbsent; })) {
      return OkStatus();
    }
    if (node.op->gradient == nullptr) return Unsupported("op ", node.op->name, " has no gradient");
    use_ = UseOf(node);
    status_.Update(node.op->gradient(*this));
    return status_.ok() ? status_ : Within(Cat("the gradient of ", node.op->name), status_);
  }

  // Whether the value follows the compute type, as the operands of `add` do.
  bool IsActivation(ValueId id) const {
    const Node& reader = forward_.nodes[uses_.consumers[id].front()];
    const auto operand = std::ranges::find(reader.inputs, id) - reader.inputs.begin();
    if (einsum::IsMatrix(*reader.op, operand)) return OriginOf(id) != Origin::kParameter;
    return reader.op->inputs[operand].element == Element::kActivation;
  }

  // Makes the gradient of `leaf` an output.
  void Publish(ValueId leaf) {
    const Value& value = forward_.values[leaf];
    ValueId gradient = gradients_[leaf];
    // A sum hands on the gradient that it is given, so that may have a name already. Copy it.
    if (graph_.values[gradient].role != Role::kTemporary) {
      gradient = Apply("slice", {gradient}, {{"begin", int64_t{0}}, {"end", value.type.dims[1]}});
    }
    if (!status_.ok()) return;
    graph_.values[gradient].name = GradientName(value.name);
    graph_.values[gradient].role = Role::kOutput;
  }

  const Graph& forward_;
  const Uses uses_;
  Graph graph_;
  // Both by the id of a forward value.
  std::vector<bool> wanted_;
  std::vector<ValueId> gradients_;
  AttributePool attributes_;
  Use use_;
  Stage stage_;
  Status status_;
};

}  // namespace

std::string GradientName(std::string_view name) { return std::string("grad.").append(name); }

Status Differentiate(Graph& graph, const std::function<bool(const Value&)>& frozen) {
  MOE_ASSIGN_OR_RETURN(graph, Backward(graph, frozen).Run());
  return OkStatus();
}

}  // namespace moe
