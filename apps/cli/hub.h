#pragma once

// Models of the Hugging Face hub, in the cache that its own tools keep.

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace moe::cli {

struct HubName {
  // OWNER/NAME[@REVISION], if `text` has that form.
  static std::optional<HubName> Parse(std::string_view text);

  std::string Text() const { return revision.empty() ? repository : repository + "@" + revision; }

  std::string repository;
  std::string revision;  // Empty for the main branch.
};

// The folder of the revision in the cache, which need not exist.
std::filesystem::path SnapshotOf(const HubName& name);

// The names of the files that the engine looks for in a model's folder.
std::set<std::string> FileNamesOf(const std::filesystem::path& folder);

// The cached folder, if it holds a config, a tokenizer and all the weights.
std::optional<std::filesystem::path> FindInHubCache(const HubName& name);

// Has the `hf` client put the files that we read into the cache, and returns their folder.
std::filesystem::path FetchFromHub(const HubName& name);

}  // namespace moe::cli
