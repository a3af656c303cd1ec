#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/text/fields.h"
#include "engine/text/merges.h"
#include "engine/text/vocabulary.h"
#include "ops/base/status.h"

namespace moe::text {

// The model of a tokenizer: from a word to its ids.
class Bpe {
 public:
  // One thread's working memory.
  struct Scratch {
    std::vector<int32_t> symbols;
    Merges::Scratch merges;
  };

  // `byte_level`: the vocabulary is spelt in the byte alphabet.
  static StatusOr<Bpe> FromJson(const Json& model, bool byte_level);

  const Vocabulary& vocabulary() const { return vocabulary_; }

  void Encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const;

 private:
  using ByteIds = std::array<std::optional<int32_t>, 256>;

  void ToSymbols(std::string_view word, std::vector<int32_t>& symbols) const;

  Vocabulary vocabulary_;
  Merges merges_;
  ByteIds single_bytes_;    // the token that is this byte alone
  ByteIds fallback_bytes_;  // <0x00> to <0xFF>, where byte_fallback is on
  std::optional<int32_t> unknown_;
  bool byte_level_ = false;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;
};

}  // namespace moe::text
