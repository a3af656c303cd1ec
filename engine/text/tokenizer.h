#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "ops/base/status.h"

namespace moe {

namespace text {
struct Pipeline;
}

struct EncodeOptions {
  // The text of a special token becomes that control token. Otherwise it stays text.
  bool parse_special = false;
  // Applies the post-processor, which adds BOS and the like.
  bool add_special = false;
};

// A BPE tokenizer that gives the ids of Hugging Face's `tokenizers` library. It is immutable, so
// threads may share one, and copies share their tables.
class Tokenizer {
 public:
  // Reads a tokenizer.json. A component that is not implemented is Unsupported, by name.
  static StatusOr<Tokenizer> FromJson(std::string_view tokenizer_json);

  // Invalid UTF-8 is an error that names the byte offset.
  StatusOr<std::vector<int32_t>> Encode(std::string_view text, EncodeOptions options = {}) const;

  // The id of a token, spelt as tokenizer.json spells it.
  std::optional<int32_t> Find(std::string_view token) const;

  // One more than the largest id, added tokens included.
  int32_t size() const;

 private:
  friend class ChatFormat;
  friend class Detokenizer;

  explicit Tokenizer(std::shared_ptr<const text::Pipeline> pipeline)
      : pipeline_(std::move(pipeline)) {}

  std::shared_ptr<const text::Pipeline> pipeline_;
};

}  // namespace moe
