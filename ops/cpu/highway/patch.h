#pragma once

// The part of a product that one thread computes at a time, for factors of any float type that lie
// either way. Vectors run along the rows of the result, so no sum is transposed.

#include "absl/functional/function_ref.h"
#include "ops/cpu/highway/simd.h"
#include "ops/defs/matmul/factor.h"

namespace moe::cpu::highway {

struct PatchFactor {
  matmul::Factor matrix;
  const int32_t* sources = nullptr;  // When set, its stored row r is read from row sources[r].
};

struct Range {
  int64_t first, count;
};

struct Patch {
  // A packed slab of b stays in the second cache, while a passes through the first in strips.
  static constexpr int64_t kMaxRows = 384;
  static constexpr int64_t kMaxColumns = 256;
  static constexpr int64_t kStripRows = 8 * kTileRows;

  Range rows;     // Lines of a.
  Range columns;  // Lines of b.
};

// A whole number of cache lines.
int64_t PatchScratchFloats();

// Hands the sums of each row to `finish`, which may overwrite them. Each sum runs in the order of
// the depth, so its bits do not depend on how patches are cut.
void MultiplyPatch(const Simd& simd, const PatchFactor& a, const PatchFactor& b, int64_t depth,
                   const Patch& patch, float* scratch,
                   absl::FunctionRef<void(int64_t row, float* sums)> finish);

// Simd::widen, for f16 and FP8 too.
void WidenAny(const Simd& simd, const std::byte* source, DType dtype, float* target, int64_t count);

}  // namespace moe::cpu::highway
