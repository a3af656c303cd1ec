#pragma once

// The part of quantisation.h for block FP8.

#include "serialization/quantisation.h"

namespace moe {

// Its codes and scales are made on demand, and nothing is kept between calls.
Quantised EncodeFp8Tensor(const Scheme& scheme, const Dims& dims, const StoredTensor& source);

// Fills `elements` with bf16 values, from number `first` on.
Status WidenFp8(const Quantised& tensor, int64_t first, std::span<std::byte> elements);

}  // namespace moe
