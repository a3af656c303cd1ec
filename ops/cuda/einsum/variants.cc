#include "ops/cuda/einsum/variants.h"

#include "ops/cuda/einsum/launchers.h"
#include "ops/cuda/preparing.h"
#include "ops/defs/einsum/ops.h"

namespace moe::cuda {

void AddEinsumVariants(KernelTable& table) {
  const Adder add(table);
  add(einsum::kEvenOffsets, [](const Problem& problem) -> StatusOr<Kernel> {
    MOE_ASSIGN_OR_RETURN(const int64_t divisor, einsum::OffsetsDivisor(problem));
    return Calling(EvenOffsets, divisor);
  });
  add(einsum::kPermute, [](const Problem& problem) {
    return Calling(Permute, einsum::PermutationOf(problem.attributes));
  });
}

}  // namespace moe::cuda
