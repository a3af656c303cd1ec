#include "graph/passes/fp8_training.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "graph/builder.h"
#include "graph/passes/differentiate.h"

namespace moe {
namespace {

// The attributes of a marked node: its recipe, and the slot of each of its operands that are rows.
constexpr char kRecipeMark[] = "fp8_recipe";
constexpr char kSlotsMark[] = "fp8_slots";

// In elements. A slot starts as aligned as kernels expect of an operand.
constexpr int64_t kSlotAlignment = 64;

// The name of the gradient that `part` belongs to. Tied weights have several, which are summed.
const std::string& NameOfSum(const Graph& graph, const Uses& uses, ValueId part) {
  while (graph.values[part].role == Role::kTemporary && !uses.consumers[part].empty()) {
    part = graph.nodes[uses.consumers[part].front()].outputs[0];
  }
  return graph.values[part].name;
}

class Fp8TrainingLowering {
 public:
  Fp8TrainingLowering(Graph& graph, const Sizes& sizes)
      : graph_(graph), sizes_(sizes), uses_(graph), nodes_(std::exchange(graph.nodes, {})) {}

  Status Run() {
    for (const Node& node : nodes_) {
      product_ = &node;
      recipe_ = static_cast<Fp8Recipe>(node.attributes.Int(kRecipeMark));
      if (recipe_ == Fp8Recipe::kNone) {
        graph_.nodes.push_back(node);
      } else {
        MOE_RETURN_IF_ERROR(node.Is("grouped_weight_grad") ? LowerWeightGrad() : LowerProduct());
      }
    }
    const Uses uses(graph_);
    std::erase_if(graph_.nodes, [&](const Node& node) {
      return !node.outputs.empty() && gathered_.contains(node.outputs[0]) &&
             uses.consumers[node.outputs[0]].empty();
    });
    return OkStatus();
  }

 private:
  using Values = ValueIds;
  // Quantisers give these.
  static constexpr int kCodes = 0;
  static constexpr int kScales = 1;

  static Attributes InFormat(DType format) { return {{"format", Cat(format)}}; }

  // Adds a node in the place of the product. One that works on its rows is as full as it is.
  StatusOr<Values> Append(std::string_view op, Values inputs, Attributes attributes = {},
                          bool of_rows = true) {
    // Not by AppendNode, whose limit on the rows is that of a graph that is not sharded.
    MOE_ASSIGN_OR_RETURN(Node node, MakeNode(op, std::move(inputs), {}, std::move(attributes)));
    const OutputTypes types = graph_.Infer(node);
    if (!types.ok()) return Within(op, types.status());
    for (const TensorType& type : *types) node.outputs.push_back(graph_.Add({.type = type}));
    node.chunk = product_->chunk;
    node.stage = product_->stage;
    if (of_rows) node.occupancy = product_->occupancy;
    return graph_.nodes.emplace_back(std::move(node)).outputs;
  }

  Status AppendProduct(std::string_view op, const Values& a, const Values& b,
                       Attributes attributes = {}) {
    MOE_RETURN_IF_ERROR(
        Append(op, {a[kCodes], b[kCodes], offsets(), a[kScales], b[kScales]}, std::move(attributes))
            .status());
    graph_.nodes.back().outputs = product_->outputs;
    return OkStatus();
  }

  ValueId offsets() const { return product_->inputs[2]; }

  const Node* WriterOf(ValueId id) const {
    return uses_.producer[id] < 0 ? nullptr : &nodes_[uses_.producer[id]];
  }

  // A quantiser's (x, offsets, sources) for an operand of the product. It gathers for itself.
  Values RowsOf(int operand) {
    const ValueId rows = product_->inputs[operand];
    const Node* gather = WriterOf(rows);
    if (gather == nullptr || (!gather->Is("ep_dispatch") && !gather->Is("ep_combine_grad"))) {
      return {rows, offsets(), kAbsent};
    }
    if (graph_.values[rows].role == Role::kTemporary) gathered_.insert(rows);
    return {gather->inputs[0], offsets(), gather->inputs[2]};
  }

  // The part of a value of the delayed recipe that the rank's experts have of a slot.
  ValueId PartOf(ValueId whole, int64_t first) {
    return graph_.Add({.role = graph_.values[whole].role,
                       .type = {DType::kF32, {graph_.values[offsets()].type.dims[0] - 1}},
                       .whole = whole,
                       .offset = first * SizeOf(DType::kF32)});
  }

  // The scale of each expert's rows, which all copies of them share. The block recipe has none.
  StatusOr<ValueId> ScalesOfRows(int operand, DType format) {
    if (recipe_ == Fp8Recipe::kBlock) return kAbsent;
    const int64_t slot = product_->attributes.Ints(kSlotsMark)[operand];
    const auto [known, is_new] = row_scales_.try_emplace({product_->inputs[operand], slot});
    if (!is_new) return known->second;

    // A product of only the later rows repeats a part of the forward's, so it needs the same scale.
    Values rows = RowsOf(operand);
    const Node* later = WriterOf(offsets());
    if (later != nullptr && later->Is("later_offsets")) rows[1] = later->inputs[1];
    MOE_ASSIGN_OR_RETURN(Values operands, Append("expert_amax", std::move(rows)));
    if (recipe_ == Fp8Recipe::kDelayed) {
      operands.insert(operands.end(), {PartOf(past_, slot), PartOf(seen_, slot)});
    }
    MOE_ASSIGN_OR_RETURN(const Values scales,
                         Append("scales_from_amax", std::move(operands), InFormat(format), false));
    return known->second = scales[0];
  }

  StatusOr<ValueId> ScalesOfWeights(ValueId weights) {
    if (recipe_ == Fp8Recipe::kBlock) return kAbsent;
    const auto [known, is_new] = weight_scales_.try_emplace(weights);
    if (!is_new) return known->second;
    MOE_ASSIGN_OR_RETURN(Values amax, Append("expert_amax", {weights}, {}, false));
    MOE_ASSIGN_OR_RETURN(const Values scales,
                         Append("scales_from_amax", std::move(amax), {}, false));
    return known->second = scales[0];
  }

  StatusOr<Values> QuantiseRows(std::string_view op, int operand, DType format,
                                Attributes attributes = {}) {
    Values operands = RowsOf(operand);
    MOE_ASSIGN_OR_RETURN(operands.emplace_back(), ScalesOfRows(operand, format));
    attributes.insert(InFormat(format));
    return Append(op, std::move(operands), std::move(attributes));
  }

  // A copy serves the chunks of one stage. To keep it for backward would take room for all layers.
  StatusOr<Values> QuantiseWeights(bool transposed) {
    const ValueId weights = product_->inputs[1];
    Values& copy = weight_copies_[{weights, transposed, product_->stage.index}];
    if (!copy.empty()) return copy;
    MOE_ASSIGN_OR_RETURN(const ValueId scales, ScalesOfWeights(weights));
    MOE_ASSIGN_OR_RETURN(
        copy, Append("quantise_weights", {weights, scales}, {{"transposed", transposed}}, false));
    return copy;
  }

  Status LowerProduct() {
    const bool of_gradient = product_->Is("grouped_input_grad");
    const DType format = of_gradient ? GradientFormat(recipe_) : DType::kE4M3;
    MOE_ASSIGN_OR_RETURN(const Values weights, QuantiseWeights(/*transposed=*/of_gradient));
    MOE_ASSIGN_OR_RETURN(const Values rows, QuantiseRows("quantise_rows", 0, format));
    return AppendProduct("scaled_gemm", rows, weights);
  }

  Status LowerWeightGrad() {
    const Attributes bound = {{"rows", graph_.values[product_->inputs[0]].type.Resolve(sizes_)[0]}};
    MOE_ASSIGN_OR_RETURN(const Values dy,
                         QuantiseRows("quantise_columns", 0, GradientFormat(recipe_), bound));
    MOE_ASSIGN_OR_RETURN(const Values x, QuantiseRows("quantise_columns", 1, DType::kE4M3, bound));
    return AppendProduct("scaled_weight_grad", dy, x,
                         {{"f32_output", product_->attributes.Bool("f32_output")}});
  }

  Graph& graph_;
  const Sizes& sizes_;
  const Uses uses_;
  const std::vector<Node> nodes_;
  const ValueId past_ = graph_.Find(kPastAmax);
  const ValueId seen_ = graph_.Find(kSeenAmax);
  const Node* product_ = nullptr;  // That is being lowered.
  Fp8Recipe recipe_ = Fp8Recipe::kNone;
  std::set<ValueId> gathered_;  // Rows that quantisers fetch for themselves.
  std::map<std::pair<ValueId, int64_t>, ValueId> row_scales_;
  std::map<ValueId, ValueId> weight_scales_;
  std::map<std::tuple<ValueId, bool, int>, Values> weight_copies_;
};

}  // namespace

AmaxSlots AmaxSlots::Of(const Graph& graph) {
  std::set<ValueId> all;
  for (const Node& node : graph.nodes) {
    if (node.Is("grouped_gemm")) all.insert(node.inputs[1]);
  }
  AmaxSlots layout;
  for (const ValueId weights : all) {
    const int64_t experts = graph.values[weights].type.dims[0];
    for (int use = 0; use < kUses; ++use) {
      layout.slots.push_back({weights, experts, layout.width});
      layout.width += RoundUp(experts, kSlotAlignment);
    }
  }
  return layout;
}

int64_t AmaxSlots::FirstOf(ValueId weights, Use use) const {
  return std::ranges::lower_bound(slots, weights, {}, &Slot::weights)[use].first;
}

Status MarkFp8Training(Graph& graph, Fp8Recipe recipe) {
  if (recipe == Fp8Recipe::kNone) return OkStatus();
  const AmaxSlots slots = AmaxSlots::Of(graph);
  MOE_REQUIRE(!slots.slots.empty(), "FP8 is for the experts' products, and the model has none");
  const Uses uses(graph);
  std::map<std::string, ValueId> by_gradient;
  for (const AmaxSlots::Slot& slot : slots.slots) {
    by_gradient[GradientName(graph.values[slot.weights].name)] = slot.weights;
  }
  for (Node& node : graph.nodes) {
    std::vector<int64_t> firsts;
    if (node.Is("grouped_gemm")) {
      if (node.inputs[3] != kAbsent) {
        return Unsupported("experts with a bias such as ", graph.Label(node.inputs[3]),
                           " cannot train in FP8; train in bf16");
      }
      firsts = {slots.FirstOf(node.inputs[1], AmaxSlots::kInput)};
    } else if (node.Is("grouped_input_grad")) {
      firsts = {slots.FirstOf(node.inputs[1], AmaxSlots::kGradient)};
    } else if (node.Is("grouped_weight_grad")) {
      const auto found = by_gradient.find(NameOfSum(graph, uses, node.outputs[0]));
      if (found == by_gradient.end())
        return Unsupported("computed experts' weights cannot train in FP8");
      const ValueId weights = found->second;
      firsts = {slots.FirstOf(weights, AmaxSlots::kGradient),
                slots.FirstOf(weights, AmaxSlots::kFactor)};
    } else {
      continue;
    }
    node.attributes[kRecipeMark] = static_cast<int64_t>(recipe);
    node.attributes[kSlotsMark] = std::move(firsts);
  }
  if (recipe == Fp8Recipe::kDelayed) {
    const TensorType type{DType::kF32, {slots.width}};
    graph.Add({std::string(kPastAmax), Role::kInput, type});
    graph.Add({std::string(kSeenAmax), Role::kState, type});
  }
  return OkStatus();
}

Status LowerFp8Training(Graph& graph, const Sizes& sizes) {
  const auto marked = [](const Node& node) { return node.attributes.contains(kRecipeMark); };
  if (std::ranges::none_of(graph.nodes, marked)) return OkStatus();
  return Within("training in FP8", Fp8TrainingLowering(graph, sizes).Run());
}

}  // namespace moe
