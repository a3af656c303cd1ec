#pragma once

// Checkpoints that transformers calls fine-grained FP8: a matrix is E4M3, and NAME_scale_inv beside
// it has a factor for each block.

#include <optional>
#include <span>

#include "serialization/hub/config.h"
#include "serialization/quantisation.h"
#include "serialization/safetensors.h"

namespace moe::hub {

inline constexpr std::string_view kQuantisationKey = "quantization_config";
inline constexpr std::string_view kScalesSuffix = "_scale_inv";

// Our FP8 scheme with the config's size of block, or MXFP4, or nothing for plain weights. Any other
// quantisation is refused by name.
std::optional<Scheme> ReadQuantisation(const Config& config);

// `scales` is null where the folder lacks them.
StatusOr<StoredTensor> PairWithScales(const NamedTensor& codes, const NamedTensor* scales,
                                      const std::optional<Scheme>& scheme);

// A parameter of `dims` from its parts, end to end. With `keep_codes` it stays quantised if all of
// them are, and their blocks are the ones that it would have as a whole. Otherwise it is widened.
StoredTensor JoinParts(std::span<const StoredTensor> parts, const Dims& dims, bool keep_codes);

}  // namespace moe::hub
