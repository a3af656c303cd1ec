#include "ops/select/probe/fp8_builders.h"

#include <algorithm>

#include "ops/defs/fp8/scaling.h"

namespace moe::probe {
namespace {

float CodeDeviation(DType format) { return FormatOf(format).largest / 4; }

// From a half to two.
float UnevenFactor(Random& random) { return static_cast<float>(16 + random.Below(49)) / 32; }

struct CodesAndScales {
  Operand codes, scales;
};

// Values of order 1, in rows of `per_token` for each token. Those from `in_use` on are NaN.
CodesAndScales RandomRows(Random& random, int64_t tokens, int64_t per_token, int64_t in_use,
                          int64_t columns, DType format) {
  const int64_t rows = tokens * per_token;
  Operand codes = RandomCodes(random, {rows, columns}, format);
  Operand scales = UnevenScales(random, {rows, ScaleBlocks(columns)}, 1 / CodeDeviation(format));
  for (Operand* part : {&codes, &scales}) {
    std::fill(part->floats.begin() + in_use * part->dims[1], part->floats.end(), NAN);
  }
  return {ByToken(std::move(codes), per_token), ByToken(std::move(scales), per_token)};
}

CodesAndScales RandomTokens(Random& random, int64_t tokens, int64_t columns, DType format) {
  return RandomRows(random, tokens, 1, tokens, columns, format);
}

CodesAndScales RoutedRows(Random& random, const Routing& routing, int64_t columns, DType format) {
  return RandomRows(random, routing.tokens, routing.top_k, routing.rows_in_use, columns, format);
}

// A product with values of order 1 is of order 1.
CodesAndScales RandomWeights(Random& random, int64_t experts, Matrix matrix) {
  const float typical =
      1 / (CodeDeviation(DType::kE4M3) * std::sqrt(static_cast<float>(matrix.in)));
  return {
      RandomCodes(random, {experts, matrix.out, matrix.in}, DType::kE4M3),
      UnevenScales(random, {experts, ScaleBlocks(matrix.out), ScaleBlocks(matrix.in)}, typical)};
}

// As quantise_columns lays them out, with NaN in the blocks that are not in use.
CodesAndScales RandomColumns(Random& random, const Routing& routing, int64_t lines, DType format) {
  const int64_t blocks = MostColumnBlocks(routing.rows_in_use, routing.experts) + 1;
  Operand codes = RandomCodes(random, {blocks, lines, kScaleBlock}, format);
  Operand scales = UnevenScales(random, {blocks, lines}, 1 / CodeDeviation(format));
  int64_t line = 0;
  for (int64_t expert = 0; expert < routing.experts; ++expert) {
    const int rows = routing.offsets.ints[expert + 1] - routing.offsets.ints[expert];
    line += rows / kScaleBlock * lines;
    if (rows % kScaleBlock == 0) continue;
    for (const int64_t end = line + lines; line < end; ++line) {
      std::fill_n(codes.floats.begin() + line * kScaleBlock + rows % kScaleBlock,
                  kScaleBlock - rows % kScaleBlock, 0);
    }
  }
  std::fill(codes.floats.begin() + line * kScaleBlock, codes.floats.end(), NAN);
  std::fill(scales.floats.begin() + line, scales.floats.end(), NAN);
  return {std::move(codes), std::move(scales)};
}

// Some of UnevenValues saturate under these.
Operand ExpertScales(Random& random, int64_t experts, DType format) {
  return UnevenScales(random, {experts}, 3 / FormatOf(format).largest);
}

std::string ProductName(const Routing& routing, Matrix matrix) {
  return Cat(routing.Name(), "_", matrix.in, "_to_", matrix.out);
}

}  // namespace

Attributes FormatAttributes(DType format) { return {{"format", std::string(NameOf(format))}}; }

Operand UnevenValues(Random& random, const Dims& dims) {
  Operand operand = random.Values(dims);
  const int64_t columns = dims[dims.rank() - 1];
  float factor = 1;
  for (int64_t i = 0; i < dims.Count(); ++i) {
    if (i % columns % kScaleBlock == 0) factor = UnevenFactor(random);
    operand.floats[i] *= factor;
  }
  return operand;
}

Operand UnevenScales(Random& random, const Dims& dims, float typical) {
  Operand scales = Filled(dims, typical);
  for (float& scale : scales.floats) scale *= UnevenFactor(random);
  return scales;
}

Operand RandomCodes(Random& random, const Dims& dims, DType format) {
  Operand codes = random.Values(dims, CodeDeviation(format));
  codes.dtype = format;
  return codes;
}

Case ExpertAmaxCase(Random& random, const Routing& routing, int64_t columns, bool gathered) {
  const int64_t per_token = gathered ? 1 : routing.top_k;
  Operand x = UnevenValues(random, {routing.tokens * per_token, columns});
  // A NaN would be passed over.
  if (!gathered) std::fill(x.floats.begin() + routing.rows_in_use * columns, x.floats.end(), 1e9F);
  return {.name = Cat(routing.Name(), "_", columns, gathered ? "_gathered" : ""),
          .inputs = {ByToken(std::move(x), per_token), routing.offsets,
                     gathered ? routing.sources : kAbsent},
          .exact = true};
}

// It has no rows_in_use, so the rows and blocks that are not in use must stay as they were.
Case QuantiseRowsCase(Random& random, const Routing& routing, int64_t columns, QuantiserUse use) {
  Case test = ExpertAmaxCase(random, routing, columns, use.gathered);
  test.name += Cat("_", use.format, use.per_expert ? "_per_expert" : "");
  test.attributes = FormatAttributes(use.format);
  if (use.per_expert) test.inputs.push_back(ExpertScales(random, routing.experts, use.format));
  return test;
}

Case QuantiseColumnsCase(Random& random, const Routing& routing, int64_t columns,
                         QuantiserUse use) {
  Case test = QuantiseRowsCase(random, routing, columns, use);
  test.attributes["rows"] = (routing.tokens + 1) * routing.top_k;
  return test;
}

Case QuantiseWeightsCase(Random& random, const Dims& dims, bool transposed, bool per_expert) {
  return {.name = Cat(dims, transposed ? "_transposed" : "", per_expert ? "_per_expert" : ""),
          .inputs = {UnevenValues(random, dims),
                     per_expert ? ExpertScales(random, dims[0], DType::kE4M3) : kAbsent},
          .attributes = {{"transposed", transposed}},
          .exact = true};
}

Case RouteQuantiseCase(Random& random, int64_t tokens, int64_t experts, int64_t columns,
                       const RouteOptions& options) {
  const Operand bias = options.sigmoid ? random.Values({experts}, 0.1) : kAbsent;
  return {.name = Cat("T", tokens, "_E", experts, "_H", columns),
          .inputs = {ClearLogits(random, tokens, experts, bias, options), bias, kAbsent, kAbsent,
                     ByToken(UnevenValues(random, {tokens, columns}))},
          .attributes = AttributesOf(options)};
}

Case ScaledDispatchCase(Random& random, const Routing& routing, int64_t columns, DType format) {
  const auto [codes, scales] = RandomTokens(random, routing.tokens, columns, format);
  return {.name = Cat(routing.Name(), "_", columns, "_", format),
          .inputs = {codes, scales, routing.offsets, routing.sources, routing.places},
          .exact = true};
}

Case ScaledScatterRowsCase(Random& random, int64_t tokens, int64_t columns) {
  constexpr int64_t kRanks = 3, kTopK = 2;
  const auto [codes, scales] = RandomTokens(random, tokens, columns, DType::kE4M3);
  std::vector<int32_t> slots = random.Permutation(kRanks * (tokens + kSpareCapacity));
  slots.resize(tokens * kTopK);
  for (int32_t& slot : slots) slot = random.Below(4) == 0 ? -1 : slot;
  return {.name = Cat("T", tokens, "_", columns),
          .inputs = {codes, scales, ByToken(Ints({tokens, kTopK}, slots))},
          .attributes = {{"ranks", kRanks}},
          .exact = true};
}

Case ScaledGemmCase(Random& random, const Routing& routing, Matrix matrix, DType format) {
  const auto [x, x_scales] = RoutedRows(random, routing, matrix.in, format);
  const auto [weights, weight_scales] = RandomWeights(random, routing.experts, matrix);
  return {.name = Cat(ProductName(routing, matrix), "_", format),
          .inputs = {x, weights, routing.offsets, x_scales, weight_scales},
          .rows_in_use = {{0, routing.rows_in_use}}};
}

Case ScaledSwigluCase(Random& random, const Routing& routing, Matrix matrix, bool gathered) {
  const auto [x, x_scales] = gathered
                                 ? RandomTokens(random, routing.tokens, matrix.in, DType::kE4M3)
                                 : RoutedRows(random, routing, matrix.in, DType::kE4M3);
  const auto [weights, weight_scales] =
      RandomWeights(random, routing.experts, {2 * matrix.out, matrix.in});
  return {.name = Cat(ProductName(routing, matrix), gathered ? "_gathered" : ""),
          .inputs = {x, weights, routing.offsets, gathered ? routing.sources : kAbsent, x_scales,
                     weight_scales},
          .rows_in_use = {{0, routing.rows_in_use}, {1, routing.rows_in_use}},
          // A scale follows a value that was rounded to bf16 three times.
          .least_tolerance = 2e-2};
}

Case ScaledWeightGradCase(Random& random, const Routing& routing, Matrix matrix, DType format) {
  const auto [dy, dy_scales] = RandomColumns(random, routing, matrix.out, format);
  const auto [x, x_scales] = RandomColumns(random, routing, matrix.in, DType::kE4M3);
  return {.name = Cat(ProductName(routing, matrix), "_", format),
          .inputs = {dy, x, routing.offsets, dy_scales, x_scales},
          // Hopper's tensor cores keep about 14 bits of a sum of FP8 products.
          .least_tolerance = 3e-3};
}

Case ScaledRoutedExpertsCase(Random& random, int64_t tokens, int64_t experts, Matrix matrix,
                             const RouteOptions& options) {
  const auto [hidden, width] = matrix;
  const auto [w_in, in_scales] = RandomWeights(random, experts, {2 * width, hidden});
  const auto [w_out, out_scales] = RandomWeights(random, experts, matrix);
  const Operand bias = options.sigmoid ? random.Values({experts}, 0.1) : kAbsent;
  return {.name = Cat("T", tokens, "_k", options.top_k, "_E", experts, "_H", hidden, "_F", width),
          .inputs = {ByToken(UnevenValues(random, {tokens, hidden})), w_in, w_out,
                     ClearLogits(random, tokens, experts, bias, options), bias, kAbsent, kAbsent,
                     in_scales, out_scales},
          .attributes = AttributesOf(options),
          // A hidden unit near a tie may take either code.
          .least_tolerance = 3e-2};
}

}  // namespace moe::probe
