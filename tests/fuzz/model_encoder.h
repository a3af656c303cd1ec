#pragma once

#include <string>

#include "serialization/checkpoint.h"

namespace moe::fuzz {

// The bytes of a .moe file. Unlike WriteMoe, it writes a model that is not valid too.
std::string EncodeModelFile(const Checkpoint& model);

// Makes the header's length and checksum those of the bytes that are there.
void SealModelFile(std::string& file);

}  // namespace moe::fuzz
