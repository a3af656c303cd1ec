#pragma once

#include <functional>

#include "ops/base/status.h"
#include "ops/cuda/kernels/head_launchers.h"

namespace moe::cuda {

// A way to compute products like the one that it was chosen for, with at most as many tokens.
struct Multiplier {
  std::function<Status(const Queue&, const DenseProduct&, void* workspace)> multiply;
  int64_t workspace_bytes = 0;
};
// Looks only at the product's form, types and sizes.
using MultiplierChooser = std::function<StatusOr<Multiplier>(const DenseProduct&)>;

// Null when the library cannot be opened. Each matrix must begin at a multiple of 16 bytes.
MultiplierChooser OpenCublasLt(const Chip& chip);

}  // namespace moe::cuda
