#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "serialization/checkpoint.h"
#include "serialization/hub/companions.h"
#include "serialization/hub/model_spec.h"

namespace moe::hub {

// All of a model but its weights.
struct Description {
  using Files = std::map<std::string, std::string>;

  ModelSpec spec;
  Files files;  // Under the names of their blobs.
};

// Reads a config, of any name, and the companions beside it. Errors name the file.
StatusOr<Description> ReadDescription(const std::filesystem::path& config);

// Opens a folder that save_pretrained wrote, or a snapshot of the hub cache. Errors name the file.
StatusOr<Checkpoint> OpenFolder(const std::filesystem::path& folder);

}  // namespace moe::hub
