#include "ops/cuda/preparing.h"
#include "ops/cuda/variants.h"

namespace moe::cuda {

void AddTrainingVariants(KernelTable& table) { const Adder add(table); }

}  // namespace moe::cuda
