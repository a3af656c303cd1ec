// Seeds and mutations of .moe files. Only bytes cross this header, so it suits the public API too.

#pragma once

#include <string>

#include "tests/fuzz/target.h"

namespace moe::fuzz {

// Tiny language models, an MoE layer and an einsum. The first is the largest.
Inputs ModelFileSeeds();
// Language models with AdamW's and SGD's state, each with this note.
Inputs TrainingFileSeeds(const std::string& note);

// Changes bytes or, if the file is valid, what it means. Lengths and checksums follow.
void MutateModelFile(Mutator& mutator, std::string& file);
// Changes the metadata alone.
void MutateModelMetadata(Mutator& mutator, std::string& file);

}  // namespace moe::fuzz
