#pragma once

// Cases of the ops on packed weights, for the samples and the conformance cases alike.

#include "ops/defs/packed/packing.h"
#include "ops/select/probe/builders.h"

namespace moe::probe {

struct PackedForm {
  Packing packing;
  bool biased = false;  // With biases and, where there is one, a clamped GLU.
  // Otherwise every weight is exact in bf16, so a kernel that rounds them needs no wider tolerance.
  bool any_scales = false;
};

// The operands that stand for weights of `dims`, from codes as bytes and scales as values. Those of
// MXFP4 are powers of two.
struct PackedOperands {
  PackedOperands(Packing packing, const Dims& dims, std::vector<int32_t> bytes,
                 std::vector<float> scales);
  // With any codes, scaled so that a product with Random::Values is of order 1.
  static PackedOperands Random(probe::Random& random, PackedForm form, const Dims& dims);

  Operand codes, scales;
};

Attributes AttributesOf(Packing packing);

// The rows of these are exact in 8 bits, so a kernel that rounds them needs no wider tolerance.
Case PackedGemmCase(Random& random, const Routing& routing, Matrix matrix, PackedForm form);
Case PackedSwigluCase(Random& random, const Routing& routing, Matrix matrix, PackedForm form,
                      bool gathered);
Case PackedRoutedExpertsCase(Random& random, int64_t tokens, int64_t experts, Matrix w_out,
                             PackedForm form, const RouteOptions& options);

}  // namespace moe::probe
