#pragma once

#include <optional>

#include "engine/cpp/ranks.h"

namespace moe::launch {

// Joins the processes that torchrun, mpirun or srun started together with this one, and waits for
// them all. Empty when there is no launcher, or it started this process alone. Call it once, before
// other threads start: where ranks share a GPU it sets NCCL's environment variables.
Result<std::optional<Group>> JoinLaunchedGroup(const GroupOptions& options = {});

}  // namespace moe::launch
