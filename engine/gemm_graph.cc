#include "engine/gemm_graph.h"

#include <algorithm>

#include "graph/builder.h"
#include "graph/passes/differentiate.h"
#include "graph/validate.h"
#include "ops/defs/matmul/grouped_matmul.h"

namespace moe {
namespace {

using enum matmul::Operands;
using Scaling = GemmConfig::Scaling;
using Size = GemmConfig::Size;

Status CheckGemmSize(std::string_view name, const Size& size, int64_t groups) {
  if (!size.ragged()) {
    MOE_REQUIRE(size.constant >= 1 && size.constant <= kMaxExtent, name, " is ", size.constant,
                ", expected 1 to ", kMaxExtent, ", or that it is ragged");
    MOE_REQUIRE(size.total == 0 && size.average == 0, name,
                " is a constant, so it takes no total and no average");
    return OkStatus();
  }
  MOE_REQUIRE(size.total >= 1 && size.total <= groups * matmul::kMaxSize, "total_", name, " is ",
              size.total, ", expected a bound from 1 to ", groups * matmul::kMaxSize,
              " on the sum of the groups' ", name);
  return OkStatus();
}

// The one 16-bit type among the matrices. Without one, f32 is all that is left for results.
StatusOr<DType> GemmActivation(const GemmConfig& config) {
  const std::array types = {config.a.dtype, config.b.dtype, config.result};
  MOE_REQUIRE(std::ranges::all_of(types, IsFloat) && !IsFp8(config.result), "the types are ",
              types[0], ", ", types[1], " and ", types[2],
              ", expected floats, and f32, f16 or bf16 for d");
  const bool half = std::ranges::count(types, DType::kF16) > 0;
  const bool brain = std::ranges::count(types, DType::kBF16) > 0;
  MOE_REQUIRE(!half || !brain, "one product cannot have both f16 and bf16");
  return half ? DType::kF16 : brain ? DType::kBF16 : DType::kF32;
}

// How many blocks of `block` cover a size.
Size InBlocks(const Size& size, int64_t block, int64_t groups) {
  if (!size.ragged()) return {CeilDiv(size.constant, block)};
  return {matmul::kRagged, std::min(size.total, size.total / block + groups)};
}

class GemmGraphBuilder {
 public:
  GemmGraphBuilder(const GemmConfig& config, DType activation) : config_(config) {
    graph().activation = activation;
    graph().values.resize(DirectGemm::kD, {.type = {DType::kF32, {1}}});
    attributes_ = {{"groups", config.groups},
                   {"f32_output", config.result == DType::kF32},
                   {"zero_rest", false}};
  }

  StatusOr<GemmGraph> Build() && {
    const GemmConfig& c = config_;
    AddSize(kM, c.m);
    AddSize(kN, c.n);
    AddSize(kK, c.k);
    MOE_RETURN_IF_ERROR(AddFactor(kA, c.a, c.m, Symbol::kTokens, Symbol::kPages));
    MOE_RETURN_IF_ERROR(AddFactor(kB, c.b, c.n, Symbol::kSequences, Symbol::kTableEntries));
    MOE_ASSIGN_OR_RETURN(const TensorType d, Matrices("d", c.result, c.m, c.n, Symbol::kOutputs));
    attributes_["shape"] = std::vector<int64_t>(d.dims.begin(), d.dims.end());
    attributes_["open"] = std::string(NameOf(d.symbol));
    if (c.alpha) AddInput(kAlpha, {DType::kF32, {c.groups}});
    if (c.adds_c) {
      AddInput(kC, d);
      AddInput(kBeta, {DType::kF32, {c.groups}});
    }
    MOE_RETURN_IF_ERROR(AppendNode(graph(), matmul::kOp, inputs_, attributes_).status());
    graph().values[DirectGemm::kD] = {"d", Role::kOutput, d};
    if (c.trains) MOE_RETURN_IF_ERROR(AddGradients());
    graph().values.resize(DirectGemm::kRoles, {.type = {DType::kF32, {1}}});
    return std::move(built_);
  }

 private:
  Graph& graph() { return built_.graph; }

  void AddInput(int role, const TensorType& type) {
    graph().values[role] = {std::string(DirectGemm::NameOf(role)), Role::kInput, type};
    inputs_[role] = role;
  }

  void AddSize(int role, const Size& size) {
    const std::string name(DirectGemm::NameOf(role));
    attributes_[name] = size.constant;
    if (!size.ragged()) return;
    attributes_["average_" + name] =
        size.average != 0 ? size.average : CeilDiv(size.total, config_.groups);
    AddInput(role, {DType::kI32, {config_.groups + (config_.offsets ? 1 : 0)}});
  }

  StatusOr<TensorType> Matrices(std::string_view name, DType dtype, const Size& rows,
                                const Size& columns, Symbol symbol) {
    if (!rows.ragged() && !columns.ragged()) {
      const TensorType type{dtype, {config_.groups, rows.constant, columns.constant}};
      MOE_RETURN_IF_ERROR(Within(name, ValidateType(type)));
      return type;
    }
    const auto most = [](const Size& size) { return size.ragged() ? size.total : size.constant; };
    // The product of two totals is a loose bound, which no memory need come near.
    const double elements = static_cast<double>(most(rows)) * most(columns);
    built_.largest[symbol] = elements < kMaxElements ? most(rows) * most(columns) : kMaxElements;
    return TensorType{dtype, {1}, symbol};
  }

  // `lines` is M or N.
  Status AddFactor(int role, const GemmConfig::Factor& factor, const Size& lines, Symbol symbol,
                   Symbol scales_symbol) {
    const std::string name(DirectGemm::NameOf(role));
    attributes_["transpose_" + name] = factor.transposed;
    MOE_ASSIGN_OR_RETURN(const TensorType type,
                         Matrices(name, factor.dtype, lines, config_.k, symbol));
    AddInput(role, type);
    if (factor.scaling == Scaling::kNone) return OkStatus();

    TensorType scales{DType::kF32, {config_.groups}};
    if (factor.scaling != Scaling::kGroup) {
      const int64_t across = factor.scaling == Scaling::kSquares ? matmul::kScaleBlock : 1;
      std::vector<int64_t> block = {across, matmul::kScaleBlock};
      if (factor.transposed == (role == kA)) std::ranges::reverse(block);
      attributes_[name + "_block"] = block;
      MOE_ASSIGN_OR_RETURN(
          scales,
          Matrices(name, DType::kF32, InBlocks(lines, across, config_.groups),
                   InBlocks(config_.k, matmul::kScaleBlock, config_.groups), scales_symbol));
    }
    AddInput(role == kA ? kAScales : kBScales, scales);
    return OkStatus();
  }

  Status AddGradients() {
    MOE_RETURN_IF_ERROR(Differentiate(graph()));
    for (size_t index = 1; index < graph().nodes.size(); ++index) {
      const DType own = graph().values[kA + index - 1].type.dtype;
      Node& node = graph().nodes[index];
      node.attributes["f32_output"] = (IsFp8(own) ? config_.result : own) == DType::kF32;
      node.stage = {};
    }
    return InferTypes(graph());
  }

  const GemmConfig& config_;
  GemmGraph built_;
  ValueIds inputs_ = ValueIds(DirectGemm::kD, kAbsent);
  Attributes attributes_;
};

}  // namespace

StatusOr<GemmGraph> GemmGraph::Build(const GemmConfig& config) {
  MOE_REQUIRE(config.groups >= 1 && config.groups <= matmul::kMaxGroups, "groups is ",
              config.groups, ", expected 1 to ", matmul::kMaxGroups);
  MOE_RETURN_IF_ERROR(CheckGemmSize("m", config.m, config.groups));
  MOE_RETURN_IF_ERROR(CheckGemmSize("n", config.n, config.groups));
  MOE_RETURN_IF_ERROR(CheckGemmSize("k", config.k, config.groups));
  MOE_ASSIGN_OR_RETURN(const DType activation, GemmActivation(config));
  return GemmGraphBuilder(config, activation).Build();
}

Graph GemmGraph::Only(size_t node) const {
  Graph only = graph;
  only.nodes = {graph.nodes[node]};
  for (const ValueId id : graph.WithRole(Role::kOutput)) {
    if (id != only.nodes[0].outputs[0]) only.values[id].role = Role::kInput;
  }
  return only;
}

}  // namespace moe
