#pragma once

#include <cstddef>
#include <span>

#include "serialization/checkpoint.h"

namespace moe {

// The second and third stages of verification: the FlatBuffers verifier, and then meaning.
// `catalogue` is aligned to 8 bytes and at most kMaxCatalogueBytes long. The result points into
// `data`, the file's data section, and not into the catalogue. `mapped` is as in Piece.
StatusOr<Checkpoint> DecodeCatalogue(std::span<const std::byte> catalogue,
                                     std::span<const std::byte> data, bool mapped);

}  // namespace moe
