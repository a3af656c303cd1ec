#include "serialization/hub/shards.h"

#include <algorithm>
#include <set>

#include "serialization/in_file.h"
#include "serialization/json.h"
#include "serialization/listing.h"
#include "serialization/mapped_file.h"

namespace moe::hub {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxShards = 4096;

// Judges the name alone, since the files of a hub cache are links that do lead out of the folder.
bool StaysInFolder(const fs::path& name) {
  return !name.empty() && name.is_relative() && name.native().find('\0') == std::string::npos &&
         std::ranges::none_of(name, [](const fs::path& step) { return step == ".."; });
}

StatusOr<std::set<std::string>> ReadIndex(const fs::path& path) {
  MOE_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  MOE_ASSIGN_OR_RETURN(const nlohmann::json index, ParseJson(AsText(file.bytes)));
  const auto map = index.find("weight_map");
  MOE_REQUIRE(map != index.end() && map->is_object(), "has no weight_map");
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : map->items()) {
    MOE_REQUIRE(shard.is_string(), "weight_map gives no file for ", Quoted(tensor));
    const auto [name, is_new] = shards.insert(shard.get<std::string>());
    MOE_REQUIRE(!is_new || StaysInFolder(*name), "weight_map names ", Quoted(*name),
                ", expected a file within the folder");
    MOE_REQUIRE(shards.size() <= kMaxShards, "weight_map names more than ", kMaxShards, " files");
  }
  return shards;
}

// Says what a folder holds in place of weights that can be read.
Status NoWeights(const fs::path& folder) {
  MOE_ASSIGN_OR_RETURN(const std::vector<std::string> names, NamesIn(folder));
  for (const std::string& name : names) {
    if (name.starts_with("pytorch_model") && name.ends_with(".bin")) {
      return Unsupported(
          "the weights are PyTorch .bin files, which are pickles; load the model in ",
          "transformers and call save_pretrained to get safetensors");
    }
    if (name.starts_with("model-") && name.ends_with(".safetensors")) {
      return NotFound("has shards but no ", kIndexFile);
    }
  }
  return NotFound("has no weights: expected ", kWholeFile, " or ", kIndexFile);
}

StatusOr<std::set<std::string>> ListShards(const fs::path& folder) {
  if (IsPresent(folder / kWholeFile)) return std::set{std::string(kWholeFile)};
  const fs::path index = folder / kIndexFile;
  if (IsPresent(index)) return InFile(index, ReadIndex(index));
  return InFile(folder, NoWeights(folder));
}

}  // namespace

bool IsPresent(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type() != fs::file_type::not_found;
}

StatusOr<Shards> OpenShards(const fs::path& folder) {
  MOE_ASSIGN_OR_RETURN(const std::set<std::string> names, ListShards(folder));
  Shards shards;
  for (const std::string& name : names) {
    MOE_ASSIGN_OR_RETURN(Safetensors file, ReadSafetensors(folder / name));
    for (const NamedTensor& tensor : file.tensors) {
      if (!shards.tensors.emplace(tensor.name, tensor).second) {
        return InFile(folder / name,
                      InvalidArgument("tensor ", Quoted(tensor.name), " is in another shard too"));
      }
    }
    shards.storage.push_back(std::move(file.storage));
  }
  return shards;
}

}  // namespace moe::hub
