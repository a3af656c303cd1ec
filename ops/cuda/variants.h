#pragma once

#include "ops/cuda/cublaslt.h"
#include "ops/cuda/kernels/launchers.h"
#include "ops/select/kernel_table.h"

namespace moe::cuda {

// The variants that `chip` can run, with the problems that each takes.
KernelTable MakeKernelTable(const Chip& chip);

// Its parts that have files of their own.
void AddAttentionVariants(KernelTable& table, const Chip& chip);
void AddDenseVariants(KernelTable& table, const MultiplierChooser& cublaslt);
void AddExpertVariants(KernelTable& table, const Chip& chip);
// `cublaslt` may be null.
void AddHeadVariants(KernelTable& table, const MultiplierChooser& cublaslt);
void AddTrainingVariants(KernelTable& table);

}  // namespace moe::cuda
