// Ten times the size may cost ten times as much, and no more. Costs are counted, not timed.

#include <gtest/gtest.h>

#include <cstdint>
#include <map>
#include <string>

#include "tests/benchmarks/comparisons.h"
#include "tests/benchmarks/workloads.h"
#include "tests/faults/heap.h"

namespace moe::test {
namespace {

constexpr Scale kSmallScale = {.layers = 8, .experts = 16, .tokens = 64};

std::map<std::string, int64_t> CostsOf(const Workload& workload, const Scale& scale) {
  const Work work = workload.prepare(scale);
  const int64_t comparisons = ComparisonsSoFar();
  WatchHeap();
  work();
  const HeapCounts heap = StopWatchingHeap();
  return {{"allocations", heap.allocations},
          {"allocated bytes", heap.allocated_bytes},
          {"peak bytes", heap.peak_bytes},
          {"comparisons of names", ComparisonsSoFar() - comparisons}};
}

class Scaling : public testing::TestWithParam<Workload> {};

TEST_P(Scaling, CostsGrowNoFasterThanTheWork) {
  GetParam().prepare(kSmallScale)();  // What a process does only once would flatter the ratios.
  const auto usual = CostsOf(GetParam(), kSmallScale);
  for (const auto& [name, scale] : Tenfold(kSmallScale)) {
    for (const auto& [what, cost] : CostsOf(GetParam(), scale)) {
      // A vector has up to twice the room that it needs, and a sorted map adds a logarithm.
      const int64_t factor = what == "allocations" ? 11 : 16;
      EXPECT_LE(cost, factor * usual.at(what)) << what << " at " << name;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Workloads, Scaling,
                         testing::ValuesIn(Workloads().begin(), Workloads().end()),
                         [](const auto& info) { return std::string(info.param.name); });

}  // namespace
}  // namespace moe::test
