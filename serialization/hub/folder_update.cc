#include "serialization/hub/folder_update.h"

#include <fcntl.h>
#include <fnmatch.h>

#include "serialization/hub/companions.h"
#include "serialization/hub/config.h"
#include "serialization/hub/shards.h"
#include "serialization/in_file.h"
#include "serialization/mapped_file.h"

namespace moe::hub {
namespace {

namespace fs = std::filesystem;

bool NamesWeights(const std::string& name) {
  constexpr const char* kShard =
      "model-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].safetensors";
  return name == kWholeFile || name == kIndexFile || fnmatch(kShard, name.c_str(), 0) == 0;
}

bool IsConfigOfAModel(const fs::path& path) {
  const StatusOr<MappedFile> file = MapFile(path);
  if (!file.ok()) return false;
  const StatusOr<Config> config = Config::Parse(AsText(file->bytes));
  return config.ok() && config->Has("model_type");
}

Status RemoveIfPresent(const fs::path& path) {
  if (unlink(path.c_str()) == 0 || errno == ENOENT) return OkStatus();
  return InFile(path, SystemError("remove"));
}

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
  if (!IsPresent(config) || IsConfigOfAModel(config)) return OkStatus();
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
std::vector<std::string> FolderUpdate::EarlierModel() const {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; !error && entry != end;
       entry.increment(error)) {
    if (NamesWeights(entry->path().filename())) names.push_back(entry->path().filename());
  }
  if (!names.empty()) names.insert(names.end(), kCompanionFiles.begin(), kCompanionFiles.end());
  return names;
}

Status FolderUpdate::Commit() {
  for (auto& [name, file] : files_) MOE_RETURN_IF_ERROR(InFile(folder_ / name, file.Sync()));
  // Freeing a large file takes seconds. Holding the old ones puts that off until the model is
  // whole.
  const std::vector<std::string> earlier = EarlierModel();
  std::vector<Descriptor> held;
  held.reserve(earlier.size());
  for (const std::string& name : earlier) {
    held.emplace_back(open((folder_ / name).c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  }

  MOE_RETURN_IF_ERROR(RemoveIfPresent(folder_ / kConfigFile));
  for (auto& [name, file] : files_) {
    if (name != kConfigFile) MOE_RETURN_IF_ERROR(InFile(folder_ / name, file.Commit()));
  }
  for (const std::string& name : earlier) {
    if (!files_.contains(name)) MOE_RETURN_IF_ERROR(RemoveIfPresent(folder_ / name));
  }
  made_.clear();
  return InFile(folder_ / kConfigFile, files_.at(kConfigFile).Commit());
}

}  // namespace moe::hub
