#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/select/probe/case.h"

namespace moe::probe {

// One use of grouped_matmul.
struct MatmulSpec {
  struct Factor {
    bool transposed = false;
    std::optional<DType> dtype;  // By default the trial's.
    // As the attribute: empty gives a scale for each group.
    std::optional<std::vector<int64_t>> block;
  };

  int groups = 3;
  std::vector<int32_t> m, n, k;  // One constant, or a size for each group.
  Factor a, b;
  bool alpha = false;
  bool adds_c = false;  // The first group's beta is 0, and its C is NaN.
  bool f32_output = false;
};

// With random operands. Ragged ones have room to spare, and the rows of A are tokens if they can
// be.
Case MatmulCase(Random& random, std::string name, const MatmulSpec& spec);

}  // namespace moe::probe
