#include "serve/placement.h"

#include <algorithm>
#include <functional>
#include <string_view>

namespace moe::serve {
namespace {

constexpr size_t kSightings = 1 << 16;
constexpr size_t kSightingTokens = 32;
constexpr int64_t kToleratedImbalance = 2;

}  // namespace

Placement::Placement(int ranks) : jobs_(ranks), sightings_(ranks > 1 ? kSightings : 0) {}

int32_t Placement::Place(std::span<const int32_t> prompt) {
  const auto least = std::ranges::min_element(jobs_);
  auto rank = static_cast<int32_t>(least - jobs_.begin());
  std::vector<uint64_t> prefixes;
  uint64_t prefix = 0;
  for (; !sightings_.empty() && prompt.size() > kSightingTokens;
       prompt = prompt.subspan(kSightingTokens)) {
    const std::string_view block(reinterpret_cast<const char*>(prompt.data()),
                                 kSightingTokens * sizeof(int32_t));
    prefix = prefixes.emplace_back(31 * prefix + std::hash<std::string_view>()(block));
    const Sighting& seen = sightings_[prefix % kSightings];
    if (seen.prefix == prefix && jobs_[seen.rank] <= *least + kToleratedImbalance) rank = seen.rank;
  }
  for (const uint64_t seen : prefixes) sightings_[seen % kSightings] = {seen, rank};
  ++jobs_[rank];
  return rank;
}

}  // namespace moe::serve
