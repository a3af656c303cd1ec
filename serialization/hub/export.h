#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "serialization/checkpoint.h"

namespace moe::hub {

struct ExportOptions {
  std::optional<DType> dtype;              // Of every tensor. By default each keeps its own.
  int64_t shard_bytes = int64_t{4} << 30;  // A larger parameter has a shard to itself.
};

// Streams a model of a known family into a folder that transformers loads, as FolderUpdate does.
// Data that carries a hash is checked on the way. `progress` is as for WriteMoe.
Status ExportFolder(const Checkpoint& checkpoint, const std::filesystem::path& folder,
                    const ExportOptions& options = {}, const Progress& progress = {});

}  // namespace moe::hub
