// The files that travel with a model, and that its graph does not depend on.

#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "ops/base/status.h"
#include "serialization/checkpoint.h"

namespace moe::hub {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kGenerationConfigFile = "generation_config.json";
inline constexpr const char* kTokenizerFile = "tokenizer.json";
inline constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
inline constexpr const char* kTemplateFile = "chat_template.jinja";
inline constexpr std::array kCompanionFiles = {kGenerationConfigFile, kTokenizerFile,
                                               kTokenizerConfigFile, kTemplateFile};
// Becomes kTemplateFile in a folder that lacks that.
inline constexpr const char* kTemplateInJson = "chat_template.json";

// Copies a file that may become a blob, so that editing it cannot change a model that is loaded.
// Errors leave the path to the caller.
StatusOr<std::string> ReadText(const std::filesystem::path& path);
// Adds or replaces a blob, which the checkpoint keeps alive.
void KeepBlob(Checkpoint& checkpoint, const std::string& name, std::string text);

// Corrupt, with the file's name, if tokenizer.json or tokenizer_config.json is there but is not a
// JSON object: a download that was cut short, or a Git LFS pointer.
Status CheckTokenizerFiles(const Checkpoint& checkpoint);

// The keys of generation_config.json that would change what transformers generates, in
// alphabetical order. The engine takes only the stop tokens from that file.
StatusOr<std::vector<std::string>> IgnoredGenerationSettings(const Checkpoint& checkpoint);
// The settings of config.json that would change how transformers trains, each as "key value":
// dropout, noise and the routers' losses.
StatusOr<std::vector<std::string>> IgnoredTrainingSettings(const Checkpoint& checkpoint);

}  // namespace moe::hub
