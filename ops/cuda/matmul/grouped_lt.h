#pragma once

// grouped_matmul through cuBLASLt's grouped call, which it has from version 13.3 on.

#include <functional>

#include "ops/cuda/matmul/lt_arrays.h"
#include "ops/select/kernel_table.h"

namespace moe::cuda {

// Gives a function of the library, or null.
using SymbolFinder = std::function<void*(const char* name)>;

// Queues one problem's products, with the library's algorithm for it.
struct GroupedMultiplier {
  std::function<Status(const Queue&, const LtArrays&, void* workspace)> multiply;
  int64_t workspace_bytes = 0;
};
using GroupedChooser = std::function<StatusOr<GroupedMultiplier>(const Problem&)>;

// It asks for no symbol before its first use, and refuses what the library cannot do on `chip`.
GroupedChooser GroupedLtChooser(const Chip& chip, SymbolFinder find);

// The variant `cublaslt`, wherever the library and the GPU are new enough.
Variant GroupedLtVariant(const Chip& chip, SymbolFinder find);

}  // namespace moe::cuda
