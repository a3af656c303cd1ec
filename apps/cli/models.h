#pragma once

#include <string>

#include "engine/engine.h"

namespace moe::cli {

// Opens a .moe file, a Hugging Face folder or a hub name, which is fetched if it must be.
Checkpoint OpenModel(const std::string& model);

// Likewise, or gives random weights to a bare config.json.
Checkpoint OpenModelOrConfig(const std::string& model);

// Throws unless it is a language model.
CheckpointInfo LanguageInfoOf(const Checkpoint& checkpoint);

}  // namespace moe::cli
