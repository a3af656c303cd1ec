#include "serialization/hub/folder_update.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <iterator>
#include <ranges>

#include "serialization/hub/companions.h"
#include "serialization/hub/config.h"
#include "serialization/hub/shards.h"
#include "serialization/in_file.h"
#include "serialization/listing.h"
#include "serialization/mapped_file.h"

namespace moe::hub {
namespace {

namespace fs = std::filesystem;

bool NamesWeights(const std::string& name) {
  constexpr const char* kShard =
      "model-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].safetensors";
  return name == kWholeFile || name == kIndexFile || fnmatch(kShard, name.c_str(), 0) == 0;
}

StatusOr<bool> IsConfigOfAModel(const fs::path& path) {
  const StatusOr<MappedFile> file = MapFile(path);
  if (absl::IsResourceExhausted(file.status())) return InFile(path, file.status());
  if (!file.ok()) return false;
  const StatusOr<Config> config = Config::Parse(AsText(file->bytes));
  return config.ok() && config->Has("model_type");
}

// Changes to a folder's names that are undone, last first, unless they are kept. Neither way out
// allocates, and undoing needs no room that the folder did not have.
class Renaming {
 public:
  Renaming() = default;
  Renaming(const Renaming&) = delete;
  Renaming& operator=(const Renaming&) = delete;
  ~Renaming() {
    for (const auto& [path, aside] : std::views::reverse(changes_)) {
      if (aside.empty()) unlink(path.c_str());
      // The config was the first to go, and must not come back to a model that lacks a file.
      if (!aside.empty() && rename(aside.c_str(), path.c_str()) != 0 && errno != ENOENT) return;
    }
  }

  // Frees the name `path`, if anything has it.
  Status SetAside(const fs::path& path) {
    struct stat info = {};
    if (lstat(path.c_str(), &info) == 0 && S_ISDIR(info.st_mode)) {
      return InFile(path, SystemError("remove", EISDIR));
    }
    changes_.push_back({path, path.parent_path() / TemporaryName(path.filename().native())});
    if (rename(path.c_str(), changes_.back().aside.c_str()) == 0) return OkStatus();
    const int error = errno;
    changes_.pop_back();
    return error == ENOENT ? OkStatus() : InFile(path, SystemError("replace", error));
  }

  // Gives `file` its name `path`, which has been set aside.
  Status Place(AtomicFile& file, const fs::path& path) {
    changes_.push_back({path, {}});
    return InFile(path, file.Commit());
  }

  // Freeing a large file takes seconds, which is why the old ones go only now.
  void Keep() {
    for (const Change& change : changes_) {
      if (!change.aside.empty()) unlink(change.aside.c_str());
    }
    changes_.clear();
  }

 private:
  struct Change {
    fs::path path;
    fs::path aside;  // Empty for a new file.
  };

  std::vector<Change> changes_;
};

}  // namespace

FolderUpdate::~FolderUpdate() {
  files_.clear();
  for (const fs::path& folder : made_) rmdir(folder.c_str());
}

Status FolderUpdate::Open() {
  MOE_REQUIRE(!folder_.empty(), "the name of the folder is empty");
  for (fs::path step = folder_; step.has_relative_path() && !IsPresent(step);
       step = step.parent_path()) {
    made_.push_back(step);
  }
  std::error_code error;
  if (fs::exists(folder_, error) && !fs::is_directory(folder_, error)) {
    return InFile(folder_, InvalidArgument("is a file, expected the name of a folder"));
  }
  fs::create_directories(folder_, error);
  if (error) return InFile(folder_, SystemError("create", error.value()));
  const fs::path config = folder_ / kConfigFile;
  if (!IsPresent(config)) return OkStatus();
  MOE_ASSIGN_OR_RETURN(const bool replaceable, IsConfigOfAModel(config));
  if (replaceable) return OkStatus();
  return InFile(config, InvalidArgument("is not a model's, and would be replaced; move it, or ",
                                        "export to another folder"));
}

StatusOr<AtomicFile*> FolderUpdate::Add(const std::string& name, std::string_view start,
                                        int64_t size) {
  AtomicFile& file = files_[name];
  MOE_RETURN_IF_ERROR(InFile(folder_ / name, file.Open(folder_ / name, size)));
  MOE_RETURN_IF_ERROR(InFile(folder_ / name, file.Write(0, AsBytes(start))));
  return &file;
}

// Its weights and, if there are any, the companions that would otherwise pass to the new model.
StatusOr<std::set<std::string>> FolderUpdate::EarlierModel() const {
  const StatusOr<std::vector<std::string>> all = NamesIn(folder_);
  MOE_RETURN_IF_ERROR(InFile(folder_, all.status()));
  std::set<std::string> names;
  std::ranges::copy_if(*all, std::inserter(names, names.end()), NamesWeights);
  if (names.empty()) return names;
  names.insert(kCompanionFiles.begin(), kCompanionFiles.end());
  if (!files_.contains(kTemplateFile)) names.insert(kTemplateInJson);
  return names;
}

Status FolderUpdate::Commit() {
  for (auto& [name, file] : files_) MOE_RETURN_IF_ERROR(InFile(folder_ / name, file.Sync()));
  MOE_ASSIGN_OR_RETURN(std::set<std::string> leaving, EarlierModel());
  for (const auto& [name, file] : files_) leaving.insert(name);

  Renaming renaming;
  MOE_RETURN_IF_ERROR(renaming.SetAside(folder_ / kConfigFile));
  for (const std::string& name : leaving) {
    if (name != kConfigFile) MOE_RETURN_IF_ERROR(renaming.SetAside(folder_ / name));
  }
  for (auto& [name, file] : files_) {
    if (name != kConfigFile) MOE_RETURN_IF_ERROR(renaming.Place(file, folder_ / name));
  }
  MOE_RETURN_IF_ERROR(renaming.Place(files_.at(kConfigFile), folder_ / kConfigFile));
  renaming.Keep();
  made_.clear();
  return OkStatus();
}

}  // namespace moe::hub
