#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "ops/base/status.h"

namespace moe::text::jinja {

// A stretch of plain text, a {{ print }} or a {% statement %}.
struct Tag {
  std::string_view keyword;  // "text", "print" or the statement's first word
  std::string_view body;
  size_t next = 0;  // of a tag that opens a block: the index of the tag that ends it
};

inline constexpr int kMaxNesting = 32;

// Cuts up a template whose lines end in "\n", with Jinja's trim_blocks and lstrip_blocks on.
StatusOr<std::vector<Tag>> SplitTags(std::string_view source);

}  // namespace moe::text::jinja
