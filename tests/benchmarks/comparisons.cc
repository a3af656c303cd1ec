#include "tests/benchmarks/comparisons.h"

#include <cstring>

#include "tests/faults/next.h"

namespace moe::test {
namespace {

constinit std::atomic<int64_t> comparisons = 0;

}  // namespace

int64_t ComparisonsSoFar() { return comparisons; }

extern "C" MOE_INTERPOSED int memcmp(const void* a, const void* b, size_t bytes) noexcept {
  ++comparisons;
  return MOE_NEXT(memcmp)(a, b, bytes);
}

}  // namespace moe::test
