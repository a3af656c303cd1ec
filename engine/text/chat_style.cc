#include "engine/text/chat_style.h"

#include <algorithm>
#include <utility>

#include "engine/text/unicode.h"
#include "engine/text/utf8.h"

namespace moe::text {
namespace {

std::string_view Trimmed(std::string_view text) { return TrimStart(TrimEnd(text)); }

constexpr std::string_view kReasoningEnd = "</think>";

bool EndsReasoning(std::string_view text) {
  return text.find(kReasoningEnd) != std::string_view::npos;
}

std::string_view WithoutReasoning(std::string_view reply, ChatStyle::Drop drop) {
  using Drop = ChatStyle::Drop;
  const size_t end =
      drop == Drop::kToFirstEnd ? reply.find(kReasoningEnd) : reply.rfind(kReasoningEnd);
  if (drop == Drop::kNothing || end == std::string_view::npos) return reply;
  reply.remove_prefix(end + kReasoningEnd.size());
  while (drop == Drop::kToLastEndAndLines && reply.starts_with('\n')) reply.remove_prefix(1);
  return reply;
}

std::string_view RoleOf(const ChatStyle& style, const Message& message) {
  if (style.has_developer && message.role == "developer") return "system";
  return message.role;
}

// How many messages at the start make up the system prompt.
size_t CountInstructions(const ChatStyle& style, std::span<const Message> messages) {
  size_t count = 0;
  while (count < messages.size() && RoleOf(style, messages[count]) == "system") ++count;
  return style.has_developer ? count : std::min<size_t>(count, 1);
}

class Writer {
 public:
  explicit Writer(const ChatStyle& style)
      : style_(style), trims_all_(style.trim == ChatStyle::Trim::kEverything) {}

  std::vector<Passage> Prompt(std::span<const Message> messages) && {
    Conversation(messages);
    Markup(style_.generation_prompt);
    return std::move(passages_);
  }

  std::vector<ChatStyle::Exchange> Dialogue(std::span<const Message> messages) && {
    in_exchanges_ = true;
    Conversation(messages);
    EndExchange(passages_.size());
    return std::move(exchanges_);
  }

 private:
  void Conversation(std::span<const Message> messages) {
    const auto instructions = messages.first(CountInstructions(style_, messages));
    messages = messages.subspan(instructions.size());
    const std::vector<Passage> system = SystemPrompt(instructions);
    const Message* host = nullptr;
    if (style_.system_place == ChatStyle::SystemPlace::kInFirstUserTurn) host = &messages.front();
    if (style_.system_place == ChatStyle::SystemPlace::kInLastUserTurn) {
      for (const Message& message : messages) host = message.role == "user" ? &message : host;
    }

    Markup(style_.start);
    Markup(style_.opening);
    if (!system.empty() && host == nullptr) SystemTurn(style_.system_preamble, system);
    for (const Message& message : messages) {
      if (message.role == "assistant") {
        Reply(message.content, &message == &messages.back() ? nullptr : &message + 1);
      } else if (RoleOf(style_, message) == "system") {
        SystemTurn("", {{message.content, Trust::kPlain}});
      } else if (!system.empty() && &message == host) {
        UserTurnWithSystem(message.content, system.front());
      } else {
        Turn(style_.user, {trims_all_ ? Trimmed(message.content) : message.content, Trust::kPlain});
      }
    }
  }

  std::vector<Passage> SystemPrompt(std::span<const Message> instructions) const {
    std::vector<Passage> parts;
    if (instructions.empty() && style_.default_system) {
      parts.push_back({*style_.default_system, Trust::kFull});
    }
    for (const Message& message : instructions) {
      if (style_.has_developer && message.content.empty()) continue;
      if (!parts.empty()) parts.push_back({"\n\n", Trust::kFull});
      parts.push_back({message.content, Trust::kPlain});
    }
    return parts;
  }

  void Markup(std::string_view text) { passages_.push_back({text, Trust::kFull}); }

  void Turn(const ChatStyle::Turn& turn, Passage content) {
    Markup(std::string_view(turn.before).substr(std::exchange(spoken_ahead_, 0)));
    passages_.push_back(content);
    Markup(turn.after);
  }

  void SystemTurn(std::string_view preamble, const std::vector<Passage>& parts) {
    Markup(style_.system.before);
    Markup(preamble);
    for (Passage part : parts) {
      if (trims_all_ && part.trust != Trust::kFull) part.text = Trimmed(part.text);
      passages_.push_back(part);
    }
    Markup(style_.system.after);
  }

  // `next` is null for the last message.
  void Reply(std::string_view text, const Message* next) {
    if (next != nullptr) text = WithoutReasoning(text, style_.drop);
    if (style_.trim != ChatStyle::Trim::kNothing) text = Trimmed(text);
    if (in_exchanges_) return SpokenReply(text, next);
    Markup(style_.assistant.before);
    MarkEmptyReasoning(text, next);
    passages_.push_back({text, Trust::kMarkup});
    Markup(style_.assistant.after);
  }

  void MarkEmptyReasoning(std::string_view text, const Message* next) {
    if (next == nullptr && EndsReasoning(text)) return;
    Markup(text.empty() ? TrimEnd(style_.empty_reasoning) : style_.empty_reasoning);
  }

  // What ends a reply in a dialogue.
  std::string_view After(const Message* next) {
    const std::string& after = style_.assistant.after;
    if (style_.last_closing.empty()) return after;
    if (next == nullptr) return style_.last_closing;
    if (!after.empty() || next->role != "user") return after;
    spoken_ahead_ = style_.last_closing.size();
    return style_.last_closing;
  }

  // The assistant speaks all that a generation prompt would not have written for it.
  void SpokenReply(std::string_view text, const Message* next) {
    const std::string_view before = style_.assistant.before;
    const std::string_view prompt = style_.generation_prompt;
    size_t spoken = 0;
    if (prompt.starts_with(before)) {
      // A prompt may begin the reasoning, or be done with it. It stands if the reply fits.
      const bool stands = next == nullptr && EndsReasoning(prompt) != EndsReasoning(text) &&
                          !TrimStart(text).starts_with("<think>");
      Markup(stands ? prompt : before);
      if (!stands) MarkEmptyReasoning(text, next);
      spoken = passages_.size();
    } else {
      const size_t begun = before.starts_with(prompt) ? prompt.size() : 0;
      Markup(before.substr(0, begun));
      spoken = passages_.size();
      Markup(before.substr(begun));
      MarkEmptyReasoning(text, next);
    }
    passages_.push_back({text, Trust::kMarkup});
    const std::string_view after = After(next);
    const std::string_view closing = TrimEnd(after);
    Markup(closing);
    EndExchange(spoken);
    Markup(after.substr(closing.size()));
  }

  void EndExchange(size_t spoken) { exchanges_.push_back({std::exchange(passages_, {}), spoken}); }

  // The two messages are trimmed as one text.
  void UserTurnWithSystem(std::string_view text, Passage system) {
    if (trims_all_) text = TrimEnd(text);
    Markup(style_.user.before);
    Turn(style_.system, system);
    if (trims_all_ && text.empty()) passages_.back().text = TrimEnd(passages_.back().text);
    passages_.push_back({text, Trust::kPlain});
    Markup(style_.user.after);
  }

  const ChatStyle& style_;
  bool trims_all_;
  bool in_exchanges_ = false;
  size_t spoken_ahead_ = 0;  // Bytes of the next turn's start that have closed a reply.
  std::vector<Passage> passages_;
  std::vector<ChatStyle::Exchange> exchanges_;
};

Status CheckMessage(const ChatStyle& style, const Message& message, std::string_view expected) {
  const std::string_view role = RoleOf(style, message);
  const std::string& content = message.content;
  MOE_REQUIRE(role == "system" || role == "user" || role == "assistant", "unknown role ",
              Quoted(role), "; expected 'system', 'user' or 'assistant'");
  MOE_RETURN_IF_ERROR(CheckUtf8(content));
  MOE_REQUIRE(style.takes_system || role != "system",
              "this model's chat template takes no system message");
  MOE_REQUIRE(style.takes_any_order || role == expected, "found the role '", role,
              "' where this model's chat template needs '", expected, "'");
  MOE_REQUIRE(style.takes_late_system || role != "system" || role == expected,
              "this model's chat template takes a system message only at the start");
  const bool takes_blank = role == "system" ? style.takes_blank_system : style.takes_blank_turns;
  MOE_REQUIRE(takes_blank || !Trimmed(content).empty(),
              "this model's chat template takes no blank ", role, " message");
  return OkStatus();
}

Status CheckMessages(const ChatStyle& style, std::span<const Message> messages) {
  const size_t first_user = CountInstructions(style, messages);
  for (size_t i = 0; i < messages.size(); ++i) {
    const std::string_view in_turn = (i + first_user) % 2 == 0 ? "user" : "assistant";
    const Status status = CheckMessage(style, messages[i], i < first_user ? "system" : in_turn);
    if (!status.ok()) return Within(Cat("message ", i), status);
  }
  return OkStatus();
}

}  // namespace

Status ChatStyle::CheckDialogue(std::span<const Message> messages) const {
  MOE_RETURN_IF_ERROR(CheckMessages(*this, messages));
  MOE_REQUIRE(std::ranges::count(messages, "assistant", &Message::role) > 0,
              "the conversation has no message from the assistant");
  return OkStatus();
}

Status ChatStyle::Check(std::span<const Message> messages) const {
  MOE_RETURN_IF_ERROR(CheckMessages(*this, messages));
  MOE_REQUIRE(!messages.empty() && messages.back().role == "user",
              "a conversation must end with a message from the user");
  return OkStatus();
}

std::vector<Passage> ChatStyle::Write(std::span<const Message> messages) const {
  return Writer(*this).Prompt(messages);
}

std::vector<ChatStyle::Exchange> ChatStyle::WriteDialogue(std::span<const Message> messages) const {
  return Writer(*this).Dialogue(messages);
}

}  // namespace moe::text
