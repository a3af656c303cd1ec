#include "ops/defs/collectives.h"

#include <algorithm>

#include "ops/defs/rules.h"

namespace moe {
namespace {

Status RequireBlocks(const Signature& op, const TensorType& type) {
  const int64_t ranks = op.attributes.Int("ranks");
  MOE_REQUIRE((type.symbol == Symbol::kNone || type.symbol == Symbol::kCapacity) && ranks >= 1 &&
                  type.dims[0] % ranks == 0,
              type, " is not ", ranks, " blocks of a size that all ranks share");
  return OkStatus();
}

Status RequireFloats(const TensorType& type) {
  MOE_REQUIRE(IsFloat(type.dtype), "x is ", type, ", expected floats");
  return OkStatus();
}

OutputTypes InferExchange(const Signature& op) {
  MOE_REQUIRE(op.has(0) == op.has(1), "send_counts and receive_counts go together");
  std::vector<TensorType> types;
  for (int i = kFirstPayload; i < op.inputs.size(); ++i) {
    MOE_RETURN_IF_ERROR(RequireBlocks(op, types.emplace_back(op[i])));
  }
  return types;
}

OutputTypes InferAllGather(const Signature& op) {
  TensorType gathered = op[0];
  gathered.dims[0] *= op.attributes.Int("ranks");
  MOE_RETURN_IF_ERROR(RequireBlocks(op, gathered));
  return {{gathered}};
}

OutputTypes InferReduceScatter(const Signature& op) {
  TensorType share = op[0];
  MOE_RETURN_IF_ERROR(RequireFloats(share));
  MOE_RETURN_IF_ERROR(RequireBlocks(op, share));
  share.dims[0] /= op.attributes.Int("ranks");
  return {{share}};
}

OutputTypes InferAllReduce(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireFloats(op[0]));
  return {{op[0]}};
}

// Everything but a rank's own block leaves it, `kTrips` times.
template <int kTrips>
Cost Estimate(const Problem& problem) {
  double bytes = 0;
  for (const Tensor& result : problem.outputs) bytes += result.bytes();
  bytes = std::max<double>(bytes, problem.inputs[0].bytes());
  return {.bytes = 2 * bytes,
          .sent_bytes = kTrips * bytes * (1 - 1.0 / problem.attributes.Int("ranks"))};
}

OpDef Collective(std::string_view name, OutputTypes (*infer)(const Signature&),
                 Cost (*cost)(const Problem&) = Estimate<1>) {
  return {.name = name,
          .derived = true,
          .collective = true,
          .inputs = {{"x", Element::kAny, 2}},
          .outputs = {"y"},
          .attributes = {{"ranks", int64_t{1}}},
          .infer = infer,
          .cost = cost};
}

OpDef AllReduce() {
  OpDef op = Collective("all_reduce", InferAllReduce, Estimate<2>);
  op.inputs[0].rank = defs::kAnyRank;
  return op;
}

OpDef Exchange(std::string_view name, std::initializer_list<OperandDef> payloads) {
  OpDef op = Collective(name, InferExchange);
  op.inputs = {{.name = "send_counts", .element = Element::kI32, .rank = 1, .optional = true},
               {.name = "receive_counts", .element = Element::kI32, .rank = 1, .optional = true}};
  op.outputs.clear();
  for (const OperandDef& payload : payloads) {
    op.inputs.push_back(payload);
    op.outputs.push_back(payload.name);
  }
  return op;
}

}  // namespace

const OpDef* FindCollective(std::string_view name) {
  constexpr OperandDef kRows{"rows", Element::kActivation, 2};
  constexpr OperandDef kWeights{"weights", Element::kF32, 2};
  static const auto* const ops = new std::vector<OpDef>{
      Exchange("ep_prepare", {{"counts", Element::kI32, 1}, {"ids", Element::kI32, 2}, kWeights}),
      Exchange("ep_dispatch", {kRows}),
      Exchange("scaled_dispatch", {{"codes", Element::kFp8, 2}, {"scales", Element::kF32, 2}}),
      Exchange("ep_combine", {kRows}),
      Exchange("ep_combine_grad", {kRows}),
      Exchange("ep_dispatch_grad", {kRows, kWeights}),
      Exchange("all_to_all", {{"x", Element::kAny, 2}}),
      Collective("all_gather", InferAllGather),
      Collective("reduce_scatter", InferReduceScatter),
      AllReduce(),
  };
  const auto found = std::ranges::find(*ops, name, &OpDef::name);
  return found == ops->end() ? nullptr : &*found;
}

}  // namespace moe
