// The files that travel with a model, and that its graph does not depend on.

#pragma once

#include <string>
#include <vector>

#include "ops/base/status.h"
#include "serialization/checkpoint.h"

namespace moe::hub {

// Corrupt, with the file's name, if tokenizer.json or tokenizer_config.json is there but is not a
// JSON object: a download that was cut short, or a Git LFS pointer.
Status CheckTokenizerFiles(const Checkpoint& checkpoint);

// The keys of generation_config.json that would change what transformers generates, in
// alphabetical order. The engine takes only the stop tokens from that file.
StatusOr<std::vector<std::string>> IgnoredGenerationSettings(const Checkpoint& checkpoint);

}  // namespace moe::hub
