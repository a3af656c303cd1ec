#pragma once

// Models of the Hugging Face hub, in the cache that its own tools keep.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace moe::cli {

struct HubName {
  // OWNER/NAME[@REVISION], if `text` has that form.
  static std::optional<HubName> Parse(std::string_view text);

  std::string repository;
  std::string revision;  // Empty for the main branch.
};

// The cached folder, if it holds a config, a tokenizer and all the weights.
std::optional<std::filesystem::path> FindInHubCache(const HubName& name);

// Has the `hf` client put the files that we read into the cache, and returns their folder.
std::filesystem::path FetchFromHub(const HubName& name);

}  // namespace moe::cli
