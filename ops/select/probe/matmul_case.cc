#include "ops/select/probe/matmul_case.h"

#include <algorithm>
#include <cmath>

#include "ops/defs/matmul/layout.h"

namespace moe::probe {
namespace {

using enum matmul::Operands;
using GroupSizes = std::vector<int32_t>;

int64_t SizeOfGroup(const GroupSizes& sizes, int group) {
  return sizes[sizes.size() > 1 ? group : 0];
}

// Room for the groups' matrices, or with `block` for their scales.
Dims PackedDims(int groups, const GroupSizes& rows, const GroupSizes& columns,
                const std::vector<int64_t>& block = {1, 1}) {
  const auto across = [&](int group) { return CeilDiv(SizeOfGroup(columns, group), block[1]); };
  int64_t count = 0;
  for (int g = 0; g < groups; ++g) count += CeilDiv(SizeOfGroup(rows, g), block[0]) * across(g);
  const int64_t width = columns.size() > 1 ? 24 : across(0);
  const int64_t spare = rows.size() > 1 || columns.size() > 1 ? 2 : 0;
  return {CeilDiv(count, width) + spare, width};
}

void AddMatmulFactor(Random& random, Case& test, int groups, int operand,
                     const MatmulSpec::Factor& factor, const GroupSizes& rows,
                     const GroupSizes& columns) {
  const std::string name = operand == kA ? "a" : "b";
  Operand& values = test.inputs[operand];
  values = random.Values(PackedDims(groups, rows, columns), operand == kA ? 1 : 0.25);
  values.dtype = factor.dtype;
  if (operand == kA && rows.size() > 1) values = ByToken(std::move(values));
  test.attributes["transpose_" + name] = factor.transposed;
  if (!factor.block) return;
  const Dims dims =
      factor.block->empty() ? Dims{groups} : PackedDims(groups, rows, columns, *factor.block);
  test.inputs[operand == kA ? kAScales : kBScales] = random.Values(dims, 0.25, 1);
  test.attributes[name + "_block"] = *factor.block;
}

}  // namespace

Case MatmulCase(Random& random, std::string name, const MatmulSpec& spec) {
  const auto& [groups, m, n, k, a, b, alpha, adds_c, f32_output] = spec;
  Case test{.name = std::move(name),
            .inputs = std::vector<Operand>(kBScales + 1),
            .attributes = {{"groups", int64_t{groups}}, {"f32_output", f32_output}}};
  for (int role = kM; const GroupSizes* sizes : {&m, &n, &k}) {
    if (sizes->size() > 1) {
      test.inputs[role] = Ints({groups}, *sizes);
    } else {
      test.attributes[std::string(1, "mnk"[role - kM])] = int64_t{sizes->front()};
    }
    ++role;
  }
  AddMatmulFactor(random, test, groups, kA, a, a.transposed ? k : m, a.transposed ? m : k);
  AddMatmulFactor(random, test, groups, kB, b, b.transposed ? n : k, b.transposed ? k : n);
  const Dims d = PackedDims(groups, m, n);
  const bool by_token = m.size() > 1 && n.size() == 1 && k.size() == 1 && !a.transposed;
  if (!by_token) test.attributes["shape"] = std::vector<int64_t>(d.begin(), d.end());
  if (alpha) test.inputs[kAlpha] = random.Values({groups}, 0.25, -1);
  if (!adds_c) return test;

  Operand c = random.Values(d);
  std::fill_n(c.floats.begin(), int64_t{m[0]} * n[0], NAN);
  if (f32_output) c.dtype = DType::kF32;
  test.inputs[kC] = by_token ? ByToken(std::move(c)) : std::move(c);
  test.inputs[kBeta] = random.Values({groups}, 0.25, 1);
  test.inputs[kBeta].floats[0] = 0;
  return test;
}

}  // namespace moe::probe
