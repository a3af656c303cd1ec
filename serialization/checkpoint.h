#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace moe {

// A run of a tensor's elements, as stored. It may have any alignment.
struct Piece {
  DType dtype;
  std::span<const std::byte> bytes;
  // It lies in a MappedFile, so its pages can be dropped once they have been copied.
  bool mapped = false;

  // In place of `bytes`: `count` elements, from number `first` on, that are made on demand.
  std::function<Status(int64_t first, std::span<std::byte> elements)> make;
  int64_t first = 0;
  int64_t count = 0;

  int64_t elements() const { return make ? count : std::ssize(bytes) / SizeOf(dtype); }
};

struct Quantised;

// The data of a parameter: its pieces, end to end. A .moe file has one piece a tensor; a Hugging
// Face folder may have one for each projection of each expert.
struct StoredTensor {
  std::vector<Piece> pieces;
  std::optional<uint64_t> hash;  // As recorded in a .moe file.
  // Set when what is stored are codes and scales (see quantisation.h). The pieces then give their
  // products, rounded to bf16, to whoever has no use for codes.
  std::shared_ptr<const Quantised> quantised;

  // The type that holds every piece exactly: their own, or f32 where they differ.
  DType dtype() const;
  int64_t elements() const;
  // `count` of them, from number `first` on.
  StoredTensor Part(int64_t first, int64_t count) const;

  // Hands `sink` the elements as `as`, in order and a few MiB at a time. A chunk is valid only
  // during the call. Memory use does not grow with the tensor.
  Status Read(DType as, const std::function<Status(std::span<const std::byte>)>& sink) const;
};

struct Blob {
  std::string_view bytes;
  std::optional<uint64_t> hash;  // As recorded in a .moe file.
};

// A logical graph with its weights, whether from a .moe file or from a Hugging Face folder.
struct Checkpoint {
  Graph graph;                                               // It has passed ValidateLogical.
  std::map<std::string, StoredTensor, std::less<>> tensors;  // One for each parameter, by name.
  // An optimiser's moments, f32, each named MOMENT/PARAMETER and with that parameter's shape.
  std::map<std::string, StoredTensor, std::less<>> state;
  // Files that travel with the model, under their Hugging Face names: config.json,
  // generation_config.json, tokenizer.json, tokenizer_config.json, chat_template.jinja.
  std::map<std::string, Blob, std::less<>> blobs;
  // A language model has family (string), context_length (int) and stop_tokens (ints).
  Attributes metadata;
  // Keeps the bytes of pieces and blobs alive.
  std::vector<std::shared_ptr<const void>> storage;
};

// Told how many bytes of the total are done. Returning false cancels the work.
using Progress = std::function<bool(int64_t done, int64_t total)>;

}  // namespace moe
