#include "serialization/hub/companions.h"

#include <algorithm>
#include <array>

#include "serialization/json.h"
#include "serialization/mapped_file.h"
#include "serialization/moe_layout.h"

namespace moe::hub {
namespace {

using nlohmann::json;

constexpr auto kBookkeeping = std::to_array<std::string_view>(
    {"bos_token_id", "eos_token_id", "pad_token_id", "transformers_version", "use_cache",
     "cache_implementation", "return_dict_in_generate"});
// These do nothing at 1, and every other number does nothing at 0.
constexpr auto kNeutralAtOne = std::to_array<std::string_view>(
    {"temperature", "top_p", "typical_p", "repetition_penalty", "encoder_repetition_penalty",
     "length_penalty", "guidance_scale", "num_beams", "num_beam_groups", "num_return_sequences"});

bool HasEffect(std::string_view key, const json& value) {
  if (key.starts_with('_') || key.starts_with("output_")) return false;
  if (std::ranges::count(kBookkeeping, key) > 0) return false;
  if (value.is_boolean()) return value.get<bool>();
  if (!value.is_number() || key.ends_with("_token_id")) return !value.empty();
  return value != (std::ranges::count(kNeutralAtOne, key) > 0 ? 1 : 0);
}

bool AddsRandomness(std::string_view key) {
  return key.ends_with("dropout") || key.ends_with("pdrop") || key.ends_with("_noise");
}

StatusOr<json> ReadObject(const Checkpoint& checkpoint, std::string_view name) {
  const auto blob = checkpoint.blobs.find(name);
  if (blob == checkpoint.blobs.end()) return json::object();
  StatusOr<json> file = ParsePythonJson(blob->second.bytes);
  if (!file.ok()) return Corrupt(name, ": ", file.status().message());
  if (file->is_object()) return file;
  return Corrupt(name, ": holds a JSON ", file->type_name(), ", expected an object");
}

}  // namespace

StatusOr<std::string> ReadText(const std::filesystem::path& path) {
  MOE_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  MOE_REQUIRE(std::ssize(file.bytes) <= kMaxBlobBytes, ByteCount(std::ssize(file.bytes)),
              " is more than the limit of ", ByteCount(kMaxBlobBytes));
  return std::string(AsText(file.bytes));
}

void KeepBlob(Checkpoint& checkpoint, const std::string& name, std::string text) {
  const auto kept = std::make_shared<const std::string>(std::move(text));
  checkpoint.blobs[name] = {*kept};
  checkpoint.storage.push_back(kept);
}

Status CheckTokenizerFiles(const Checkpoint& checkpoint) {
  MOE_RETURN_IF_ERROR(ReadObject(checkpoint, kTokenizerFile).status());
  return ReadObject(checkpoint, kTokenizerConfigFile).status();
}

StatusOr<std::vector<std::string>> IgnoredGenerationSettings(const Checkpoint& checkpoint) {
  MOE_ASSIGN_OR_RETURN(const json config, ReadObject(checkpoint, kGenerationConfigFile));
  std::vector<std::string> keys;
  for (const auto& [key, value] : config.items()) {
    if (HasEffect(key, value)) keys.push_back(key);
  }
  return keys;
}

StatusOr<std::vector<std::string>> IgnoredTrainingSettings(const Checkpoint& checkpoint) {
  MOE_ASSIGN_OR_RETURN(const json config, ReadObject(checkpoint, kConfigFile));
  const auto logits = config.find("output_router_logits");
  const bool router_losses = logits != config.end() && *logits == true;
  std::vector<std::string> settings;
  for (const auto& [key, value] : config.items()) {
    const bool acts = AddsRandomness(key) || (router_losses && key.ends_with("_loss_coef"));
    if (acts && value.is_number() && value != 0) settings.push_back(Cat(key, " ", value.dump()));
  }
  return settings;
}

}  // namespace moe::hub
