#include "graph/passes/stored_products.h"

#include <algorithm>
#include <map>
#include <optional>

#include "graph/builder.h"
#include "graph/passes/team_products.h"
#include "graph/validate.h"
#include "ops/defs/team/products.h"

namespace moe {
namespace {

using enum TeamProductKind;

std::optional<TeamProductKind> StoredProductOf(const Node& node) {
  return node.op->collective ? std::nullopt : TeamProductOf(*node.op);
}

class ProductSplitter {
 public:
  ProductSplitter(Graph& graph, const TensorTeam& team)
      : graph_(graph), team_(team), uses_(graph) {}

  StatusOr<TensorShards> Run() && {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const std::optional<TeamProductKind> kind = StoredProductOf(node);
      if (kind && CanSplit(*kind, node)) {
        MOE_RETURN_IF_ERROR(Split(*kind, node));
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
    const Uses uses(graph_);
    std::erase_if(graph_.nodes, [&](const Node& node) {
      return std::ranges::any_of(node.outputs, [&](ValueId id) {
        return shares_.contains(id) && uses.consumers[id].empty() &&
               graph_.values[id].role == Role::kTemporary;
      });
    });
    MOE_RETURN_IF_ERROR(InferTypes(graph_));
    return std::move(shards_);
  }

 private:
  bool CanSplit(TeamProductKind kind, const Node& node) const {
    const auto is_own = [&](ValueId id) {
      return graph_.values[id].role == Role::kParameter && uses_.consumers[id].size() == 1;
    };
    const ValueId weight = node.inputs[1], bias = node.inputs[2];
    const Dims& dims = graph_.values[weight].type.dims;
    return is_own(weight) && (!IsReduction(kind) || dims[1] % team_.size == 0) &&
           (kind == kAllReduce || (dims[0] % team_.size == 0 && (bias == kAbsent || is_own(bias))));
  }

  Status Split(TeamProductKind kind, const Node& node) {
    ValueIds operands = node.inputs;
    Cut(operands[1], IsReduction(kind) ? 1 : 0);
    if (kind != kAllReduce && operands[2] != kAbsent) Cut(operands[2], 0);
    const ValueId whole = node.outputs[0];
    const bool scatters = kind == kReduceScatter || kind == kGatherInput;
    const ValueId y = scatters ? shares_[whole] = graph_.Add({}) : whole;

    if (kind == kGatherInput && !shares_.contains(operands[0])) {
      // There is nothing to gather.
      MOE_ASSIGN_OR_RETURN(graph_.nodes.emplace_back(),
                           MakeNode("linear", operands, {y}, node.attributes));
    } else {
      if (kind != kGatherResult) {
        MOE_ASSIGN_OR_RETURN(operands[0], ShareOf(operands[0]));
      }
      MOE_RETURN_IF_ERROR(
          AppendUnfusedProduct(graph_, kind, operands, y, node.attributes, {team_.size}));
    }
    if (scatters) graph_.nodes.push_back(PlainCollective(kGatherResult, y, whole, {team_.size}));
    return OkStatus();
  }

  void Cut(ValueId parameter, int axis) {
    Dims& dims = graph_.values[parameter].type.dims;
    shards_[parameter] = {dims, axis, {{0, dims[axis], dims[axis] / team_.size}}};
    dims = shards_[parameter].own_dims();
  }

  StatusOr<ValueId> ShareOf(ValueId whole) {
    if (const auto found = shares_.find(whole); found != shares_.end()) return found->second;
    const int64_t width = graph_.values[whole].type.dims[1] / team_.size;
    const Attributes own = {{"begin", team_.index * width}, {"end", (team_.index + 1) * width}};
    MOE_ASSIGN_OR_RETURN(const auto sliced, AppendNode(graph_, "slice", {whole}, own));
    return sliced.front();
  }

  Graph& graph_;
  const TensorTeam& team_;
  const Uses uses_;
  TensorShards shards_;
  std::map<ValueId, ValueId> shares_;  // This rank's columns of a value that is gathered from them.
};

}  // namespace

StatusOr<TensorShards> SplitStoredProducts(Graph& graph, const TensorTeam& team) {
  return ProductSplitter(graph, team).Run();
}

void LowerStoredProducts(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (StoredProductOf(node)) node.op = FindOp("linear");
  }
}

}  // namespace moe
