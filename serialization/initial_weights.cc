#include "serialization/initial_weights.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

#include "graph/passes/placement.h"

namespace moe {
namespace {

constexpr size_t kBlock = 256;
template <typename T>
using Block = std::array<T, kBlock>;

// Turns 32 random bits into a standard normal value by inverting its distribution, with no branch.
// One bit is the sign, and the others are the share of values that lie further out. The table is
// indexed by the leading bits of that share as a float, so it is as fine in the tails, which reach
// 6.2, as in the middle: interpolation errs by less than 3e-5.
class NormalQuantiles {
 public:
  NormalQuantiles() {
    for (uint32_t index = 0; index < table_.size(); ++index) {
      const double share = std::bit_cast<float>(kOne + (index << kFractionBits)) * 0x1p-31;
      double value = 0;
      for (int bit = 2; bit > -30; --bit) {
        const double further = value + std::ldexp(1.0, bit);
        if (std::erfc(further / std::numbers::sqrt2) >= share) value = further;
      }
      table_[index] = static_cast<float>(value);
    }
  }

  // The look-up has a loop of its own, so that the arithmetic around it is vectorised.
  Block<float> operator()(const Block<uint32_t>& bits) const {
    Block<uint32_t> places;
    for (size_t i = 0; i < kBlock; ++i) {
      const auto share = static_cast<float>(static_cast<int32_t>((bits[i] & ~kSign) | 1));
      places[i] = std::bit_cast<uint32_t>(share) - kOne;
    }
    Block<std::array<float, 2>> around;
    for (size_t i = 0; i < kBlock; ++i) {
      std::memcpy(&around[i], &table_[places[i] >> kFractionBits], sizeof(around[i]));
    }
    Block<float> values;
    for (size_t i = 0; i < kBlock; ++i) {
      const float fraction = static_cast<float>(places[i] % kSteps) * (1.0F / kSteps);
      const float size = around[i][0] + fraction * (around[i][1] - around[i][0]);
      values[i] = std::bit_cast<float>(std::bit_cast<uint32_t>(size) | (bits[i] & kSign));
    }
    return values;
  }

 private:
  static constexpr uint32_t kSign = 0x80000000;
  static constexpr uint32_t kOne = std::bit_cast<uint32_t>(1.0F);
  static constexpr int kFractionBits = 17;  // Of a float's 23, which leaves 64 entries an octave.
  static constexpr uint32_t kSteps = uint32_t{1} << kFractionBits;

  std::array<float, 31 * 64 + 2> table_;
};

// Word number `counter` of the SplitMix64 stream that starts at `key`.
uint64_t RandomWord(uint64_t key, uint64_t counter) {
  uint64_t word = key + counter * 0x9E3779B97F4A7C15;
  word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9;
  word = (word ^ (word >> 27)) * 0x94D049BB133111EB;
  return word ^ (word >> 31);
}

// Elements 2n and 2n + 1 come from the halves of word n.
void DrawNormal(uint64_t key, float mean, float deviation, int64_t first,
                std::span<std::byte> elements) {
  static const NormalQuantiles kQuantiles;
  uint64_t counter = first / 2;
  size_t skipped = first % 2 * sizeof(float);
  while (!elements.empty()) {
    std::array<uint64_t, kBlock / 2> words;
    for (uint64_t& word : words) word = RandomWord(key, counter++);
    Block<float> block = kQuantiles(std::bit_cast<Block<uint32_t>>(words));
    for (float& value : block) value = mean + deviation * value;
    const size_t bytes = std::min(elements.size(), sizeof(block) - skipped);
    std::memcpy(elements.data(), std::as_bytes(std::span(block)).data() + skipped, bytes);
    elements = elements.subspan(bytes);
    skipped = 0;
  }
}

}  // namespace

StoredTensor NormalTensor(uint64_t seed, std::string_view name, int64_t count, double mean,
                          double deviation) {
  const auto make = [key = XXH3_64bits_withSeed(name.data(), name.size(), RandomWord(seed, 1)),
                     centre = static_cast<float>(mean), spread = static_cast<float>(deviation)](
                        int64_t first, std::span<std::byte> elements) {
    if (spread != 0) {
      DrawNormal(key, centre, spread, first, elements);
      return OkStatus();
    }
    for (size_t at = 0; at < elements.size(); at += sizeof(centre)) {
      std::memcpy(&elements[at], &centre, sizeof(centre));
    }
    return OkStatus();
  };
  return {.pieces = {{.dtype = DType::kF32, .make = make, .count = count}}};
}

void InitialiseMissing(Checkpoint& checkpoint, uint64_t seed, double deviation) {
  const Graph& graph = checkpoint.graph;
  const Uses uses(graph);
  const std::vector<ValueId> of_experts = ExpertWeights(graph);
  const auto is_norm = [&](int node) { return graph.nodes[node].Is("rms_norm"); };
  for (const ValueId id : graph.WithRole(Role::kParameter)) {
    const std::string& name = graph.values[id].name;
    const Dims& dims = graph.values[id].type.dims;
    if (checkpoint.tensors.contains(name)) continue;
    const bool scales = std::ranges::any_of(uses.consumers[id], is_norm);
    // As in transformers, sinks and a router's bias are drawn, and other biases are 0.
    const bool drawn = dims.rank() > 1
                           ? !(dims.rank() == 2 && std::ranges::binary_search(of_experts, id))
                           : name.ends_with(".sinks") || name.ends_with("logit_bias");
    checkpoint.tensors[name] = drawn ? NormalTensor(seed, name, dims.Count(), 0, deviation)
                                     : NormalTensor(seed, name, dims.Count(), scales ? 1 : 0, 0);
  }
}

}  // namespace moe
