#include "ops/select/probe/options.h"

#include <algorithm>

#include "ops/defs/op_def.h"

namespace moe::probe {
namespace {

// Where the op has an operand of that name, or -1.
int IndexOf(const OpDef& op, std::string_view name) {
  const auto found = std::ranges::find(op.inputs, name, &OperandDef::name);
  return found == op.inputs.end() ? -1 : static_cast<int>(found - op.inputs.begin());
}

void SetInput(Case& test, int index, Operand operand) {
  if (std::ssize(test.inputs) <= index) test.inputs.resize(index + 1);
  test.inputs[index] = std::move(operand);
}

bool AddBiases(const OpDef& op, Case& test, Random& random) {
  bool added = false;
  for (const auto& [bias, weights] : {std::pair("bias", "weights"), std::pair("in_bias", "w_in"),
                                      std::pair("out_bias", "w_out")}) {
    const int index = IndexOf(op, bias), matrices = IndexOf(op, weights);
    if (index < 0 || matrices < 0 || op.inputs[matrices].element != Element::kWeight) continue;
    const Dims dims = test.inputs[matrices].dims;
    SetInput(test, index, random.Values({dims[0], dims[1]}, 0.5));
    added = true;
  }
  return added;
}

// Values are of order 1, so many meet the limit.
bool AddGlu(const OpDef& op, Case& test) {
  if (std::ranges::count(op.attributes, "slope", &AttributeDef::name) == 0) return false;
  test.attributes.insert({{"limit", 0.75}, {"slope", 1.702}, {"shift", 0.5}});
  return true;
}

bool AddSinks(const OpDef& op, Case& test, Random& random) {
  const int index = IndexOf(op, "sinks"), q = IndexOf(op, "q"), cache = IndexOf(op, "cache");
  if (index < 0 || q < 0) return false;
  const int64_t size = cache < 0 ? test.attributes.Int("head_size") : test.inputs[cache].dims[4];
  SetInput(test, index, random.Values({test.inputs[q].dims[1] / size}, 2, 2));
  return true;
}

}  // namespace

std::optional<Case> WithOptions(std::string_view op, const Case& plain, Random& random) {
  const OpDef* def = FindOp(op);
  // The ops on packed codes have cases of their own.
  if (def == nullptr || op.starts_with("packed_") || !plain.expected.empty() || plain.check ||
      plain.exact) {
    return std::nullopt;
  }
  Case test = plain;
  test.name += "_with_options";
  const bool biased = AddBiases(*def, test, random);
  const bool clamped = AddGlu(*def, test);
  const bool sinks = AddSinks(*def, test, random);
  if (!biased && !clamped && !sinks) return std::nullopt;
  return test;
}

}  // namespace moe::probe
