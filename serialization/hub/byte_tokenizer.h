#pragma once

#include <cstdint>

#include "serialization/checkpoint.h"

namespace moe::hub {

// Gives a language model that has no tokenizer.json, and room for one, a tokenizer whose ids 0 to
// 255 are the bytes. Its first stop token above those becomes <|endoftext|>.
void AddByteTokenizer(Checkpoint& checkpoint, int64_t vocabulary);

}  // namespace moe::hub
