#include "serialization/hub/folder.h"

#include "serialization/hub/weights.h"
#include "serialization/in_file.h"
#include "serialization/mapped_file.h"
#include "serialization/moe_layout.h"

namespace moe::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfig = "config.json";
constexpr std::string_view kGenerationConfig = "generation_config.json";
constexpr std::string_view kTemplate = "chat_template.jinja";
constexpr std::string_view kTemplateInJson = "chat_template.json";

// Small files are copied, so that editing one cannot change a model that is loaded.
using Files = std::map<std::string, std::string, std::less<>>;

StatusOr<std::string> ReadText(const fs::path& path) {
  MOE_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  MOE_REQUIRE(std::ssize(file.bytes) <= kMaxBlobBytes, ByteCount(std::ssize(file.bytes)),
              " is more than the limit of ", ByteCount(kMaxBlobBytes));
  return std::string(AsText(file.bytes));
}

StatusOr<std::string> ReadTemplateInJson(const fs::path& path) {
  MOE_ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  MOE_ASSIGN_OR_RETURN(const Config config, Config::Parse(text));
  if (!config.Has("chat_template")) config.Reject("chat_template", "a string");
  std::string chat_template = config.String("chat_template", "");
  MOE_RETURN_IF_ERROR(config.status());
  return chat_template;
}

StatusOr<Files> ReadFiles(const fs::path& folder) {
  Files files;
  for (const std::string_view name : std::initializer_list<std::string_view>{
           kConfig, kGenerationConfig, "tokenizer.json", "tokenizer_config.json", kTemplate}) {
    const fs::path path = folder / name;
    if (!IsPresent(path)) continue;
    MOE_ASSIGN_OR_RETURN(files[std::string(name)], InFile(path, ReadText(path)));
  }
  const fs::path path = folder / kTemplateInJson;
  if (!files.contains(kTemplate) && IsPresent(path)) {
    MOE_ASSIGN_OR_RETURN(files[std::string(kTemplate)], InFile(path, ReadTemplateInJson(path)));
  }
  return files;
}

Status NoConfig(const fs::path& folder) {
  if (IsPresent(folder / "adapter_config.json")) {
    return Unsupported("holds a PEFT adapter, not a model; merge it into its base model first");
  }
  if (IsPresent(folder / "snapshots")) {
    return NotFound("is an entry of the hub cache; name one of the folders under its snapshots/");
  }
  return NotFound("has no ", kConfig, ", so it is not a Hugging Face model");
}

StatusOr<ModelSpec> ReadSpec(const fs::path& folder, const Files& files) {
  const auto config = files.find(kConfig);
  if (config == files.end()) return InFile(folder, NoConfig(folder));
  MOE_ASSIGN_OR_RETURN(ModelSpec spec, InFile(folder / kConfig, ReadModelSpec(config->second)));
  if (const auto generation = files.find(kGenerationConfig); generation != files.end()) {
    MOE_RETURN_IF_ERROR(
        InFile(folder / kGenerationConfig, ReadGenerationConfig(generation->second, spec)));
  }
  return spec;
}

}  // namespace

StatusOr<Checkpoint> OpenFolder(const fs::path& folder) {
  const auto files = std::make_shared<Files>();
  MOE_ASSIGN_OR_RETURN(*files, ReadFiles(folder));
  MOE_ASSIGN_OR_RETURN(ModelSpec spec, ReadSpec(folder, *files));
  MOE_ASSIGN_OR_RETURN(Shards shards, OpenShards(folder));
  MOE_ASSIGN_OR_RETURN(Checkpoint checkpoint,
                       InFile(folder, BuildWithWeights(std::move(spec), std::move(shards))));
  for (const auto& [name, text] : *files) checkpoint.blobs[name] = {text};
  checkpoint.storage.push_back(files);
  return checkpoint;
}

}  // namespace moe::hub
