#pragma once

#include <filesystem>

#include "ops/base/status.h"
#include "serialization/checkpoint.h"

namespace moe {

// Streams `checkpoint` into a .moe file, each tensor in its stored type. The file appears whole or
// not at all, so `path` may be the checkpoint's own source. Data that carries a hash is checked on
// the way. Each element is read once, on the calling thread, in the order of PayloadsOf. `progress`
// may be empty; when it cancels, the status is kCancelled.
Status WriteMoe(const Checkpoint& checkpoint, const std::filesystem::path& path,
                const Progress& progress = {});

}  // namespace moe
