#include "serialization/hub/folder.h"

#include "serialization/hub/weights.h"
#include "serialization/in_file.h"
#include "serialization/listing.h"

namespace moe::hub {
namespace {

namespace fs = std::filesystem;

StatusOr<std::string> ReadTemplateInJson(const fs::path& path) {
  MOE_ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  MOE_ASSIGN_OR_RETURN(const Config config, Config::Parse(text));
  if (!config.Has("chat_template")) config.Reject("chat_template", "a string");
  std::string chat_template = config.String("chat_template", "");
  MOE_RETURN_IF_ERROR(config.status());
  return chat_template;
}

Status ReadCompanions(const fs::path& folder, Description::Files& files) {
  for (const char* name : kCompanionFiles) {
    const fs::path path = folder / name;
    if (!IsPresent(path)) continue;
    MOE_ASSIGN_OR_RETURN(files[name], InFile(path, ReadText(path)));
  }
  const fs::path path = folder / kTemplateInJson;
  if (!files.contains(kTemplateFile) && IsPresent(path)) {
    MOE_ASSIGN_OR_RETURN(files[kTemplateFile], InFile(path, ReadTemplateInJson(path)));
  }
  return OkStatus();
}

Status NoConfig(const fs::path& folder) {
  if (IsPresent(folder / "adapter_config.json")) {
    return Unsupported("holds a PEFT adapter, not a model; merge it into its base model first");
  }
  if (IsPresent(folder / "snapshots")) {
    return NotFound("is an entry of the hub cache; name one of the folders under its snapshots/");
  }
  return NotFound("has no ", kConfigFile, ", so it is not a Hugging Face model");
}

}  // namespace

StatusOr<Description> ReadDescription(const fs::path& config) {
  const fs::path folder = config.parent_path();
  Description description;
  auto& [spec, files] = description;
  MOE_ASSIGN_OR_RETURN(files[kConfigFile], InFile(config, ReadText(config)));
  MOE_ASSIGN_OR_RETURN(spec, InFile(config, ReadModelSpec(files[kConfigFile])));
  MOE_RETURN_IF_ERROR(ReadCompanions(folder, files));
  if (const auto generation = files.find(kGenerationConfigFile); generation != files.end()) {
    MOE_RETURN_IF_ERROR(
        InFile(folder / kGenerationConfigFile, ReadGenerationConfig(generation->second, spec)));
  }
  return description;
}

StatusOr<Checkpoint> OpenFolder(const fs::path& path) {
  const fs::path folder = WithoutFinalSlash(path);
  if (!IsPresent(folder / kConfigFile)) return InFile(folder, NoConfig(folder));
  MOE_ASSIGN_OR_RETURN(Description description, ReadDescription(folder / kConfigFile));
  MOE_ASSIGN_OR_RETURN(Shards shards, OpenShards(folder));
  MOE_ASSIGN_OR_RETURN(
      Checkpoint checkpoint,
      InFile(folder, BuildWithWeights(std::move(description.spec), std::move(shards))));
  for (auto& [name, text] : description.files) KeepBlob(checkpoint, name, std::move(text));
  return checkpoint;
}

}  // namespace moe::hub
