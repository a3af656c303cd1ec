#pragma once

#include "engine/cpp/ranks.h"
#include "ranks/environment.h"

namespace moe::launch {

// Collective. NCCL refuses two ranks on one GPU unless it takes them for different machines, so if
// any share one, this gives each its own NCCL_HOSTID. It leaves alone a variable that is set.
void AllowSharedGpus(const Group& group, const Place& place);

}  // namespace moe::launch
