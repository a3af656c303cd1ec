#pragma once

// The part of a product x weights' that one thread computes at a time.

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "ops/base/tensor.h"
#include "ops/cpu/highway/simd.h"
#include "ops/defs/packed/packing.h"

namespace moe::cpu::highway {

// Dot products suit few rows, and blocks of packed rows many.
enum class GemmForm { kByRows, kDots, kBlocks };

struct GemmBlock {
  // The packed rows and the sums of the largest block fit the second cache.
  static constexpr int64_t kMaxRows = 192;
  static constexpr int64_t kMaxSums = 528;  // For each row: parts * columns.

  const Tensor& x;
  const int32_t* sources;  // When set, row r is read from x[sources[r]].
  int64_t first_row, rows;

  // A matrix with rows as long as those of x. The block takes `columns` of them from
  // `first_weight` on, and again `part_stride` further on for each further part.
  const Tensor& weights;
  int64_t first_weight, columns;
  int parts;
  int64_t part_stride;

  GemmForm form = GemmForm::kByRows;

  // Both are set if x and the weights are FP8 codes.
  const Tensor* x_scales = nullptr;
  const Tensor* weight_scales = nullptr;
  // The weights are such codes, with weight_scales alone.
  std::optional<Packing> packing;
};

// Takes the sums of one row, part after part, and may overwrite them.
using Epilogue = absl::FunctionRef<void(int64_t row, float* sums)>;

int64_t GemmScratchFloats(int64_t depth, bool packed);

// A row's sums depend on the form that the block takes, and on nothing else about it.
void Multiply(const Simd& simd, const GemmBlock& block, float* scratch, Epilogue epilogue);

}  // namespace moe::cpu::highway
