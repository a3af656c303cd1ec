#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "serialization/safetensors.h"

namespace moe::hub {

inline constexpr std::string_view kWholeFile = "model.safetensors";
inline constexpr std::string_view kIndexFile = "model.safetensors.index.json";

// The tensors of a folder's safetensors files, mapped.
struct Shards {
  std::map<std::string, NamedTensor, std::less<>> tensors;
  std::vector<std::shared_ptr<const void>> storage;
};

// Reads model.safetensors or, without one, the files that model.safetensors.index.json names. Other
// files are ignored. Errors name the file.
StatusOr<Shards> OpenShards(const std::filesystem::path& folder);

// Also true for a link to nothing, such as an interrupted download leaves: opening it says so.
bool IsPresent(const std::filesystem::path& path);

}  // namespace moe::hub
