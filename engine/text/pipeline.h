#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "engine/text/added_tokens.h"
#include "engine/text/bpe.h"
#include "engine/text/decoder.h"
#include "engine/text/fields.h"
#include "engine/text/normalizer.h"
#include "engine/text/passage.h"
#include "engine/text/post_processor.h"
#include "engine/text/pre_tokenizer.h"
#include "ops/base/status.h"

namespace moe::text {

// The stages of a tokenizer.json.
struct Pipeline {
  static StatusOr<Pipeline> FromJson(const Json& file);

  // Encodes the passages as one text, without the post-processor. An added token is found only if
  // every passage that it touches is trusted with it; `markup` names those that need kMarkup.
  StatusOr<std::vector<int32_t>> Encode(std::span<const Passage> passages,
                                        const absl::flat_hash_set<std::string>& markup = {}) const;

  // What the decoder is given for `id`: nothing for a special token or an unused id.
  std::string_view VisibleSpelling(int32_t id) const;

  int32_t id_bound() const;

  Normalizer normalizer;
  AddedTokens added_tokens;
  PreTokenizer pre_tokenizer;
  Bpe model;
  PostProcessor post_processor;
  Decoder decoder;
};

}  // namespace moe::text
