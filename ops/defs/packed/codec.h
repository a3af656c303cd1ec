#pragma once

// Packing and unpacking on the host. Values come in whole groups, and nothing needs any alignment.

#include <cstddef>
#include <span>

#include "ops/defs/packed/packing.h"

namespace moe {

// Chooses each group's scale. A group that holds a NaN or an infinity becomes all NaN.
void ChooseScales(Packing packing, std::span<const float> values, std::byte* scales);
// The nearest codes under those scales.
void PackCodes(Packing packing, std::span<const float> values, const std::byte* scales,
               std::byte* codes);

void Unpack(Packing packing, const std::byte* codes, const std::byte* scales,
            std::span<float> values);

}  // namespace moe
