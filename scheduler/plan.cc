#include "scheduler/plan.h"

#include <xxhash.h>

#include <algorithm>

#include "graph/passes/split.h"

namespace moe {

Sizes Plan::Bounds(Sizes sizes) const {
  int64_t& tokens = sizes[Symbol::kTokens];
  if (chunks > 1) tokens = RoundUp(tokens, chunks * kChunkGranule);
  sizes[Symbol::kCapacity] = tokens / chunks;
  for (int chunk = 0; chunk < chunks; ++chunk) sizes[ChunkSymbol(chunk)] = tokens / chunks;
  return sizes;
}

std::array<int32_t, kSymbolCount> Plan::LiveCounts(const Sizes& bounds, const Sizes& live) const {
  Sizes sizes = live;
  const int64_t capacity = sizes[Symbol::kCapacity] = bounds[Symbol::kCapacity];
  for (int chunk = 0; chunk < chunks; ++chunk) {
    sizes[ChunkSymbol(chunk)] =
        std::clamp<int64_t>(live[Symbol::kTokens] - chunk * capacity, 0, capacity);
  }
  std::array<int32_t, kSymbolCount> counts{};
  for (int symbol = 0; symbol < kSymbolCount; ++symbol)
    counts[symbol] = static_cast<int32_t>(sizes[static_cast<Symbol>(symbol)]);
  return counts;
}

uint64_t Plan::CollectiveHash() const {
  uint64_t hash = 0;
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    if (step.kind != Step::Kind::kCollective) continue;
    std::string text = Cat(index, step.op->name, step.chunk);
    for (const Operand& result : step.outputs)
      text += Cat(result.value, result.type.dtype, result.type.Resolve(bucket));
    hash = XXH3_64bits_withSeed(text.data(), text.size(), hash);
  }
  return hash;
}

}  // namespace moe
