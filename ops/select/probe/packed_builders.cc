#include "ops/select/probe/packed_builders.h"

#include <algorithm>

#include "ops/defs/packed/ops.h"

namespace moe::probe {
namespace {

// Makes each group of a row in use whole multiples of a power of two, of which one is 127 times it.
Operand InEightBits(Random& random, Operand rows) {
  for (size_t first = 0; first < rows.floats.size(); first += kPackedGroup) {
    const auto group = std::span(rows.floats).subspan(first, kPackedGroup);
    if (std::isnan(group[0])) continue;
    const float step = std::ldexp(1.F, -5 - random.Below(3));
    for (float& x : group) x = std::clamp(std::round(x * 40), -127.F, 127.F) * step;
    group[random.Below(kPackedGroup)] = (random.Below(2) == 0 ? 127.F : -127.F) * step;
  }
  return rows;
}

Operand BiasOf(Random& random, PackedForm form, const Dims& weights) {
  return form.biased ? random.Values({weights[0], weights[1]}, 0.5) : kAbsent;
}

// Values are of order 1, so many meet the limit.
Attributes WithGlu(PackedForm form, Attributes attributes = {}) {
  attributes.emplace("scheme", std::string(NameOf(form.packing)));
  if (form.biased) attributes.insert({{"limit", 0.75}, {"slope", 1.702}, {"shift", 0.5}});
  return attributes;
}

std::string NameOfCase(PackedForm form, std::string_view rows, Matrix matrix) {
  return Cat(NameOf(form.packing), "_", rows, "_", matrix.in, "_to_", matrix.out,
             form.biased ? "_biased" : "");
}

}  // namespace

PackedOperands::PackedOperands(Packing packing, const Dims& dims, std::vector<int32_t> bytes,
                               std::vector<float> values) {
  const defs::PackedTypes types = defs::PackedTypesOf(packing, dims);
  codes = Ints(types.codes.dims, std::move(bytes));
  scales = Floats(types.scales.dims, std::move(values));
  scales.dtype = types.scales.dtype;
  if (packing != Packing::kMxfp4) return;
  for (const float scale : std::exchange(scales.floats, {})) {
    scales.ints.push_back(std::ilogb(scale) + 127);
  }
}

PackedOperands PackedOperands::Random(probe::Random& random, PackedForm form, const Dims& dims) {
  const Packing packing = form.packing;
  const defs::PackedTypes types = defs::PackedTypesOf(packing, dims);
  // About the deviation of a code's value.
  const float spread = packing == Packing::kInt8 ? 74 : packing == Packing::kInt4 ? 4.6F : 2;
  const float usual = 1 / (spread * std::sqrt(static_cast<float>(dims[2])));
  // A code and its scale share the eight bits of a bf16.
  const int bits = form.any_scales ? 8 : packing == Packing::kInt8 ? 1 : 5;
  std::vector<float> scales(types.scales.dims.Count());
  for (float& scale : scales) {
    scale = usual * static_cast<float>(64 + random.Below(128)) / 128;
    const float step = std::ldexp(1.F, std::ilogb(scale) + 1 - bits);
    scale = std::floor(scale / step) * step;
    if (packing != Packing::kMxfp4 && random.Below(2) == 0) scale = -scale;
  }
  return {packing, dims, random.Indices(types.codes.dims, 256).ints, std::move(scales)};
}

Attributes AttributesOf(Packing packing) { return WithGlu({packing}); }

Case PackedGemmCase(Random& random, const Routing& routing, Matrix matrix, PackedForm form) {
  const Dims dims = {routing.experts, matrix.out, matrix.in};
  const auto [codes, scales] = PackedOperands::Random(random, form, dims);
  return {.name = NameOfCase(form, routing.Name(), matrix),
          .inputs = {InEightBits(random, routing.Rows(random, matrix.in)), codes, routing.offsets,
                     scales, BiasOf(random, form, dims)},
          .attributes = AttributesOf(form.packing),
          .rows_in_use = {{0, routing.rows_in_use}}};
}

Case PackedSwigluCase(Random& random, const Routing& routing, Matrix matrix, PackedForm form,
                      bool gathered) {
  const Dims dims = {routing.experts, 2 * matrix.out, matrix.in};
  const auto [codes, scales] = PackedOperands::Random(random, form, dims);
  const Operand x = gathered ? ByToken(random.Values({routing.tokens, matrix.in}))
                             : routing.Rows(random, matrix.in);
  return {.name = NameOfCase(form, routing.Name() + (gathered ? "_gathered" : ""), matrix),
          .inputs = {InEightBits(random, x), codes, routing.offsets,
                     gathered ? routing.sources : kAbsent, scales, BiasOf(random, form, dims)},
          .attributes = WithGlu(form),
          .rows_in_use = {{0, routing.rows_in_use}}};
}

Case PackedRoutedExpertsCase(Random& random, int64_t tokens, int64_t experts, Matrix w_out,
                             PackedForm form, const RouteOptions& options) {
  const Dims first = {experts, 2 * w_out.in, w_out.out}, second = {experts, w_out.out, w_out.in};
  const auto in = PackedOperands::Random(random, form, first);
  const auto out = PackedOperands::Random(random, form, second);
  return {.name = NameOfCase(form, Cat("T", tokens, "_k", options.top_k, "_E", experts), w_out),
          .inputs = {InEightBits(random, ByToken(random.Values({tokens, w_out.out}))), in.codes,
                     out.codes, ClearLogits(random, tokens, experts, kAbsent, options), kAbsent,
                     kAbsent, kAbsent, in.scales, out.scales, BiasOf(random, form, first),
                     BiasOf(random, form, second)},
          .attributes = WithGlu(form, AttributesOf(options))};
}

}  // namespace moe::probe
