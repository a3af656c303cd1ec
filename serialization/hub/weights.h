#pragma once

#include "serialization/checkpoint.h"
#include "serialization/hub/model_spec.h"
#include "serialization/hub/shards.h"

namespace moe::hub {

// Builds the model and gives each parameter its tensors. A tensor that is missing, misshapen or
// left over is an error that names it.
StatusOr<Checkpoint> BuildWithWeights(ModelSpec spec, Shards shards);

}  // namespace moe::hub
