#include "cli/hub.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <set>
#include <vector>

#include "cli/console.h"
#include "cli/json.h"
#include "cli/json_limits.h"
#include "cli/process.h"
#include "engine/experimental/tools.h"

namespace moe::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kCommitDigits = 40;
constexpr size_t kMaxIndexBytes = 128 << 20;  // The library refuses a larger one.
constexpr const char* kWholeWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";
constexpr std::array kSmallFiles = {"generation_config.json", "tokenizer.json",
                                    "tokenizer_config.json",  "chat_template.jinja",
                                    "chat_template.json",     kIndex};

// Parts between slashes that can neither lead out of a folder nor pass for an option.
bool IsPlainPath(std::string_view text) {
  char previous = '/';
  for (const char c : text) {
    const bool word = std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
    const bool joiner = previous != '/' && (c == '-' || c == '.' || c == '/');
    if (!word && !joiner) return false;
    previous = c;
  }
  return previous != '/';
}

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool Offline() {
  std::string value = Environment("HF_HUB_OFFLINE");
  for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

fs::path CacheFolder() {
  constexpr std::array<std::pair<const char*, const char*>, 5> kPlaces = {
      {{"HF_HUB_CACHE", ""},
       {"HUGGINGFACE_HUB_CACHE", ""},
       {"HF_HOME", "/hub"},
       {"XDG_CACHE_HOME", "/huggingface/hub"},
       {"HOME", "/.cache/huggingface/hub"}}};
  for (const auto& [variable, below] : kPlaces) {
    std::string folder = Environment(variable);
    if (folder.starts_with("~/")) folder.replace(0, 1, Environment("HOME"));
    if (!folder.empty()) return folder + below;
  }
  throw Failure("cannot find the hub cache: set HF_HOME");
}

bool IsFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

// The shards that the index names, or else the one file.
std::set<std::string> WeightFiles(const fs::path& snapshot) {
  if (IsFile(snapshot / kWholeWeights) || !IsFile(snapshot / kIndex)) return {kWholeWeights};
  const std::string text = ReadAll(snapshot / kIndex);
  if (text.size() > kMaxIndexBytes || NestsTooDeeply(text)) return {};
  // Not ordered_json, whose objects take quadratic time to fill.
  const auto index = nlohmann::json::parse(text, nullptr, false);
  std::set<std::string> shards;
  if (index.contains("weight_map")) {
    for (const auto& shard : index["weight_map"]) {
      if (shard.is_string()) shards.insert(shard.get<std::string>());
    }
  }
  // The library says what is wrong with an index, once it opens the folder.
  std::erase_if(shards, [](const std::string& shard) { return !IsPlainPath(shard); });
  return shards;
}

void Download(const HubName& name, const std::set<std::string>& files, std::string_view what) {
  // Given several names, the client passes over those that the repository lacks.
  std::vector<std::string> arguments = {"hf", "download", name.repository, "config.json"};
  arguments.insert(arguments.end(), files.begin(), files.end());
  arguments.insert(arguments.end(), {"--cache-dir", CacheFolder()});
  if (!name.revision.empty()) arguments.insert(arguments.end(), {"--revision", name.revision});
  const std::string cause = RunProgram(arguments, Cat("fetching ", what, " of ", name.Text()));
  if (cause.empty()) return;
  throw Failure(name.Text(),
                " is not a file or folder, and could not be fetched from the hub: ", cause,
                cause.ends_with("PATH") ? " (pip install huggingface_hub)" : "");
}

}  // namespace

std::optional<HubName> HubName::Parse(std::string_view text) {
  const size_t at = text.find('@');
  HubName name{std::string(text.substr(0, at))};
  if (at != std::string_view::npos) {
    name.revision = text.substr(at + 1);
    if (!IsPlainPath(name.revision)) return std::nullopt;
  }
  const bool valid = IsPlainPath(name.repository) && std::ranges::count(name.repository, '/') == 1;
  return valid ? std::optional(name) : std::nullopt;
}

fs::path SnapshotOf(const HubName& name) {
  std::string entry = "models--" + name.repository;
  entry.replace(entry.find('/'), 1, "--");
  const fs::path root = CacheFolder() / entry;
  const std::string revision = name.revision.empty() ? "main" : name.revision;
  std::string commit;
  std::ifstream(root / "refs" / revision) >> commit;
  return root / "snapshots" / (commit.size() == kCommitDigits ? commit : revision);
}

std::set<std::string> FileNamesOf(const fs::path& folder) {
  std::set<std::string> names = WeightFiles(folder);
  names.insert(kSmallFiles.begin(), kSmallFiles.end());
  names.insert({"config.json", kWholeWeights});
  return names;
}

std::optional<fs::path> FindInHubCache(const HubName& name) {
  const fs::path snapshot = SnapshotOf(name);
  std::set<std::string> files = WeightFiles(snapshot);
  files.insert({"config.json", "tokenizer.json"});
  const auto present = [&](const std::string& file) { return IsFile(snapshot / file); };
  return std::ranges::all_of(files, present) ? std::optional(snapshot) : std::nullopt;
}

fs::path FetchFromHub(const HubName& name) {
  if (Offline()) {
    throw Failure(name.Text(), " is not a file or folder, nor whole in the hub cache (",
                  CacheFolder().string(), "), and HF_HUB_OFFLINE is set");
  }
  Download(name, {kSmallFiles.begin(), kSmallFiles.end()}, "the config and tokenizer");
  const fs::path snapshot = SnapshotOf(name);
  if (!IsFile(snapshot / "config.json")) {
    throw Failure(name.Text(), " is not a file or folder, and the hub gave no config.json");
  }
  // A model that we cannot run is refused before its weights are fetched.
  experimental::RandomCheckpoint(snapshot / "config.json").value();
  Download(name, WeightFiles(snapshot), "the weights");
  return SnapshotOf(name);
}

}  // namespace moe::cli
