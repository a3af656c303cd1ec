#pragma once

#include <cstddef>
#include <span>

#include "ops/base/status.h"
#include "serialization/checkpoint.h"

namespace moe {

// Verifies the bytes of a .moe file, all but the hashes of its large tensors. The result points
// into `file`, which the caller keeps alive. `mapped` is as in Piece.
StatusOr<Checkpoint> ParseMoe(std::span<const std::byte> file, bool mapped = false);

// Reads each tensor and blob that has a recorded hash, and names the first that does not match.
// `progress` may be empty; when it cancels, the status is kCancelled.
Status VerifyHashes(const Checkpoint& checkpoint, const Progress& progress = {});

}  // namespace moe
