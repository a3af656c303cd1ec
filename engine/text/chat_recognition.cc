#include "engine/text/chat_recognition.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "engine/text/bounds.h"
#include "engine/text/jinja/template.h"
#include "engine/text/utf8.h"

namespace moe::text {
namespace {

using Conversation = std::vector<Message>;

constexpr size_t kMaxSought = 32;
constexpr std::string_view kBareSystem = "Trial 0.";

// `roles` has a letter for each message, whose text is its number between `before` and `after`.
Conversation Trial(std::string_view roles, std::string_view before, std::string_view after) {
  Conversation messages;
  for (const char role : roles) {
    const char* name = role == 's' ? "system" : (role == 'u' ? "user" : "assistant");
    const size_t number = roles.size() - messages.size();
    messages.push_back({name, Cat(before, "Trial ", number, ".", after)});
  }
  return messages;
}

Conversation Padded(std::string_view roles) { return Trial(roles, "\n \t", " \n"); }

// Where a template first leaves the style that it follows furthest.
class NearestMiss {
 public:
  // `theirs` is empty where the template refuses.
  void Note(const ChatStyle& style, std::string_view ours, std::string_view theirs) {
    const size_t same = ValidPrefix({ours.begin(), std::ranges::mismatch(ours, theirs).in1});
    // An opening may have been copied from the template, and so proves nothing.
    agreed_ += same - std::min(same, style.opening.size());
    if (ours == theirs) return;
    if (text_.empty() && !theirs.empty()) text_ = Cat("; its prompts begin with ", Start(theirs));
    const size_t agreed = std::exchange(agreed_, 0);
    if (agreed <= furthest_) return;
    furthest_ = agreed;
    text_ = Cat("; it is nearest to ", style.name, ", but ");
    text_ += theirs.empty()
                 ? "it refuses a conversation that this format takes"
                 : Cat("after ", End(ours.substr(0, same)), " it writes ",
                       Start(theirs.substr(same)), " in place of ", Start(ours.substr(same)));
  }

  // The end of an error.
  const std::string& text() const { return text_; }

 private:
  static constexpr size_t kShownBytes = 32;

  static std::string Start(std::string_view text) {
    if (text.empty()) return "nothing";
    return Quoted(text.substr(0, ValidPrefix(text.substr(0, kShownBytes))));
  }
  static std::string End(std::string_view text) {
    while (text.size() > kShownBytes) text.remove_prefix(FirstCharacter(text).size);
    return Quoted(text);
  }

  size_t agreed_ = 0;    // Bytes, since the last miss.
  size_t furthest_ = 8;  // So few may agree by chance.
  std::string text_;
};

// What the template writes for a conversation, or nothing where it refuses one.
class Witness {
 public:
  explicit Witness(std::span<const jinja::Tag> tags) : tags_(tags) {}

  const std::optional<std::string>& Write(const ChatStyle& style, const Conversation& messages,
                                          std::string_view effort = "") {
    // As object_t, since a Value that is made from a list of pairs leaks if memory runs out.
    jinja::Value variables = jinja::Value::object_t{{"messages", jinja::Value::array()},
                                                    {"add_generation_prompt", true},
                                                    {"tools", nullptr},
                                                    {"documents", nullptr},
                                                    {"bos_token", style.bos},
                                                    {"eos_token", style.eos}};
    if (!effort.empty()) variables["reasoning_effort"] = std::string(effort);
    for (const auto& [role, content] : messages) {
      variables["messages"].push_back(jinja::Value::object_t{{"role", role}, {"content", content}});
    }
    const auto [entry, is_new] = written_.try_emplace(variables.dump());
    if (!is_new) return entry->second;
    StatusOr<std::string> text = jinja::Render(tags_, std::move(variables), sought_);
    if (absl::IsUnimplemented(text.status())) obstacle_.Update(text.status());
    if (text.ok()) entry->second = *std::move(text);
    return entry->second;
  }

  bool Agrees(const ChatStyle& style, const Conversation& messages, std::string_view effort = "") {
    std::string ours;
    for (const Passage& passage : style.Write(messages)) ours += passage.text;
    const std::optional<std::string>& theirs = Write(style, messages, effort);
    nearest_miss_.Note(style, ours, theirs.value_or(""));
    return theirs == ours;
  }

  const std::set<std::string>& sought() const { return sought_; }
  // The first thing that kept us from running the template.
  const Status& obstacle() const { return obstacle_; }
  const NearestMiss& nearest_miss() const { return nearest_miss_; }

 private:
  std::span<const jinja::Tag> tags_;
  std::map<std::string, std::optional<std::string>> written_;
  std::set<std::string> sought_;
  Status obstacle_;
  NearestMiss nearest_miss_;
};

void UseTokens(const ChatTemplate& chat_template, ChatStyle& style) {
  style.bos = chat_template.bos.value_or(style.bos);
  style.eos = chat_template.eos.value_or(style.eos);
  for (ChatStyle::Turn* turn : {&style.system, &style.user, &style.assistant}) {
    for (std::string* text : {&turn->before, &turn->after}) {
      absl::StrReplaceAll({{"{bos}", style.bos}, {"{eos}", style.eos}}, text);
    }
  }
}

// Without a system message, the default one stands where that would have.
void LearnSystem(Witness& witness, ChatStyle& style) {
  const Message user = Padded("u").front();
  const auto& with = witness.Write(style, {{"system", std::string(kBareSystem)}, user});
  const auto& without = witness.Write(style, {user});
  style.takes_system = with.has_value();
  if (style.has_channels && without)
    style.opening = without->substr(0, without->find(style.user.before));
  const size_t place = with ? with->find(kBareSystem) : std::string::npos;
  if (!without || place == std::string::npos) return;

  const std::string head = with->substr(0, place);
  const std::string tail = with->substr(place + kBareSystem.size());
  const size_t frame = head.size() + tail.size();
  if (without->size() >= frame && without->starts_with(head) && without->ends_with(tail)) {
    style.default_system = without->substr(head.size(), without->size() - frame);
  }
  // Llama 3.1 and later state two dates before any system message.
  if (const size_t turn = head.find(style.system.before);
      style.name == "llama3" && turn != std::string::npos) {
    style.system_preamble = head.substr(turn + style.system.before.size());
  }
}

bool AgreesInTurns(Witness& witness, const ChatStyle& style) {
  const auto agrees = [&](std::string_view before, std::string_view after) {
    return std::ranges::all_of(std::array{"u", "uau", "uauau", "su", "suau"}, [&](auto roles) {
      if (roles[0] == 's' && !style.takes_system) return true;
      return witness.Agrees(style, Trial(roles, before, after));
    });
  };
  if (!agrees("\n \t", " \n") || !agrees("<think>\nHm.\n</think>\n\n", "")) return false;
  // A template that searches the messages may change course on what it finds.
  const std::set<std::string> sought = witness.sought();
  return sought.size() <= kMaxSought && std::ranges::all_of(sought, [&](const std::string& text) {
           // It refuses a reply that spells a channel, lest that become one. Here it stays text.
           return (style.has_channels && text.starts_with("<|channel|>")) || agrees(text, text);
         });
}

// Tries the ways in which templates of one format differ, and keeps the one that fits.
bool Fit(Witness& witness, ChatStyle& style) {
  using Drop = ChatStyle::Drop;
  using Trim = ChatStyle::Trim;
  for (const std::string& start : {std::string(), style.bos}) {
    for (const Trim trim : {Trim::kNothing, Trim::kReplies, Trim::kEverything}) {
      for (const Drop drop :
           {Drop::kNothing, Drop::kToLastEndAndLines, Drop::kToLastEnd, Drop::kToFirstEnd}) {
        style.start = start;
        style.trim = trim;
        style.drop = drop;
        if (AgreesInTurns(witness, style)) return true;
      }
    }
  }
  return false;
}

// Odd conversations, where the template refuses them or goes its own way, are refused later.
void LearnLimits(Witness& witness, ChatStyle& style) {
  const auto agrees = [&](std::string_view roles) {
    if (roles.find('s') != std::string_view::npos && !style.takes_system) return true;
    return witness.Agrees(style, Padded(roles));
  };
  style.takes_any_order = style.system_place == ChatStyle::SystemPlace::kOwnTurn &&
                          std::ranges::all_of(std::array{"uu", "au", "uaau", "sau", "suu"}, agrees);
  style.takes_late_system =
      style.takes_any_order && std::ranges::all_of(std::array{"ssu", "uasu", "susu"}, agrees);
  for (const std::string blank : {"", " "}) {
    const Message user = {"user", blank};
    style.takes_blank_turns &= witness.Agrees(style, {user, {"assistant", blank}, user});
    style.takes_blank_system &= witness.Agrees(style, {{"system", blank}, Padded("u").front()});
  }
}

// The reasoning effort can be set if each one changes the opening, and nothing else.
void LearnEfforts(Witness& witness, ChatStyle& style) {
  std::map<std::string, std::string> openings;
  std::set<std::string> distinct;
  ChatStyle trial = style;
  for (const char* effort : {"low", "medium", "high"}) {
    const auto& text = witness.Write(style, Padded("u"), effort);
    if (!text) return;
    trial.opening = text->substr(0, text->find(style.user.before));
    if (!witness.Agrees(trial, Padded("suau"), effort)) return;
    if (!distinct.insert(trial.opening).second) return;
    openings[effort] = trial.opening;
  }
  style.opening_by_effort = std::move(openings);
}

// Whatever the template spells as <tag> or [TAG] is markup, if the tokenizer has it as a token.
void LearnMarkup(std::string_view source, ChatStyle& style) {
  for (size_t at = 0; (at = source.find_first_of("<[", at)) != std::string_view::npos; ++at) {
    const std::string_view rest = source.substr(at, kMaxAddedTokenBytes);
    const size_t end = rest.find(rest[0] == '<' ? '>' : ']');
    if (end != std::string_view::npos) style.markup.emplace(rest.data(), end + 1);
  }
}

}  // namespace

StatusOr<ChatStyle> RecogniseStyle(const ChatTemplate& chat_template) {
  constexpr std::string_view kUnknown =
      "the chat template is none of the known formats (granite, chatml, deepseek, glm, harmony, "
      "llama2, llama3, mistral, tulu, zephyr)";
  const auto tags = jinja::SplitTags(chat_template.source);
  MOE_RETURN_IF_ERROR(Within(kUnknown, tags.status()));
  Witness witness(*tags);
  for (ChatStyle& style : BuiltInStyles()) {
    UseTokens(chat_template, style);
    LearnSystem(witness, style);
    const bool fits = Fit(witness, style);
    MOE_RETURN_IF_ERROR(Within(kUnknown, witness.obstacle()));
    if (!fits) continue;
    LearnLimits(witness, style);
    if (style.has_channels) LearnEfforts(witness, style);
    LearnMarkup(chat_template.source, style);
    return std::move(style);
  }
  return Unsupported(kUnknown, witness.nearest_miss().text());
}

}  // namespace moe::text
