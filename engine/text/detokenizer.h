#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "engine/text/tokenizer.h"

namespace moe {

// Turns one stream of ids into text. Every piece is valid UTF-8, and together they equal the
// `tokenizers` library's decode(ids, skip_special_tokens=True). It may outlive its tokenizer.
class Detokenizer {
 public:
  // With `continues_text`, the leading space that the decoder would strip is kept, as the
  // completion of a raw prompt needs.
  explicit Detokenizer(const Tokenizer& tokenizer, bool continues_text = false);

  // Returns the text that no later id can change. Special tokens give none, nor do ids that the
  // tokenizer lacks: models pad their vocabularies.
  std::string Push(int32_t id);

  // Returns what was held back, with U+FFFD for an unfinished character, and starts a new stream.
  std::string Finish();

 private:
  void Restart();
  std::string TakeHeld();
  std::string StripStart(std::string_view piece);

  std::shared_ptr<const text::Pipeline> pipeline_;
  bool continues_text_;
  bool at_start_ = true;
  int32_t to_strip_ = 0;
  std::string held_;  // bytes that are not yet text
};

}  // namespace moe
