#include "ops/select/probe/builders.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "ops/defs/update.h"

namespace moe::probe {
namespace {

// A row for each token where they are gathered, and else for each slot.
Operand ExpertInput(Random& random, const Routing& routing, int64_t columns, bool gathered) {
  return gathered ? ByToken(random.Values({routing.tokens, columns}))
                  : routing.Rows(random, columns);
}

}  // namespace

Operand Frequencies(int64_t head_size) {
  Operand frequencies = Filled({head_size / 2}, 0);
  for (int i = 0; i < head_size / 2; ++i) {
    frequencies.floats[i] = std::pow(1e4, -2.0 * i / head_size);
  }
  return frequencies;
}

std::vector<int32_t> PackedPositions(const std::vector<int>& lengths) {
  std::vector<int32_t> positions;
  for (const int length : lengths) {
    for (int i = 0; i < length; ++i) positions.push_back(i);
  }
  return positions;
}

Operand Sized(Symbol symbol, int64_t size) {
  return By(symbol, Ints({size}, std::vector<int32_t>(size)));
}

Operand Signs(Operand operand) {
  for (float& value : operand.floats) value = std::clamp(std::round(value), -1.F, 1.F);
  return operand;
}

Operand Squared(Operand operand) {
  for (float& value : operand.floats) value *= value;
  return operand;
}

Operand SamplingRows(int64_t rows, const std::vector<SamplingSettings>& kinds) {
  std::vector<int32_t> words(rows * kSamplingWords);
  for (int64_t row = 0; row < rows; ++row) {
    SamplingSettings settings = kinds[row % kinds.size()];
    settings.position = row / 3;
    settings.seed = (row % 3) << 40 | 7;
    std::memcpy(&words[row * kSamplingWords], &settings, sizeof(settings));
  }
  return By(Symbol::kOutputs, Ints({rows, kSamplingWords}, words));
}

Operand ThirdStep(float weight_decay, float max_norm) {
  const UpdateSettings settings = {.rate = 0.1,
                                   .weight_decay = weight_decay,
                                   .max_norm = max_norm,
                                   .momentum = 0.5,
                                   .first_share = 0.1,
                                   .second_share = 0.05,
                                   .first_correction = 0.271,
                                   .second_correction = std::sqrt(0.142625F),
                                   .epsilon = 1e-3};
  const auto values = std::bit_cast<std::array<float, kUpdateSettingCount>>(settings);
  return Floats({kUpdateSettingCount}, {values.begin(), values.end()});
}

Attributes RouterLossAttributes(int64_t top_k, const char* score, double weight) {
  return {{"top_k", top_k}, {"score", std::string(score)}, {"weight", weight}};
}

Case SwigluCase(Random& random, const std::string& name, const Routing& routing, Matrix matrix,
                bool gathered) {
  return {.name = gathered ? name + "_gathered" : name,
          .inputs = {ExpertInput(random, routing, matrix.in, gathered),
                     random.Weights({routing.experts, 2 * matrix.out, matrix.in}), routing.offsets,
                     gathered ? routing.sources : kAbsent},
          .rows_in_use = {{0, routing.rows_in_use}}};
}

Case SwigluGradCase(Random& random, const std::string& name, const Routing& routing, Matrix matrix,
                    bool gathered) {
  const int64_t rows = routing.rows_in_use;
  return {
      .name = gathered ? name + "_gathered" : name,
      .inputs = {Signs(ExpertInput(random, routing, matrix.out, gathered)),
                 Signs(random.Values({routing.experts, matrix.out, matrix.in})), routing.offsets,
                 gathered ? routing.sources : kAbsent, routing.Rows(random, 2 * matrix.in),
                 ByToken(random.Values(routing.ids.dims, 0.2, 0.4)), routing.places},
      .rows_in_use = {{0, rows}, {1, rows}, {2, rows}}};
}

Case WeightGradCase(Random& random, const std::string& name, const Routing& routing, Matrix matrix,
                    int gathered) {
  return {gathered < 0 ? name : Cat(name, gathered == 0 ? "_gathers_dy" : "_gathers_x"),
          {ExpertInput(random, routing, matrix.out, gathered == 0),
           ExpertInput(random, routing, matrix.in, gathered == 1), routing.offsets,
           gathered < 0 ? kAbsent : routing.sources},
          {{"gathers_dy", gathered == 0}}};
}

}  // namespace moe::probe
