#include "ops/defs/collectives.h"

#include <algorithm>

#include "ops/base/arithmetic.h"
#include "ops/defs/emitter.h"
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

bool OnColumns(const Signature& op) { return op.attributes.Int("axis") == 1; }

OutputTypes InferAllGather(const Signature& op) {
  TensorType gathered = op[0];
  const int64_t wanted = op.attributes.Int("columns");
  int64_t& extent = gathered.dims[OnColumns(op) ? 1 : 0];
  extent *= op.attributes.Int("ranks");
  if (!OnColumns(op)) {
    MOE_RETURN_IF_ERROR(RequireBlocks(op, gathered));
    return {{gathered}};
  }
  MOE_RETURN_IF_ERROR(RequireFloats(gathered));
  MOE_REQUIRE(wanted >= 0 && wanted <= extent, "columns is ", wanted, ", but the ranks have ",
              extent);
  if (wanted > 0) extent = wanted;
  return {{gathered}};
}

OutputTypes WithBias(const Signature& op, const TensorType& sum) {
  if (op.has(1)) MOE_RETURN_IF_ERROR(defs::RequireVector("bias", op[1], sum.dims.Count(1)));
  return {{sum}};
}

OutputTypes InferReduceScatter(const Signature& op) {
  TensorType share = op[0];
  const int64_t ranks = op.attributes.Int("ranks");
  MOE_RETURN_IF_ERROR(RequireFloats(share));
  if (!OnColumns(op)) {
    MOE_RETURN_IF_ERROR(RequireBlocks(op, share));
    share.dims[0] /= ranks;
    return WithBias(op, share);
  }
  MOE_REQUIRE(ranks >= 1, "ranks is ", ranks, ", expected at least 1");
  const int64_t wanted = op.attributes.Int("columns");
  share.dims[1] = wanted != 0 ? wanted : CeilDiv(share.dims[1], ranks);
  MOE_REQUIRE(ranks * share.dims[1] >= op[0].dims[1], op[0], " does not fit in ", ranks,
              " shares of ", wanted, " columns");
  return WithBias(op, share);
}

OutputTypes InferAllReduce(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireFloats(op[0]));
  return WithBias(op, op[0]);
}

Status Gradient(Emitter& emit, std::string_view transpose) {
  const auto& [in, out, attributes] = emit.forward();
  const auto dy = emit.GradientOf(out[0]);
  Attributes back = attributes;
  if (back.Int("axis") == 1) back["columns"] = emit.DimsOf(in[0])[1];
  if (emit.Wants(in[0])) emit.Contribute(in[0], emit.Apply(transpose, {dy}, std::move(back)));
  if (in.size() > 1 && emit.Wants(in[1]))
    emit.Contribute(in[1], emit.Apply("linear_bias_grad", {dy}));
  return OkStatus();
}

// Everything but a rank's own block leaves it, `kTrips` times.
template <int kTrips>
Cost Estimate(const Problem& problem) {
  double bytes = 0;
  for (const Tensor& result : problem.outputs) bytes += result.bytes();
  bytes = std::max<double>(bytes, problem.inputs[0].bytes());
  bytes *= problem.occupancy;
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
          .attributes = {{"ranks", int64_t{1}}, {"stride", int64_t{1}}},
          .infer = infer,
          .cost = cost};
}

constexpr OperandDef kBias{.name = "bias", .element = Element::kF32, .rank = 1, .optional = true};

OpDef OnEitherAxis(OpDef op) {
  op.attributes.push_back({"axis", int64_t{0}});
  op.attributes.push_back({"columns", int64_t{0}});
  return op;
}

OpDef AllGather() {
  OpDef op = OnEitherAxis(Collective("all_gather", InferAllGather));
  op.gradient = [](Emitter& emit) { return Gradient(emit, "reduce_scatter"); };
  return op;
}

OpDef ReduceScatter() {
  OpDef op = OnEitherAxis(Collective("reduce_scatter", InferReduceScatter));
  op.inputs.push_back(kBias);
  op.gradient = [](Emitter& emit) { return Gradient(emit, "all_gather"); };
  return op;
}

OpDef AllReduce() {
  OpDef op = Collective("all_reduce", InferAllReduce, Estimate<2>);
  op.inputs[0].rank = defs::kAnyRank;
  op.inputs.push_back(kBias);
  op.gradient = [](Emitter& emit) { return Gradient(emit, "all_reduce"); };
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

OpDef Gated(OpDef op) {
  op.inputs.push_back({"sent_ids", Element::kI32, 2});
  op.inputs.push_back({"slots", Element::kI32, 2});
  op.attributes.push_back({"experts", int64_t{1}});
  op.infer = [](const Signature& op) -> OutputTypes {
    const int ids = static_cast<int>(op.inputs.size()) - 2;
    std::vector types = {op[ids].WithColumns(op.activation, op[kFirstPayload].dims[1])};
    for (int i = kFirstPayload + 1; i < ids; ++i) types.push_back(op[i]);
    return types;
  };
  return op;
}

OpDef ShutGate() {
  const auto infer = [](const Signature&) -> OutputTypes {
    return {{TensorType{DType::kI32, {1}}}};
  };
  OpDef op = Collective("shut_gate", infer, /*cost=*/nullptr);
  op.inputs.clear();
  return op;
}

}  // namespace

const OpDef* FindCollective(std::string_view name) {
  constexpr OperandDef kRows{"rows", Element::kActivation, 2};
  constexpr OperandDef kWeights{"weights", Element::kF32, 2};
  constexpr OperandDef kCounts{"counts", Element::kI32, 1};
  constexpr OperandDef kIds{"ids", Element::kI32, 2};
  static const auto* const ops = new std::vector<OpDef>{
      Exchange("ep_prepare", {kCounts, kIds, kWeights}),
      Exchange("ep_dispatch", {kRows}),
      Gated(Exchange("gated_dispatch", {kRows})),
      Gated(Exchange("carrying_dispatch", {kRows, kCounts, kIds, kWeights})),
      ShutGate(),
      Exchange("scaled_dispatch", {{"codes", Element::kFp8, 2}, {"scales", Element::kF32, 2}}),
      Exchange("ep_combine", {kRows}),
      Exchange("ep_combine_grad", {kRows}),
      Exchange("ep_dispatch_grad", {kRows, kWeights}),
      Exchange("all_to_all", {{"x", Element::kAny, 2}}),
      AllGather(),
      ReduceScatter(),
      AllReduce(),
  };
  const auto found = std::ranges::find(*ops, name, &OpDef::name);
  return found == ops->end() ? nullptr : &*found;
}

}  // namespace moe
