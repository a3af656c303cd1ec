#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace moe::cli {

// For results that are not finite.
inline constexpr const char* kVerifyAdvice =
    "the weights may be damaged, and `engine inspect --verify` checks those of a .moe file";

// Opens a .moe file, a Hugging Face folder or a hub name, which is fetched if it must be.
Checkpoint OpenModel(const std::string& model);

// Likewise, or gives random weights to a bare config.json.
Checkpoint OpenModelOrConfig(const std::string& model);

// Likewise, but it fetches nothing, and gives none for a model that cannot be opened.
std::optional<Checkpoint> OpenModelAtHand(const std::string& model);

bool IsConfig(const std::string& model);
// OpenModel, or for a bare config.json a model to be trained from the start.
Checkpoint OpenModelOrNew(const std::string& model, uint64_t seed);

// The files that a model which has been opened is read from, or would be if they were there.
std::vector<std::filesystem::path> FilesOf(const std::string& model);

// Throws unless it is a language model.
CheckpointInfo LanguageInfoOf(const Checkpoint& checkpoint);

}  // namespace moe::cli
