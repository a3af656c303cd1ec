#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "ops/base/status.h"
#include "ops/cuda/kernels/dense_product.h"
#include "ops/device/platform.h"

namespace moe::cuda {

// A way to compute products like the one that it was chosen for, with at most as many tokens.
struct Multiplier {
  std::function<Status(const Queue&, const DenseProduct&, void* workspace)> multiply;
  int64_t workspace_bytes = 0;
};
// Looks only at the product's form, types and sizes. `tile` is empty or one of CublasLtTiles.
using MultiplierChooser =
    std::function<StatusOr<Multiplier>(const DenseProduct&, std::string_view tile)>;

// The algorithms that the library's heuristic ranks next. Where it has fewer, the last stands in.
inline std::vector<std::string_view> CublasLtTiles() { return {"second", "third"}; }

inline Library LeastCublasLt() { return {"cuBLASLt", Version(13, 0)}; }

// Adds the library to `platform`, or gives null when it cannot be opened. Each matrix must begin at
// a multiple of 16 bytes.
MultiplierChooser OpenCublasLt(const Chip& chip, Platform& platform);

// A function that only later versions of the library have, or null.
void* FindInCublasLt(const char* name);

}  // namespace moe::cuda
