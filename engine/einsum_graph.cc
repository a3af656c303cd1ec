#include "engine/einsum_graph.h"

#include "graph/einsum/lowering.h"
#include "graph/passes/precision.h"
#include "ops/defs/einsum/ops.h"

namespace moe {
namespace {

using einsum::Contraction;
using einsum::Term;
using enum DirectEinsum::Role;

constexpr int64_t kAmaxSlots = 2;

std::string NameOfRole(int role) { return std::string(DirectEinsum::kNames[role]); }

// Where a block begins depends on the order of the labels, so that follows one rule and not the
// cost of copies: the columns are in b's order, and all else in a's.
class ScaledEinsumBuilder {
 public:
  ScaledEinsumBuilder(const Contraction& contraction, DType dtype, const EinsumConfig& config)
      : c_(contraction), e_(contraction.equation()), config_(config), graph_{.activation = dtype} {}

  StatusOr<Graph> Build(WantedGradients wanted) && {
    const Term a = Input(kA, e_.a), b = Input(kB, e_.b);
    if (config_.fp8 == Fp8Recipe::kDelayed) RecallAmaxes();
    offsets_ = Apply(einsum::kEvenOffsets, {a.id},
                     {{"groups", experts_}, {"columns", c_.CountOf(depth_)}});
    if (wanted.a || wanted.b) {
      AddGradients(a, b, wanted);
    } else {
      const Rows x = RowsOf(a, depth_, /*slot=*/0, DType::kE4M3);
      Output(kD, e_.d, {Product(x, b, columns_, depth_), batch_ + rows_ + columns_});
    }
    MOE_RETURN_IF_ERROR(Within("in FP8", status_));
    return std::move(graph_);
  }

 private:
  using Values = ValueIds;
  // A matrix of the experts' rows, one below the other, and how to quantise it.
  struct Rows {
    ValueId id;
    ValueId expert_scales;
    DType format;
  };

  void AddGradients(const Term& a, const Term& b, WantedGradients wanted) {
    const Rows dy = RowsOf(Input(kGradD, e_.d), columns_, /*slot=*/1, GradientFormat(config_.fp8));
    if (wanted.a) Output(kGradA, e_.a, {Product(dy, b, depth_, columns_), batch_ + rows_ + depth_});
    if (!wanted.b) return;
    const Rows x = RowsOf(a, depth_, /*slot=*/0, DType::kE4M3);
    // Only the first factor may be E5M2, so under those recipes a result is turned by a copy.
    const bool turned = dy.format == DType::kE4M3 && c_.LieAlike(e_.b, batch_ + depth_ + columns_);
    const Values first = Quantise("quantise_columns", turned ? x : dy);
    const Values second = Quantise("quantise_columns", turned ? dy : x);
    const ValueId db = Multiply("scaled_weight_grad", first, second, {{"f32_output", false}});
    Output(kGradB, e_.b, {db, turned ? e_.b : batch_ + columns_ + depth_});
  }

  // The first error sticks, as a GraphBuilder's does.
  Values ApplyAll(std::string_view op, Values inputs, Attributes attributes = {}) {
    if (status_.ok()) {
      StatusOr<Values> results = AppendNode(graph_, op, std::move(inputs), std::move(attributes));
      if (results.ok()) return *std::move(results);
      status_ = Within(op, results.status());
    }
    return {kAbsent, kAbsent};
  }
  ValueId Apply(std::string_view op, Values inputs, Attributes attributes = {}) {
    return ApplyAll(op, std::move(inputs), std::move(attributes)).front();
  }

  // The elements of `whole` from `first` on, in another shape.
  ValueId View(ValueId whole, const Dims& dims, int64_t first = 0) {
    if (!status_.ok()) return kAbsent;
    const Value& value = graph_.values[whole];
    return graph_.Add({.role = value.role,
                       .type = {value.type.dtype, dims},
                       .whole = whole,
                       .offset = first * SizeOf(value.type.dtype)});
  }

  Term Input(int role, const std::string& labels) {
    return {graph_.Add({NameOfRole(role), Role::kInput, c_.TypeOf(labels, graph_.activation)}),
            labels};
  }

  // The node that computes `result` comes to write a view of the output.
  void Output(int role, const std::string& labels, const Term& result) {
    const ValueId id = Arranged(result, labels);
    if (!status_.ok()) return;
    const ValueId whole =
        graph_.Add({NameOfRole(role), Role::kOutput, c_.TypeOf(labels, graph_.activation)});
    graph_.values[id].role = Role::kOutput;
    graph_.values[id].whole = whole;
  }

  ValueId Arranged(const Term& term, const std::string& labels) {
    if (c_.LieAlike(term.labels, labels)) return term.id;
    return Apply(einsum::kPermute, {term.id}, c_.Permuting(term.labels, labels));
  }

  // The largest past amax of each slot and expert is the amax of its column of the history.
  void RecallAmaxes() {
    const int64_t updates = config_.amax_history, width = kAmaxSlots * experts_;
    history_ = graph_.Add({NameOfRole(kHistory), Role::kState, AmaxHistoryType(c_, updates)});
    const ValueId columns = Apply(einsum::kPermute, {View(history_, {updates, width}, width)},
                                  {{"view", std::vector<int64_t>{updates, width}},
                                   {"order", std::vector<int64_t>{1, 0}},
                                   {"shape", std::vector<int64_t>{width, 1, updates}}});
    past_ = Apply("expert_amax", {columns});
  }

  Rows RowsOf(const Term& term, const std::string& line, int64_t slot, DType format) {
    const ValueId id = View(Arranged(term, batch_ + rows_ + line),
                            {experts_ * c_.CountOf(rows_), c_.CountOf(line)});
    if (config_.fp8 == Fp8Recipe::kBlock) return {id, kAbsent, format};
    Values amaxes = {Apply("expert_amax", {id, offsets_})};
    if (config_.fp8 == Fp8Recipe::kDelayed) {
      for (const ValueId all : {past_, history_}) {
        amaxes.push_back(View(all, {experts_}, slot * experts_));
      }
    }
    return {id, Apply("scales_from_amax", std::move(amaxes), {{"format", Cat(format)}}), format};
  }

  Values Quantise(std::string_view op, const Rows& rows) {
    return ApplyAll(op, {rows.id, offsets_, kAbsent, rows.expert_scales},
                    {{"format", Cat(rows.format)}});
  }

  // To [experts, out, in]. The quantiser can turn them as it goes.
  Values QuantiseWeights(const Term& b, const std::string& out, const std::string& in) {
    const bool transposed =
        !c_.LieAlike(b.labels, batch_ + out + in) && c_.LieAlike(b.labels, batch_ + in + out);
    const std::string &rows = transposed ? in : out, &columns = transposed ? out : in;
    const ValueId weights = View(Arranged(b, batch_ + rows + columns),
                                 {experts_, c_.CountOf(rows), c_.CountOf(columns)});
    const ValueId scales = config_.fp8 == Fp8Recipe::kBlock
                               ? kAbsent
                               : Apply("scales_from_amax", {Apply("expert_amax", {weights})});
    return ApplyAll("quantise_weights", {weights, scales}, {{"transposed", transposed}});
  }

  // Each factor is codes and scales.
  ValueId Multiply(std::string_view op, const Values& first, const Values& second,
                   Attributes attributes = {}) {
    return Apply(op, {first[0], second[0], offsets_, first[1], second[1]}, std::move(attributes));
  }

  ValueId Product(const Rows& x, const Term& b, const std::string& out, const std::string& in) {
    const Values weights = QuantiseWeights(b, out, in);
    return Multiply("scaled_gemm", Quantise("quantise_rows", x), weights);
  }

  const Contraction& c_;
  const einsum::Equation& e_;
  const EinsumConfig& config_;
  const std::string batch_ = c_.Batch();
  const std::string rows_ = einsum::Without(e_.a, e_.b);
  const std::string columns_ = einsum::Without(e_.b, e_.a);
  const std::string depth_ = einsum::Without(e_.a, e_.d);
  const int64_t experts_ = c_.CountOf(batch_);
  Graph graph_;
  Status status_;
  ValueId offsets_ = kAbsent, history_ = kAbsent, past_ = kAbsent;
};

}  // namespace

StatusOr<Graph> EinsumGraph(const Contraction& contraction, DType dtype, WantedGradients wanted) {
  const einsum::Equation& e = contraction.equation();
  GraphBuilder builder;
  const auto input = [&](int role, const std::string& labels) {
    return Term{builder.Input(NameOfRole(role), contraction.TypeOf(labels)), labels};
  };
  const Term a = input(kA, e.a), b = input(kB, e.b);
  einsum::Lowering lowering(builder, contraction);
  if (wanted.a || wanted.b) {
    const Term dd = input(kGradD, e.d);
    if (wanted.a) builder.Output(NameOfRole(kGradA), lowering.Multiply(dd, b, e.a));
    if (wanted.b) builder.Output(NameOfRole(kGradB), lowering.Multiply(a, dd, e.b));
  } else {
    builder.Output(NameOfRole(kD), lowering.Multiply(a, b, e.d));
  }
  MOE_ASSIGN_OR_RETURN(Graph graph, std::move(builder).Finish());
  // One gradient alone reads only the other operand.
  for (const Term& operand : {a, b}) graph.values[operand.id].type.dtype = dtype;
  MOE_RETURN_IF_ERROR(SetPrecision(graph, dtype, [&](const Value&) { return dtype; }));
  return graph;
}

StatusOr<Graph> ScaledEinsumGraph(const Contraction& contraction, DType dtype,
                                  WantedGradients wanted, const EinsumConfig& config) {
  return ScaledEinsumBuilder(contraction, dtype, config).Build(wanted);
}

TensorType AmaxHistoryType(const Contraction& contraction, int64_t updates) {
  return {DType::kF32, {1 + updates, kAmaxSlots, contraction.CountOf(contraction.Batch())}};
}

}  // namespace moe
