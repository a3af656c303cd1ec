#pragma once

#include <filesystem>

#include "ops/base/status.h"
#include "serialization/checkpoint.h"

namespace moe {

// Opens a .moe file or a Hugging Face folder. The weights are mapped, not copied. Anything else is
// an error that says what it is.
StatusOr<Checkpoint> OpenCheckpoint(const std::filesystem::path& path);

}  // namespace moe
