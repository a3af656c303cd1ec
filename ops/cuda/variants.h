#pragma once

#include "ops/cuda/cublaslt.h"
#include "ops/cuda/kernels/launchers.h"
#include "ops/select/kernel_table.h"

namespace moe::cuda {

// Every variant, with what it needs and the problems that it takes. `cublaslt` is null where
// `platform` lacks that library.
KernelTable MakeKernelTable(const Chip& chip, const Platform& platform,
                            const MultiplierChooser& cublaslt);

// Its parts that have files of their own.
void AddAttentionVariants(KernelTable& table, const Chip& chip);
void AddDenseVariants(KernelTable& table, const MultiplierChooser& cublaslt);
void AddExpertVariants(KernelTable& table);
void AddHeadVariants(KernelTable& table, const MultiplierChooser& cublaslt);
void AddTrainingVariants(KernelTable& table);

}  // namespace moe::cuda
