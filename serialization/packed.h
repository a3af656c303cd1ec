#pragma once

// The part of quantisation.h for the schemes that have a packing.

#include "serialization/quantisation.h"

namespace moe {

// Its codes and scales are made on demand, and nothing is kept between calls.
Quantised PackTensor(const Scheme& scheme, const Dims& dims, const StoredTensor& source);

// Fills `elements` with bf16 values, from number `first` on.
Status WidenPacked(const Quantised& tensor, int64_t first, std::span<std::byte> elements);

}  // namespace moe
