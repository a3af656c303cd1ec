#pragma once

#include <string_view>

#include "serialization/checkpoint.h"

namespace moe {

// Checks what a .moe file promises beyond a valid graph: one tensor for each parameter and no
// other, of its size and kind; f32 moments of such sizes; plain names; the types of the known
// metadata; the format's limits. The reader and the writer share it, so that what is written can be
// read.
Status CheckStorable(const Checkpoint& checkpoint);

// PARAMETER of MOMENT/PARAMETER, or nothing. A parameter's own name may have slashes too.
std::string_view ParameterOfMoment(std::string_view name);

}  // namespace moe
