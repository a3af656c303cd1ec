#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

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
  // every passage that it touches is trusted with it; `markup` names those that need kMarkup, and
  // `controls` those that need kFull even if they are not marked special.
  StatusOr<std::vector<int32_t>> Encode(std::span<const Passage> passages,
                                        const std::set<std::string>& markup = {},
                                        std::span<const int32_t> controls = {}) const;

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
