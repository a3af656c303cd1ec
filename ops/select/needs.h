#pragma once

#include <compare>
#include <iosfwd>
#include <limits>
#include <string>
#include <vector>

#include "ops/defs/op_def.h"
#include "ops/device/platform.h"

namespace moe {

// The types that a problem is computed in. A variant proves itself anew for each.
struct Precision {
  DType activation;
  DType weight;

  static Precision Of(const Problem& problem);
  friend auto operator<=>(const Precision&, const Precision&) = default;
};

// "bf16", or "f32/bf16" where the weights differ.
std::ostream& operator<<(std::ostream& out, const Precision& precision);

// What a variant cannot do without.
struct Needs {
  int least_capability = 0;
  int most_capability = std::numeric_limits<int>::max();
  std::vector<Library> libraries;  // Each with its least version.
  // That activations and weights may have.
  std::vector<DType> types = {DType::kF32, DType::kBF16};
  // Rows are a multiple of so many bytes: those of the activations, weights and FP8 matrices that
  // it reads, and those of its first result.
  int alignment = 1;
  int result_alignment = 1;

  // What `platform` lacks, as in "needs sm_90, and this is sm_80". Empty when it lacks nothing.
  std::string Unmet(const Platform& platform) const;
  bool Takes(Precision precision) const;
  bool Takes(const Problem& problem) const;
  // "sm_90; bf16; rows in multiples of 16 bytes"
  std::string ToText() const;
};

}  // namespace moe
