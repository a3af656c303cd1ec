#include "graph/passes/serving.h"

#include <algorithm>

#include "graph/builder.h"
#include "graph/passes/latent_serving.h"
#include "graph/validate.h"
#include "ops/defs/paging.h"
#include "ops/defs/sampling.h"

namespace moe {
namespace {

ValueId AddIndices(Graph& graph, std::string name, const Dims& dims, Symbol symbol) {
  return graph.Add({std::move(name), Role::kInput, {DType::kI32, dims, symbol}});
}

Status Append(Graph& graph, StatusOr<Node> node) {
  MOE_RETURN_IF_ERROR(node.status());
  graph.nodes.push_back(*std::move(node));
  return OkStatus();
}

Status AppendPagedAttention(Graph& graph, const Node& attention, ServingValues& step) {
  MOE_REQUIRE(attention.inputs[3] == step.positions, "attention must read the input `positions`");
  const ValueId k = attention.inputs[1];
  const ValueId v = attention.inputs[2];
  MOE_REQUIRE(graph.values[k].type == graph.values[v].type,
              "values that are shorter than their keys can be cached only as a latent: from linear "
              "without bias or scale, through latent_heads, to attention without window or sinks");
  const int64_t head_size = attention.attributes.Int("head_size");
  const Dims page{1, 2, graph.values[k].type.dims[1] / head_size, kPageTokens, head_size};
  const ValueId cache = graph.Add(
      {Cat("cache.", step.caches.size()), Role::kState, {graph.activation, page, Symbol::kPages}});
  step.caches.push_back(cache);

  MOE_RETURN_IF_ERROR(Append(
      graph, MakeNode("cache_write",
                      {k, v, step.positions, step.table_starts, step.page_table, cache}, {})));
  return Append(graph, MakeNode("paged_attention",
                                {attention.inputs[0], step.positions, step.table_starts,
                                 step.page_table, cache, step.sequences, attention.inputs[4]},
                                attention.outputs,
                                {{"scale", attention.attributes.Float("scale")},
                                 {"window", attention.attributes.Int("window")}}));
}

Status AppendHead(Graph& graph, Node head, const ServingValues& step) {
  const ValueId wanted = graph.Add({});
  MOE_RETURN_IF_ERROR(
      Append(graph, MakeNode("take_rows", {head.inputs[0], step.output_rows}, {wanted})));
  head.inputs[0] = wanted;
  return Append(graph, std::move(head));
}

}  // namespace

int HeadOf(const Graph& graph, const Uses& uses, ValueId logits) {
  const Node& last = graph.nodes[uses.producer[logits]];
  return uses.producer[last.op->name == "all_gather" ? last.inputs[0] : logits];
}

StatusOr<int64_t> VocabularyOf(const Graph& graph) {
  const TensorType each_token{DType::kI32, {1}, Symbol::kTokens};
  const ValueId ids = graph.Find("input_ids");
  const ValueId logits = graph.Find("logits");
  for (const ValueId id : {ids, graph.Find("positions")}) {
    MOE_REQUIRE(id != kAbsent && graph.values[id].role == Role::kInput &&
                    graph.values[id].type == each_token && graph.WithRole(Role::kInput).size() == 2,
                "its inputs are not input_ids and positions, each ", each_token);
  }
  MOE_REQUIRE(graph.WithRole(Role::kOutput) == std::vector{logits}, "its one output is not logits");

  const Uses uses(graph);
  const Node& head = graph.nodes[HeadOf(graph, uses, logits)];
  const TensorType& type = graph.values[logits].type;
  MOE_REQUIRE(head.Is("linear") && head.attributes.Bool("f32_output") &&
                  type.SameRows(each_token) && uses.consumers[logits].empty(),
              "its logits do not come from a linear head with f32_output");
  for (const int reader : uses.consumers[ids]) {
    const Node& node = graph.nodes[reader];
    if (node.Is("own_ids")) continue;
    MOE_REQUIRE(node.Is("embedding") && graph.values[node.inputs[1]].type.dims[0] == type.dims[1],
                "input_ids does not index an embedding of the head's ", type.dims[1], " tokens");
  }
  return type.dims[1];
}

StatusOr<ServingValues> PrepareForServing(Graph& graph) {
  MOE_RETURN_IF_ERROR(Within("the graph is not a language model", VocabularyOf(graph).status()));
  ServingValues step{
      .input_ids = graph.Find("input_ids"),
      .positions = graph.Find("positions"),
      .table_starts = AddIndices(graph, "table_starts", {1}, Symbol::kTokens),
      .page_table = AddIndices(graph, "page_table", {1}, Symbol::kTableEntries),
      .sequences = AddIndices(graph, "sequences", {1, 2}, Symbol::kSequences),
      .output_rows = AddIndices(graph, "output_rows", {1}, Symbol::kOutputs),
      .sampling = AddIndices(graph, "sampling", {1, kSamplingWords}, Symbol::kOutputs),
      .logits = graph.Find("logits"),
      .next_tokens = graph.Add({"next_tokens", Role::kOutput}),
  };
  MOE_RETURN_IF_ERROR(CacheLatents(graph, step));
  const ValueIds scores = graph.nodes[HeadOf(graph, Uses(graph), step.logits)].outputs;
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (node.Is("attention")) {
      MOE_RETURN_IF_ERROR(AppendPagedAttention(graph, node, step));
    } else if (node.outputs == scores) {
      MOE_RETURN_IF_ERROR(AppendHead(graph, std::move(node), step));
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
  MOE_RETURN_IF_ERROR(
      Append(graph, MakeNode("sample", {step.logits, step.sampling}, {step.next_tokens})));
  MOE_RETURN_IF_ERROR(InferTypes(graph));
  return step;
}

bool IsPagedAttention(const Node& node) {
  return node.Is("paged_attention") || node.Is("paged_latent_attention");
}

void SpecialiseForDecode(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (IsPagedAttention(node)) node.attributes["decode"] = true;
  }
}

}  // namespace moe
