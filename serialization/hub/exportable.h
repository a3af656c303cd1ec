#pragma once

#include "serialization/checkpoint.h"
#include "serialization/hub/model_spec.h"

namespace moe::hub {

// What the checkpoint's config.json says, if transformers would build just the checkpoint's graph
// from it. Otherwise Unsupported, with the difference.
StatusOr<ModelSpec> ExportableSpec(const Checkpoint& checkpoint);

}  // namespace moe::hub
