#pragma once

// Descriptions of bf16 tensors for the copy engine (TMA).

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <initializer_list>

namespace moe::cuda::hopper {

struct MapAxis {
  int64_t extent;
  int64_t stride;  // In elements. The first axis is contiguous.
  int box;         // What one copy moves.
};

// A box's rows are 64 or 128 bytes, and lie in shared memory with the swizzle of that width. Loads
// past an extent give zeros, and stores there are dropped.
cudaError_t EncodeMap(CUtensorMap& map, const void* data, std::initializer_list<MapAxis> axes);

// A map for stores that stop at any row, without a new descriptor for each group. Two axes both
// step by a row: the inner is kMaxRaggedRows long and starts that many rows early, and the outer
// names the row at which the store must stop. So rows [first, first + count) are the coordinates
// (kMaxRaggedRows - count, first + count), and the inner axis' end clips the box.
inline constexpr int kMaxRaggedRows = 256;
cudaError_t EncodeRaggedStoreMap(CUtensorMap& map, void* data, int64_t rows, int64_t columns,
                                 int box_rows, int box_columns);

}  // namespace moe::cuda::hopper
