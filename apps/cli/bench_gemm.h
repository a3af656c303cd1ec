#pragma once

#include <cstdint>
#include <vector>

#include "engine/engine.h"

namespace moe::cli {

// Equal groups of `rows` rows, each times its own weights of n x k.
struct GemmShape {
  int64_t groups;
  int64_t rows;
  int64_t n;
  int64_t k;
};

struct BenchGemmOptions {
  Target target;
  std::vector<GemmShape> shapes;
  bool json = false;
};
void BenchGemm(const BenchGemmOptions& options);

}  // namespace moe::cli
