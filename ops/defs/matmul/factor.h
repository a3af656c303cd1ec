#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ops/base/dtype.h"
#include "ops/defs/matmul/layout.h"

namespace moe::matmul {

// op(A), or the transpose of op(B): lines that run along the sum. It stands for all groups until
// AsA or AsB picks one.
struct Factor {
  const std::byte* data = nullptr;
  DType dtype = DType::kF32;
  int element_bytes = 0;
  const float* scales = nullptr;
  Scaling scaling;
  bool lines_are_rows = false;  // Of the matrix as it is stored.
  int64_t columns = 0;          // Likewise.

  MOE_HOST_DEVICE Factor AsA(const Group& g) const {
    return Of(g.start.a, g.start.a_scales, g.m, g.k);
  }
  MOE_HOST_DEVICE Factor AsB(const Group& g) const {
    return Of(g.start.b, g.start.b_scales, g.n, g.k);
  }

  MOE_HOST_DEVICE int64_t Index(int64_t line, int64_t depth) const {
    return lines_are_rows ? line * columns + depth : depth * columns + line;
  }
  MOE_HOST_DEVICE float ScaleAt(int64_t line, int64_t depth) const {
    if (scales == nullptr) return 1;
    return FloatAt(scales, lines_are_rows ? scaling.Index(line, depth, columns)
                                          : scaling.Index(depth, line, columns));
  }

  // Whether one scale serves kScaleBlock depths at a time, and likewise lines.
  MOE_HOST_DEVICE bool SharesAlongDepth() const {
    return !scaling.blocked || (lines_are_rows ? scaling.column_shift : scaling.row_shift) > 0;
  }
  MOE_HOST_DEVICE bool SharesAcrossLines() const {
    return !scaling.blocked || (lines_are_rows ? scaling.row_shift : scaling.column_shift) > 0;
  }

  // On the host, a parameter need not be aligned.
  static MOE_HOST_DEVICE float FloatAt(const float* values, int64_t index) {
#ifdef __CUDA_ARCH__
    return values[index];
#else
    float value = 0;
    std::memcpy(&value, reinterpret_cast<const std::byte*>(values) + index * sizeof value,
                sizeof value);
    return value;
#endif
  }

 private:
  MOE_HOST_DEVICE Factor Of(int64_t start, int64_t scales_start, int64_t lines,
                            int64_t depth) const {
    Factor group = *this;
    group.data += start * element_bytes;
    if (scales != nullptr) group.scales += scales_start;
    group.columns = lines_are_rows ? depth : lines;
    return group;
  }
};

}  // namespace moe::matmul
