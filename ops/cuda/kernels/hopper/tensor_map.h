#pragma once

// Descriptions of bf16 tensors for the copy engine (TMA).

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <initializer_list>

#include "ops/base/arithmetic.h"

namespace moe::cuda::hopper {

struct MapAxis {
  int64_t extent;
  int64_t stride;  // In elements. The first axis is contiguous.
  int box;         // What one copy moves.
};

// A box's rows are 32, 64 or 128 bytes, and lie in shared memory with the swizzle of that width.
// Loads past an extent give zeros, and stores there are dropped.
cudaError_t EncodeMap(CUtensorMap& map, const void* data, std::initializer_list<MapAxis> axes);

// A map of a matrix that clips at any row, with no new descriptor for each group. Two axes both
// step by a row. The inner is 2^30 long and a group's rows are its last, so its end clips the box;
// the outer names the row at which the group ends. A third takes the 2^30 rows off the address
// again, by a stride that wraps round at 2^64. In `columns`, the stride is that of the rows.
cudaError_t EncodeRaggedMap(CUtensorMap& map, const void* data, int64_t rows,
                            const MapAxis& columns, int box_rows);

inline constexpr int kRaggedExtent = 1 << 30;

// In such a map, the coordinates of row `index` of the `count` rows from `first` on.
struct RaggedPlace {
  MOE_HOST_DEVICE RaggedPlace(int first, int count, int index)
      : row(kRaggedExtent - count + index), end(first + count) {}

  int row;
  int end;
  int wrap = kRaggedExtent;
};

}  // namespace moe::cuda::hopper
