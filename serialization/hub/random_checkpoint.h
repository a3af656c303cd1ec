#pragma once

#include <cstdint>
#include <filesystem>

#include "ops/base/status.h"
#include "serialization/checkpoint.h"

namespace moe {

// Gives a logical graph weights for a benchmark. Matrices are bf16 and normal with a deviation of
// fan_in^-0.5 (1 for an embedding table), and norms are 1, so that routing does not collapse.
// Pieces point into a few shared pools: any size of model is instant and takes little memory, but
// its weights repeat, so it is no start for training.
StatusOr<Checkpoint> RandomWeights(Graph graph, uint64_t seed);

// The model that a Hugging Face config.json describes, with such weights.
StatusOr<Checkpoint> RandomCheckpoint(const std::filesystem::path& config_json, uint64_t seed);

}  // namespace moe
