#pragma once

// The products of bf16 rows with packed weights. Each group of 32 in a row is rounded to 8-bit
// multiples of its largest magnitude over 127, and multiplied by the weights' codes in integers.

#include <cstddef>
#include <cstdint>

#include "ops/cpu/highway/simd.h"
#include "ops/defs/packed/packing.h"

namespace moe::cpu::highway {

// sums[i][part * columns + j] = sum over k of x[i][k] * weights[part * part_stride + j][k]
struct PackedProduct {
  // A row of 4-bit codes fills the widest vector.
  static constexpr int64_t kLeastDepth = int64_t{8} * kMaxLanes;
  static constexpr int64_t kMaxDotRows = 8;
  static constexpr int64_t kMaxTiledRows = 96;

  // The first part holds a row of x, or a tile of weights, and the rest all rows of x.
  static constexpr int64_t SpareBytes(int64_t depth) { return 6 * depth; }
  static constexpr int64_t ScratchBytes(int64_t depth) {
    return SpareBytes(depth) + kMaxTiledRows * depth / 4 * 5;
  }

  Packing packing;
  int64_t rows, columns, depth;
  int parts;
  int64_t part_stride;
  const std::byte* x;
  const int32_t* sources;  // When set, row i is x[sources[i]].
  const std::byte* codes;
  const std::byte* scales;
  float* sums;
  int64_t sums_row;
  std::byte* scratch;  // Aligned to the widest vector.
};

struct PackedSimd {
  // With vectors along the depth, for few rows. A row's sums do not depend on the other rows.
  void (*dots)(const PackedProduct& product);
  // With vectors along the rows.
  void (*tiles)(const PackedProduct& product);
};

}  // namespace moe::cpu::highway
