#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/chat.h"
#include "engine/text/passage.h"
#include "ops/base/status.h"

namespace moe::text {

// How a conversation is written: a built-in format, with what was learnt from one template.
struct ChatStyle {
  // What stands around a message.
  struct Turn {
    std::string before, after;
  };
  enum class SystemPlace { kOwnTurn, kInFirstUserTurn, kInLastUserTurn };
  enum class Trim { kNothing, kReplies, kEverything };
  // What an earlier reply loses: all up to a </think>, and perhaps the line ends after it.
  enum class Drop { kNothing, kToLastEndAndLines, kToLastEnd, kToFirstEnd };

  // A stretch of a dialogue, whose passages from `spoken` on are the assistant's. Those end with
  // the token that closes its turn.
  struct Exchange {
    std::vector<Passage> passages;
    size_t spoken = 0;
  };

  // Refuses what this style cannot write as its template would.
  Status Check(std::span<const Message> messages) const;
  // Likewise, of a conversation that needs a reply somewhere but may end with any message.
  Status CheckDialogue(std::span<const Message> messages) const;

  // The conversation and the generation prompt, as views of `messages` and of this style.
  std::vector<Passage> Write(std::span<const Message> messages) const;
  // The conversation alone: an exchange for each reply, and one for what follows the last.
  std::vector<Exchange> WriteDialogue(std::span<const Message> messages) const;

  std::string_view name;
  // The family's usual tokens, until the checkpoint's own are known.
  std::string bos, eos;
  std::string start;
  Turn system, user, assistant;
  std::string generation_prompt;
  // Comes before a reply that has no reasoning, and without its last white space before a blank
  // one.
  std::string empty_reasoning;
  // Closes a dialogue's last reply in place of `assistant.after`. Where that is empty, this is the
  // start of a user's turn, and the assistant speaks it after each reply.
  std::string last_closing;
  bool has_channels = false;
  // "developer" is another name for "system". All such messages at the start share one turn, which
  // is left out if they are empty.
  bool has_developer = false;
  SystemPlace system_place = SystemPlace::kOwnTurn;
  std::vector<std::string> stop_tokens;  // besides `eos`
  std::set<std::string> markup;          // stays text in all but the assistant's messages

  // These may hold dates, in strftime's notation with jinja::kDateMark for '%'.
  std::string opening;          // comes after `start` in every conversation
  std::string system_preamble;  // comes before the first system message
  std::optional<std::string> default_system;
  std::map<std::string, std::string> opening_by_effort;  // empty if the effort cannot be set

  Trim trim = Trim::kNothing;
  Drop drop = Drop::kNothing;

  // Every style takes a user and an assistant who speak in turn. Beyond that:
  bool takes_system = true;
  bool takes_any_order = true;
  bool takes_late_system = true;
  bool takes_blank_system = true;
  bool takes_blank_turns = true;
};

// The built-in formats. Their text has "{bos}" and "{eos}" for those tokens.
std::vector<ChatStyle> BuiltInStyles();

}  // namespace moe::text
