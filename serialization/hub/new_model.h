#pragma once

#include <cstdint>
#include <filesystem>

#include "serialization/checkpoint.h"

namespace moe::hub {

// The model of a config with the weights that training starts from, drawn as transformers draws
// them. `path` is the config, under any name, or a folder that holds a config.json. The tokenizer
// beside it is taken along; without one, the model gets that of AddByteTokenizer.
StatusOr<Checkpoint> NewModel(const std::filesystem::path& path, uint64_t seed);

}  // namespace moe::hub
