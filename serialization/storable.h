#pragma once

#include "serialization/checkpoint.h"

namespace moe {

// Checks what a .moe file promises beyond a valid graph: one tensor for each parameter and no
// other, of its size and kind; plain names; the types of the known metadata; the format's limits.
// The reader and the writer share it, so that what is written can be read.
Status CheckStorable(const Checkpoint& checkpoint);

}  // namespace moe
