#include "engine/train/router_biases.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "graph/validate.h"

namespace moe {
namespace {

constexpr int kBiasOperand = 1;  // Of route.

int64_t TotalOf(std::span<const int64_t> load) { return std::reduce(load.begin(), load.end()); }

}  // namespace

Status AddRouterBiases(Checkpoint& checkpoint) {
  Graph& graph = checkpoint.graph;
  const Uses uses(graph);
  std::set<std::string> names;
  for (const Value& value : graph.values) names.insert(value.name);
  const auto zeros = [](int64_t /*first*/, std::span<std::byte> elements) {
    std::ranges::fill(elements, std::byte{0});
    return OkStatus();
  };
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    Node& route = graph.nodes[index];
    if (!route.Is("route") || route.inputs[kBiasOperand] != kAbsent) continue;
    const int producer = uses.producer[route.inputs[0]];
    const bool linear = producer >= 0 && graph.nodes[producer].Is("linear");
    std::string name =
        Cat(linear ? graph.values[graph.nodes[producer].inputs[1]].name : "router", "_bias");
    if (!names.insert(name).second) name += Cat(".", index);
    const int64_t experts = graph.values[route.inputs[0]].type.dims[1];
    route.inputs[kBiasOperand] = graph.Add({name, Role::kParameter, {DType::kF32, {experts}}});
    checkpoint.tensors[name].pieces = {{.dtype = DType::kF32, .make = zeros, .count = experts}};
  }
  return ValidateLogical(graph);
}

std::vector<std::string> RouterBiasNames(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) {
    if (!node.Is("route")) continue;
    const ValueId bias = node.inputs[kBiasOperand];
    const bool stored = bias != kAbsent && graph.values[bias].role == Role::kParameter;
    names.push_back(stored ? graph.values[bias].name : "");
  }
  return names;
}

void Rebalance(std::span<const int64_t> load, double rate, std::span<float> bias) {
  const int64_t total = TotalOf(load);
  for (size_t expert = 0; expert < load.size(); ++expert) {
    const int64_t surplus = load[expert] * std::ssize(load) - total;
    if (surplus != 0) bias[expert] += static_cast<float>(surplus > 0 ? -rate : rate);
  }
}

double Imbalance(std::span<const int64_t> load) {
  const int64_t total = TotalOf(load);
  return total == 0 ? 1
                    : static_cast<double>(std::ranges::max(load) * std::ssize(load)) /
                          static_cast<double>(total);
}

}  // namespace moe
