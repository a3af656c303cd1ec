#pragma once

// A grouped product and its gradients in float64, on plain matrices that it packs by itself.

#include <array>
#include <string>
#include <vector>

#include "engine/direct_gemm.h"

namespace moe::test {

struct GemmShape {
  std::string name;
  std::vector<int32_t> m, n, k;  // One constant, or a size for each of three groups.
  // So many leading groups hold zeros and are not looked at, which lets them be very large.
  int blank = 0;
};

// A tensor that begins with `blank` zeros. `ends` has the end in `values` of each later group.
struct PackedGroups {
  int64_t blank = 0;
  std::vector<double> values;
  std::vector<int64_t> ends;
  bool ragged = false;
};

struct ExactGemm {
  // It takes types, transposes, scalings and flags from `options`.
  ExactGemm(const GemmConfig& options, const GemmShape& shape);

  // What is wrong with `got`, which should be the values of that role; or nothing.
  std::string Fault(int role, DType dtype, const std::vector<float>& got) const;

  GemmConfig config;
  std::array<PackedGroups, DirectGemm::kRoles> tensors;
};

}  // namespace moe::test
