#include "cli/models.h"

#include <filesystem>
#include <utility>

#include "cli/console.h"
#include "cli/hub.h"
#include "engine/experimental/tools.h"

namespace moe::cli {
namespace {

namespace fs = std::filesystem;

bool HasFileEnding(std::string_view text) {
  return text.ends_with(".moe") || text.ends_with(".json") || text.ends_with(".safetensors");
}

fs::path Locate(const std::string& model) {
  std::error_code ignored;
  // Whatever else is wrong with a path, the library reports it.
  if (fs::symlink_status(model, ignored).type() != fs::file_type::not_found) return model;

  const std::optional<HubName> name = HubName::Parse(model);
  if (!name || HasFileEnding(model)) {
    const bool bare = model.find_first_of("/.") == std::string::npos;
    throw Failure(model, ": no such file or folder", bare ? " (a hub name is OWNER/NAME)" : "");
  }
  if (const std::optional<fs::path> cached = FindInHubCache(*name)) return *cached;
  if (name->revision.empty() && fs::is_directory(fs::path(model).parent_path(), ignored)) {
    throw Failure(model, ": no such file or folder (for the hub's model, write ", model, "@main)");
  }
  return FetchFromHub(*name);
}

}  // namespace

Checkpoint OpenModel(const std::string& model) { return Checkpoint::Open(Locate(model)).value(); }

Checkpoint OpenModelOrConfig(const std::string& model) {
  if (!IsConfig(model)) return OpenModel(model);
  return experimental::RandomCheckpoint(Locate(model)).value();
}

std::optional<Checkpoint> OpenModelAtHand(const std::string& model) {
  std::error_code ignored;
  const std::optional<HubName> name =
      fs::exists(model, ignored) ? std::nullopt : HubName::Parse(model);
  const std::optional<fs::path> place = name ? FindInHubCache(*name) : fs::path(model);
  if (!place) return std::nullopt;
  Result<Checkpoint> opened =
      IsConfig(model) ? experimental::RandomCheckpoint(*place) : Checkpoint::Open(*place);
  if (!opened) return std::nullopt;
  return std::move(opened).value();
}

bool IsConfig(const std::string& model) { return model.ends_with(".json"); }

Checkpoint OpenModelOrNew(const std::string& model, uint64_t seed) {
  return IsConfig(model) ? Checkpoint::FromConfig(Locate(model), seed).value() : OpenModel(model);
}

std::vector<fs::path> FilesOf(const std::string& model) {
  std::error_code ignored;
  const std::optional<HubName> name =
      fs::exists(model, ignored) ? std::nullopt : HubName::Parse(model);
  const fs::path place = name ? SnapshotOf(*name) : fs::path(model);
  const bool folder = fs::is_directory(place, ignored);
  if (!folder && !IsConfig(model)) return {place};
  std::vector<fs::path> files;
  if (!folder) files.push_back(place);
  // A bare config takes the tokenizer that lies beside it.
  const fs::path home = folder ? place : place.parent_path();
  for (const std::string& file : FileNamesOf(home)) {
    if (folder || fs::exists(home / file, ignored)) files.push_back(home / file);
  }
  return files;
}

CheckpointInfo LanguageInfoOf(const Checkpoint& checkpoint) {
  const CheckpointInfo info = checkpoint.info();
  if (info.vocabulary == 0)
    throw Failure("this is not a language model; `engine run` takes any graph");
  return info;
}

}  // namespace moe::cli
