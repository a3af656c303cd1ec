// Safetensors files, which hold both weights and training data.

#pragma once

#include <string>
#include <string_view>

#include "tests/fuzz/mutator.h"

namespace moe::fuzz {

std::string TensorFile(std::string_view header, std::string_view data);

// Changes the header's JSON or the data. The header's length follows, and as a rule the offsets.
void MutateTensorFile(Mutator& mutator, std::string& file);

}  // namespace moe::fuzz
