#pragma once

#include <cstddef>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/text/fields.h"
#include "engine/text/pattern.h"
#include "engine/text/replacement.h"
#include "ops/base/status.h"

namespace moe::text {

// Cuts normalized text into words, which no token spans.
class PreTokenizer {
 public:
  using WordSink = absl::FunctionRef<void(std::string_view word)>;

  static StatusOr<PreTokenizer> FromJson(const Json& stage);

  // Whether the vocabulary is spelt in the byte alphabet. Words are given as plain text either way.
  bool byte_level() const { return byte_level_; }

  // `at_start`: nothing, not even an added token, comes before `text`.
  Status ForEachWord(std::string_view text, bool at_start, Pattern::Scratch& scratch,
                     WordSink sink) const {
    return Run(0, text, at_start, scratch, sink);
  }

 private:
  // What becomes of a match.
  enum class Behavior { kIsolated, kRemoved, kMergedWithPrevious, kMergedWithNext, kContiguous };

  struct Split {
    Pattern pattern;
    Behavior behavior;
    bool invert = false;
  };
  // Replaces spaces, and makes sure that a piece starts with the mark.
  struct Mark {
    Replacement spaces;
    Metaspace::Prepend prepend;
  };

  Status AddByteLevel(const Json& fields);
  Status AddDigits(const Json& fields);
  Status AddMetaspace(const Json& fields);
  Status AddSplit(const Json& fields);
  Status Add(StatusOr<Pattern> pattern, Behavior behavior, bool invert = false);

  // Each piece goes through all later steps before the next is found, so no list of them is kept.
  Status Run(size_t step, std::string_view text, bool at_start, Pattern::Scratch& scratch,
             WordSink sink) const;
  static Status Cut(const Split& split, std::string_view text, Pattern::Scratch& scratch,
                    absl::FunctionRef<Status(size_t begin, size_t end)> visit);

  std::vector<std::variant<Split, Mark>> steps_;
  bool byte_level_ = false;
};

}  // namespace moe::text
