#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "serialization/checkpoint.h"

namespace moe {

// A tensor or a blob, seen as the bytes that a .moe file holds for it.
struct Payload {
  std::string_view name;
  const StoredTensor* tensor = nullptr;  // One of the two is set.
  const Blob* blob = nullptr;
  bool is_state = false;
  // Set for the codes of a quantised tensor, and for its scales, which follow them.
  const Quantised* quantised = nullptr;

  bool is_scales() const;
  int64_t size() const;
  std::optional<uint64_t> recorded_hash() const;
  // "tensor 'name'"
  std::string Label() const;
};

// In the order of a file: the blobs, then the tensors as the graph declares them, which is the
// order in which a load wants them, then the state by name. They point into `checkpoint`.
std::vector<Payload> PayloadsOf(const Checkpoint& checkpoint);

// Takes the next chunk of the payload with that index, and where the chunk starts within it.
using PayloadSink =
    std::function<Status(size_t index, int64_t offset, std::span<const std::byte> chunk)>;

// Streams the payloads to `sink` and returns their hashes. One that differs from a recorded hash is
// an error. `sink` and `progress` may be empty.
StatusOr<std::vector<uint64_t>> StreamPayloads(std::span<const Payload> payloads,
                                               const PayloadSink& sink, const Progress& progress);

}  // namespace moe
