#pragma once

#include <vector>

#include "graph/graph.h"
#include "ops/select/kernel_table.h"
#include "scheduler/plan.h"

namespace moe {

// Fuses `graph` for the sizes of `bucket`, chooses its kernels, orders its streams and places its
// temporaries. The plan has passed CheckPlan.
StatusOr<Plan> MakePlan(Graph graph, const Sizes& bucket, const KernelTable& kernels,
                        const KernelPolicy& policy);

// The sizes worth a plan of their own, up to `largest`: the powers of two below it, and itself.
std::vector<int64_t> BucketSizes(int64_t largest);

}  // namespace moe
