#pragma once

#include <cstdint>

namespace moe::test {

// The process's calls of memcmp. A search through a graph for an op or a name allocates nothing,
// but it shows here.
int64_t ComparisonsSoFar();

}  // namespace moe::test
