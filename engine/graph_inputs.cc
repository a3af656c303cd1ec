#include "engine/graph_inputs.h"

#include "graph/validate.h"

namespace moe {

StatusOr<Sizes> SizesOf(const Graph& graph, const NamedViews& inputs) {
  std::optional<Sizes> sizes;
  for (const ValueId id : graph.WithRole(Role::kInput)) {
    const std::string& name = graph.values[id].name;
    const TensorType& type = graph.values[id].type;
    const auto found = inputs.find(name);
    MOE_REQUIRE(found != inputs.end(), "the input ", name, " (", type, ") is missing");
    const Tensor& given = found->second;
    if (!sizes && type.symbol != Symbol::kNone)
      sizes.emplace()[type.symbol] = given.dims[0] / type.dims[0];
    MOE_REQUIRE(IsFloat(given.dtype) == IsFloat(type.dtype) &&
                    given.dims == type.Resolve(sizes.value_or(Sizes{})),
                "the input ", name, " is ", given.dtype, given.dims, ", expected ", type);
  }
  const int64_t tokens = sizes.value_or(Sizes{})[Symbol::kTokens];
  MOE_REQUIRE(tokens >= 1 && tokens <= kMaxTokens, "the inputs have ", tokens,
              " tokens, expected 1 to ", kMaxTokens);
  return sizes.value_or(Sizes{});
}

Status CheckInputs(const Graph& graph, const NamedViews& inputs) {
  for (const auto& [name, tensor] : inputs) {
    const ValueId id = graph.Find(name);
    MOE_REQUIRE(id != kAbsent && graph.values[id].role == Role::kInput, "the graph has no input ",
                Quoted(name));
    for (const Node& node : graph.nodes) {
      if (node.Is("embedding") && node.inputs[0] == id) {
        MOE_RETURN_IF_ERROR(
            CheckIndices(name, tensor, graph.values[node.inputs[1]].type.dims[0], "token id"));
      } else if (node.Is("route") && node.inputs[2] == id) {
        MOE_RETURN_IF_ERROR(
            CheckIndices(name, tensor, graph.values[node.inputs[0]].type.dims[1], "expert"));
      }
    }
  }
  return OkStatus();
}

}  // namespace moe
