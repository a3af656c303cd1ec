#include "graph/passes/latent_serving.h"

#include <optional>
#include <utility>

#include "graph/builder.h"
#include "ops/defs/paging.h"

namespace moe {
namespace {

// The nodes that make an attention's keys and values, as indices.
struct Expansion {
  int up;
  int heads;
};

std::optional<Expansion> ExpansionOf(const Graph& graph, const Uses& uses, const Node& attention) {
  if (!attention.Is("attention") || attention.attributes.Int("window") != 0 ||
      attention.inputs[4] != kAbsent) {
    return {};
  }
  const auto private_to_one = [&](ValueId id, std::string_view op) {
    return graph.values[id].role == Role::kTemporary && uses.consumers[id].size() == 1 &&
           graph.nodes[uses.producer[id]].Is(op);
  };
  const ValueId k = attention.inputs[1], v = attention.inputs[2];
  if (!private_to_one(k, "latent_heads") || !private_to_one(v, "latent_heads")) return {};
  const Node& heads = graph.nodes[uses.producer[k]];
  const int64_t head_size =
      heads.attributes.Int("key_size") + graph.values[heads.inputs[1]].type.dims[1];
  if (heads.outputs != ValueIds{k, v} || attention.attributes.Int("head_size") != head_size ||
      graph.values[attention.inputs[0]].type != graph.values[k].type ||
      !private_to_one(heads.inputs[0], "linear")) {
    return {};
  }
  const Node& up = graph.nodes[uses.producer[heads.inputs[0]]];
  if (up.inputs[2] != kAbsent || up.attributes.Float("scale") != 1) return {};
  return Expansion{uses.producer[heads.inputs[0]], uses.producer[k]};
}

Status AppendAbsorbed(Graph& graph, const Node& up, const Node& heads, const Node& attention,
                      ServingValues& step) {
  MOE_REQUIRE(attention.inputs[3] == step.positions, "attention must read the input `positions`");
  const ValueId latent = up.inputs[0], weight = up.inputs[1], shared_key = heads.inputs[1];
  const int64_t rank = graph.values[latent].type.dims[1];
  const Dims page{1, kPageTokens, rank + graph.values[shared_key].type.dims[1]};
  const ValueId cache = graph.Add(
      {Cat("cache.", step.caches.size()), Role::kState, {graph.activation, page, Symbol::kPages}});
  step.caches.push_back(cache);

  const ValueId queries = graph.Add({}), mixed = graph.Add({});
  for (StatusOr<Node>& node : std::vector{
           MakeNode("latent_cache_write",
                    {latent, shared_key, step.positions, step.table_starts, step.page_table, cache},
                    {}),
           MakeNode("absorb_queries", {attention.inputs[0], weight}, {queries}, heads.attributes),
           MakeNode(
               "paged_latent_attention",
               {queries, step.positions, step.table_starts, step.page_table, cache, step.sequences},
               {mixed}, {{"scale", attention.attributes.Float("scale")}, {"rank", rank}}),
           MakeNode("expand_values", {mixed, weight}, attention.outputs, heads.attributes)}) {
    MOE_RETURN_IF_ERROR(node.status());
    graph.nodes.push_back(*std::move(node));
  }
  return OkStatus();
}

}  // namespace

Status CacheLatents(Graph& graph, ServingValues& step) {
  const Uses uses(graph);
  std::vector<std::optional<Expansion>> expansions;
  expansions.reserve(graph.nodes.size());
  std::vector<bool> absorbed(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    const auto& expansion = expansions.emplace_back(ExpansionOf(graph, uses, node));
    if (expansion) absorbed[expansion->up] = absorbed[expansion->heads] = true;
  }
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (const auto& expansion = expansions[index]) {
      MOE_RETURN_IF_ERROR(
          AppendAbsorbed(graph, nodes[expansion->up], nodes[expansion->heads], nodes[index], step));
    } else if (!absorbed[index]) {
      graph.nodes.push_back(std::move(nodes[index]));
    }
  }
  return OkStatus();
}

}  // namespace moe
