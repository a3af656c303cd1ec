#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "ops/base/shape.h"

namespace moe::probe {

// A tensor on the host, before a precision is chosen for it. Rank 0 is an absent operand.
struct Operand {
  Dims dims;
  std::vector<float> floats;
  std::vector<int32_t> ints;  // In place of `floats`.
  // With a symbol, dims[0] is `per_count` times the size of that symbol.
  Symbol symbol = Symbol::kNone;
  int64_t per_count = 1;
  // Where the op leaves a choice. By default the trial's precision decides, and FP8 is E4M3.
  std::optional<DType> dtype;

  bool present() const { return dims.rank() > 0; }

  void Encode(DType dtype, std::byte* target) const;
  static Operand Decode(const Dims& dims, DType dtype, const std::byte* source);
};

inline const Operand kAbsent;

Operand Floats(const Dims& dims, std::vector<float> values);
Operand Ints(const Dims& dims, std::vector<int32_t> values);
Operand Filled(const Dims& dims, float value);

// Opens the leading axis.
Operand By(Symbol symbol, Operand operand, int64_t per_count = 1);
Operand ByToken(Operand operand, int64_t per_token = 1);

// Gives the same numbers on every platform, which <random>'s distributions do not.
class Random {
 public:
  int32_t Below(int64_t bound);
  // Roughly normal.
  Operand Values(const Dims& dims, float deviation = 1, float mean = 0);
  // Scaled so that a product with Values is of order 1.
  Operand Weights(const Dims& dims);
  Operand Indices(const Dims& dims, int64_t bound);
  std::vector<int32_t> Permutation(int64_t size);

 private:
  uint64_t Next();

  uint64_t state_ = 0;
};

}  // namespace moe::probe
