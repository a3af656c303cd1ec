#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/text/chat_style.h"
#include "ops/base/status.h"

namespace moe::text {

struct ChatTemplate {
  std::string source;  // valid UTF-8, with lines that end in "\n"
  // Nothing where the checkpoint does not say; empty where it says that there is none.
  std::optional<std::string> bos, eos;
};

// Knows a template by what it does, since one format has many spellings and a single space makes
// another: a built-in style is chosen only if it writes a set of trial conversations byte for byte
// as the template does.
StatusOr<ChatStyle> RecogniseStyle(const ChatTemplate& chat_template);

}  // namespace moe::text
