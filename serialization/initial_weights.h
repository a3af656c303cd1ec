#pragma once

// Weights to start training from. They are f32 and made on demand, so they take no memory.

#include <cstdint>
#include <string_view>

#include "serialization/checkpoint.h"

namespace moe {

inline constexpr double kDefaultDeviation = 0.02;

// Normal values, or `mean` alone if `deviation` is 0. An element depends on the seed, the name and
// its index alone, so any part is the same whoever reads it.
StoredTensor NormalTensor(uint64_t seed, std::string_view name, int64_t count, double mean,
                          double deviation);

// Gives each parameter that has no tensor yet one as transformers does: matrices are normal, the
// weights of norms 1, and other vectors 0.
void InitialiseMissing(Checkpoint& checkpoint, uint64_t seed, double deviation);

}  // namespace moe
