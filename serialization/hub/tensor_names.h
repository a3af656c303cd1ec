#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/layers/decoder.h"

namespace moe::hub {

inline constexpr std::string_view kEmbeddingTensor = "model.embed_tokens.weight";
inline constexpr std::string_view kHeadTensor = "lm_head.weight";

// How a checkpoint orders each expert's part of a parameter [experts, rows, ...].
struct Order {
  bool interleaved = false;  // The parameter's rows i and rows / 2 + i are its rows 2i and 2i + 1.
  bool transposed = false;   // After that, each expert's matrix is.

  bool plain() const { return !interleaved && !transposed; }
};

// One way in which checkpoints name a parameter. Within a layer, `parameter` follows "layers.N."
// and the tensors follow "model.layers.N.".
struct Spelling {
  enum class Rows { kEqual, kQueryKeyValue };

  std::string_view parameter;
  // Their rows, end to end, are the parameter's. With a * they repeat for each expert.
  std::vector<std::string_view> tensors;
  Rows rows = Rows::kEqual;
  Order order;  // Plain unless there is one tensor for all experts.
};

std::span<const Spelling> CommonSpellings();

struct HubTensor {
  std::string name;
  Dims dims;  // As the checkpoint has them.
  Order order;
};

// Tensors whose elements, end to end, are those of a parameter. Joining them imports it, and
// cutting it into them exports it.
using Layout = std::vector<HubTensor>;

// Every layout of a parameter of `model`, first the one in which its family was published. None for
// a parameter that is computed.
std::vector<Layout> LayoutsOf(const Value& parameter, const DecoderConfig& model,
                              std::span<const Spelling> family_spellings);

}  // namespace moe::hub
