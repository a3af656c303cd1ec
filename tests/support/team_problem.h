#pragma once

// Products that a team shares, on small whole numbers. Every sum of those is exact in f32, so the
// only roundings are those that ops/defs/team/products.h names, and results can be held to the bit.

#include <cstddef>
#include <string>
#include <vector>

#include "ops/base/tensor.h"
#include "ops/defs/team/kind.h"

namespace moe::test {

struct TeamProblem {
  TeamProductKind kind = TeamProductKind::kAllReduce;
  // The m, n and k of products.h.
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  bool biased = true;
  float scale = 1;  // A power of two, or 0.
  DType operands = DType::kBF16;
  DType result = DType::kBF16;
  int seed = 0;

  std::string Name() const;
  // Itself in each of the four kinds.
  std::vector<TeamProblem> OfEachKind() const;
};

struct HostMatrix {
  DType dtype = DType::kF32;
  Dims dims;  // None for a bias that is left out.
  std::vector<std::byte> bytes;

  Tensor At(void* data) const { return bytes.empty() ? Tensor{} : Tensor{data, dtype, dims}; }
};

// What the rank at `index` of `size` is given, and what it must get.
struct TeamShare {
  TeamShare(const TeamProblem& problem, int index, int size);

  // Where `got` first differs from y, or nothing.
  std::string Difference(const std::byte* got) const;

  HostMatrix x;
  HostMatrix weight;
  HostMatrix bias;
  HostMatrix y;
};

}  // namespace moe::test
