#pragma once

// Orders that follow from a seed alone. Those of <random> differ between standard libraries.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace moe::cli {

// A hash of two numbers, with SplitMix64's finaliser.
inline uint64_t Mix(uint64_t key, uint64_t value) {
  uint64_t bits = key + 0x9E3779B97F4A7C15 * (value + 1);
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// Element `index` of a permutation of 0 to count - 1 that takes no memory. A Feistel network
// permutes the next power of four, and is applied again until the result is in range.
inline int64_t Permuted(uint64_t key, int64_t index, int64_t count) {
  constexpr int kRounds = 6;
  const int half = std::max<int>(3, (std::bit_width(static_cast<uint64_t>(count)) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  auto bits = static_cast<uint64_t>(index);
  do {
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t low = bits & mask;
      bits = (low << half) | ((bits >> half) ^ (Mix(key, low * kRounds + round) & mask));
    }
  } while (bits >= static_cast<uint64_t>(count));
  return static_cast<int64_t>(bits);
}

template <typename T>
void Shuffle(uint64_t key, std::vector<T>& items) {
  for (size_t i = 1; i < items.size(); ++i) {
    const size_t other = Mix(key, i) % (i + 1);
    if (other != i) std::swap(items[i], items[other]);
  }
}

}  // namespace moe::cli
