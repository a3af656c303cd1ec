#pragma once

#include <filesystem>

#include "serialization/checkpoint.h"

namespace moe::hub {

// Opens a folder that save_pretrained wrote, or a snapshot of the hub cache. Errors name the file.
StatusOr<Checkpoint> OpenFolder(const std::filesystem::path& folder);

}  // namespace moe::hub
