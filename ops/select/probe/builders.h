#pragma once

// Valid operands that take some care to make, for the samples and the conformance cases alike.

#include <cmath>
#include <string>
#include <vector>

#include "ops/defs/sampling.h"
#include "ops/select/probe/routing.h"

namespace moe::probe {

// The weights of a product.
struct Matrix {
  int64_t out, in;
};

struct Heads {
  int kv_heads, group, size;  // `group` query heads share a key head.

  int64_t q_columns() const { return int64_t{kv_heads} * group * size; }
  int64_t kv_columns() const { return int64_t{kv_heads} * size; }
  double scale() const { return 1.3 / std::sqrt(size); }
  std::string name() const { return Cat(kv_heads * group, ":", kv_heads, "x", size); }
};

// Those of RoPE.
Operand Frequencies(int64_t head_size);
// Of sequences that lie end to end.
std::vector<int32_t> PackedPositions(const std::vector<int>& lengths);
// Zeros that stand for nothing but the size of `symbol`.
Operand Sized(Symbol symbol, int64_t size);

// Rounds to -1, 0 or 1, so that products and their sums are exact in every type.
Operand Signs(Operand operand);
Operand Squared(Operand operand);

// The settings of `sample`: `rows` rows that take the kinds in turn, each with noise of its own.
Operand SamplingRows(int64_t rows, const std::vector<SamplingSettings>& kinds);
// The settings of an optimiser's third step, with the betas 0.9 and 0.95.
Operand ThirdStep(float weight_decay, float max_norm);
Attributes RouterLossAttributes(int64_t top_k, const char* score, double weight);

// A case of grouped_swiglu.
Case SwigluCase(Random& random, const std::string& name, const Routing& routing, Matrix matrix,
                bool gathered);
// A case of grouped_swiglu_grad. Its product is exact, so that row_scalars can be held to f32.
Case SwigluGradCase(Random& random, const std::string& name, const Routing& routing, Matrix matrix,
                    bool gathered);
// A case of grouped_weight_grad. `gathered` is the index of the operand that is, or -1.
Case WeightGradCase(Random& random, const std::string& name, const Routing& routing, Matrix matrix,
                    int gathered);

}  // namespace moe::probe
