#pragma once

#include <string>

#include "serialization/checkpoint.h"
#include "tests/fuzz/mutator.h"

namespace moe::fuzz {

// Changes the graph, the tensors or the metadata. Most results are valid models that no builder of
// ours would make, which is what the passes and kernels must cope with.
void EditModel(Mutator& mutator, Checkpoint& model);
void EditAttributes(Mutator& mutator, Attributes& attributes);

// Gives each small parameter a tensor and moments of its size, and drops those of no parameter.
void FitTensors(Checkpoint& model);

}  // namespace moe::fuzz
