#include "ops/defs/team/products.h"

#include <algorithm>

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe {
namespace {

using enum TeamProductKind;

template <TeamProductKind kKind>
OutputTypes Infer(const Signature& op) {
  const int64_t ranks = op.attributes.Int("ranks");
  const TensorType& weight = op[1];
  MOE_REQUIRE(ranks >= 1, "ranks is ", ranks, ", expected at least 1");
  MOE_REQUIRE(weight.dims[1] == op[0].dims[1] * (kKind == kGatherInput ? ranks : 1), "x is ", op[0],
              " on each of ", ranks, " ranks, but the weight is ", weight);
  const int64_t owners = kKind == kReduceScatter ? ranks : 1;
  MOE_REQUIRE(weight.dims[0] % owners == 0, "the rows of the weight, ", weight,
              ", do not divide among ", ranks, " ranks");
  const int64_t columns = weight.dims[0] / owners;
  if (op.has(2)) MOE_RETURN_IF_ERROR(defs::RequireVector("bias", op[2], columns));
  const DType dtype = op.attributes.Bool("f32_output") ? DType::kF32 : op.activation;
  return {{op[0].WithColumns(dtype, columns * (kKind == kGatherResult ? ranks : 1))}};
}

template <TeamProductKind kKind>
Cost Estimate(const Problem& problem) {
  const auto ranks = static_cast<double>(problem.attributes.Int("ranks"));
  const Tensor& moved = kKind == kGatherInput ? problem.inputs[0] : problem.outputs[0];
  // In copies of that tensor, for each peer.
  const double copies = kKind == kAllReduce ? 2 / ranks : kKind == kGatherResult ? 1 / ranks : 1;
  return {.flops = 2.0 * problem.inputs[0].dims[0] * problem.inputs[1].dims.Count(),
          .bytes = OperandBytes(problem),
          .sent_bytes = copies * (ranks - 1) * moved.bytes()};
}

template <TeamProductKind kKind>
OpDef Collective() {
  OpDef op = defs::StoredTeamProduct(kKind);
  op.derived = op.collective = true;
  op.attributes.push_back({"ranks", int64_t{1}});
  op.attributes.push_back({"stride", int64_t{1}});
  op.infer = Infer<kKind>;
  op.cost = Estimate<kKind>;
  op.gradient = nullptr;
  return op;
}

}  // namespace

std::optional<TeamProductKind> TeamProductOf(const OpDef& op) {
  const auto* const found = std::ranges::find(kTeamProducts, op.name);
  if (found == kTeamProducts.end()) return std::nullopt;
  return static_cast<TeamProductKind>(found - kTeamProducts.begin());
}

const OpDef* FindTeamProduct(std::string_view name) {
  static const auto* const ops =
      new std::vector<OpDef>{Collective<kAllReduce>(), Collective<kReduceScatter>(),
                             Collective<kGatherResult>(), Collective<kGatherInput>()};
  const auto found = std::ranges::find(*ops, name, &OpDef::name);
  return found == ops->end() ? nullptr : &*found;
}

OpDef defs::StoredTeamProduct(TeamProductKind kind) {
  OpDef op = Linear();
  op.name = NameOf(kind);
  return op;
}

}  // namespace moe
