#pragma once

// Experts as gpt-oss publishes them. In place of NAME there are NAME_blocks, bytes [experts, rows,
// columns / 32, 16], and NAME_scales, bytes [experts, rows, columns / 32]. The rows are in NAME's
// order, but a matrix is never transposed.

#include <optional>

#include "serialization/hub/tensor_names.h"
#include "serialization/quantisation.h"
#include "serialization/safetensors.h"

namespace moe::hub {

inline constexpr std::string_view kBlocksSuffix = "_blocks";
inline constexpr std::string_view kBlockScalesSuffix = "_scales";

// The parameter, still packed, that stands for `wanted`. `scales` is null where the folder lacks
// them, and `scheme` is the config's.
StatusOr<StoredTensor> FromMxfp4(const HubTensor& wanted, const NamedTensor& blocks,
                                 const NamedTensor* scales, const std::optional<Scheme>& scheme);

}  // namespace moe::hub
