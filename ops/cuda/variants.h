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

// Of a grouped product. From about 128 rows an expert on, arithmetic and not memory sets the pace.
bool HasBusyExperts(const Problem& problem, int64_t rows_an_expert = 128);
// Of routed_experts in any of its forms. Streaming reads an expert once for each token that chose
// it, so it wants few experts shared.
bool SharesFewExperts(const Problem& problem);

}  // namespace moe::cuda
