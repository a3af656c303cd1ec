#include "engine/text/chat.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <new>
#include <optional>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "engine/text/bounds.h"
#include "engine/text/chat_recognition.h"
#include "engine/text/chat_style.h"
#include "engine/text/jinja/template.h"
#include "engine/text/pipeline.h"
#include "engine/text/unicode.h"
#include "engine/text/utf8.h"
#include "serialization/json.h"

namespace moe {
namespace {

using text::Field;
using text::Json;
using text::TextField;
using Date = std::chrono::year_month_day;

// A string, or a list of named templates. Empty where there is none.
StatusOr<std::string_view> TemplateIn(const Json& config) {
  const Json& list = Field(config, "chat_template");
  if (!list.is_array()) return TextField(config, "chat_template", "");
  if (list.empty()) return std::string_view();
  for (const Json& entry : list) {
    if (Field(entry, "name") == "default") return TextField(entry, "template");
  }
  return Unsupported("none of the chat templates is named 'default'");
}

// A string, an added token's fields, or null.
StatusOr<std::optional<std::string>> TokenIn(const Json& config, std::string_view key) {
  if (!config.contains(key)) return std::nullopt;
  const Json& token = Field(config, key);
  MOE_ASSIGN_OR_RETURN(const std::string_view content, token.is_object()
                                                           ? TextField(token, "content")
                                                           : TextField(config, key, ""));
  MOE_REQUIRE(content.size() <= text::kMaxAddedTokenBytes, "'", key, "' is longer than ",
              text::kMaxAddedTokenBytes, " bytes");
  return std::string(content);
}

// Empty where the file holds only white space.
StatusOr<std::string> CleanTemplate(std::string_view source) {
  MOE_REQUIRE(source.size() <= text::kMaxTemplateBytes, "the chat template is larger than ",
              ByteCount(text::kMaxTemplateBytes));
  MOE_RETURN_IF_ERROR(Within("the chat template", text::CheckUtf8(source)));
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  if (text::TrimStart(source).empty()) return "";
  return absl::StrReplaceAll({source.data(), source.size()}, {{"\r\n", "\n"}, {"\r", "\n"}});
}

// `source` is the template of chat_template.jinja, which wins unless it is empty.
StatusOr<text::ChatTemplate> ReadConfig(std::string_view config_json, std::string source) {
  MOE_ASSIGN_OR_RETURN(const Json config,
                       ParsePythonJson(config_json.empty() ? "{}" : config_json));
  MOE_REQUIRE(config.is_object(), "must hold an object");

  text::ChatTemplate result;
  result.source = std::move(source);
  if (result.source.empty()) {
    MOE_ASSIGN_OR_RETURN(const std::string_view inner, TemplateIn(config));
    MOE_ASSIGN_OR_RETURN(result.source, CleanTemplate(inner));
  }
  if (result.source.empty()) return result;
  MOE_ASSIGN_OR_RETURN(result.bos, TokenIn(config, "bos_token"));
  MOE_ASSIGN_OR_RETURN(result.eos, TokenIn(config, "eos_token"));
  return result;
}

// Not strftime, whose month names would follow the host program's locale.
Status FillInDate(Date date, std::string& text) {
  constexpr std::array kMonths = {"January",   "February", "March",    "April",
                                  "May",       "June",     "July",     "August",
                                  "September", "October",  "November", "December"};
  const auto month = static_cast<unsigned>(date.month());
  const std::string month_name = kMonths[month - 1];
  const auto field = [](char letter) { return std::string{text::jinja::kDateMark, letter}; };
  absl::StrReplaceAll({{field('Y'), Cat(static_cast<int>(date.year()))},
                       {field('m'), absl::StrFormat("%02d", month)},
                       {field('B'), month_name},
                       {field('b'), month_name.substr(0, 3)},
                       {field('d'), absl::StrFormat("%02d", static_cast<unsigned>(date.day()))}},
                      &text);
  if (text.find(text::jinja::kDateMark) == std::string::npos) return OkStatus();
  return Unsupported("the chat template's date has a field other than %Y, %m, %B, %b and %d");
}

StatusOr<text::ChatStyle> WithDate(text::ChatStyle style, Date date) {
  MOE_REQUIRE(date.ok(), "the date is not in the calendar");
  MOE_RETURN_IF_ERROR(FillInDate(date, style.opening));
  MOE_RETURN_IF_ERROR(FillInDate(date, style.system_preamble));
  if (style.default_system) MOE_RETURN_IF_ERROR(FillInDate(date, *style.default_system));
  return style;
}

Date LocalDate() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return std::chrono::year(local.tm_year + 1900) / (local.tm_mon + 1) / local.tm_mday;
}

// The tokens that no message may spell, even if they are not marked special: those that end a
// reply, and those that open a turn, as DeepSeek's do.
std::vector<int32_t> Controls(const text::ChatStyle& style, const Tokenizer& tokenizer,
                              std::vector<int32_t> ids, std::span<const int32_t> more) {
  ids.insert(ids.end(), more.begin(), more.end());
  for (const auto* turn : {&style.system, &style.user, &style.assistant}) {
    if (const auto id = tokenizer.Find(text::TrimEnd(turn->before))) ids.push_back(*id);
  }
  return ids;
}

}  // namespace

StatusOr<ChatFormat> ChatFormat::Recognise(std::string_view tokenizer_config_json,
                                           std::string_view chat_template_jinja) try {
  constexpr std::string_view kConfigFile = "tokenizer_config.json";
  constexpr std::string_view kTemplateFile = "chat_template.jinja";
  const StatusOr<std::string> separate = CleanTemplate(chat_template_jinja);
  if (!separate.ok()) return Within(kTemplateFile, separate.status());
  const StatusOr<text::ChatTemplate> chat_template = ReadConfig(tokenizer_config_json, *separate);
  if (!chat_template.ok()) return Within(kConfigFile, chat_template.status());
  if (chat_template->source.empty()) {
    return NotFound("the model has no chat template, in ", kTemplateFile, " or in ", kConfigFile);
  }

  StatusOr<text::ChatStyle> style = text::RecogniseStyle(*chat_template);
  const Status usable = style.ok() ? WithDate(*style, LocalDate()).status() : style.status();
  if (!usable.ok()) return Within(separate->empty() ? kConfigFile : kTemplateFile, usable);
  return ChatFormat(std::make_shared<const text::ChatStyle>(*std::move(style)));
} catch (const std::bad_alloc&) {
  return OutOfMemory("not enough memory to read the chat template");
}

std::string_view ChatFormat::name() const { return style_->name; }

bool ChatFormat::has_channels() const { return style_->has_channels; }

StatusOr<ChatFormat> ChatFormat::WithEffort(std::string_view effort) const {
  const auto& openings = style_->opening_by_effort;
  if (openings.empty()) return Unsupported("this model's chat format has no reasoning effort");
  const auto found = openings.find(std::string(effort));
  MOE_REQUIRE(found != openings.end(), "unknown reasoning effort ", Quoted(effort),
              "; expected 'low', 'medium' or 'high'");
  auto style = std::make_shared<text::ChatStyle>(*style_);
  style->opening = found->second;
  return ChatFormat(std::move(style));
}

StatusOr<std::vector<int32_t>> ChatFormat::Encode(const Tokenizer& tokenizer,
                                                  std::span<const Message> messages,
                                                  std::span<const int32_t> stop_tokens) const {
  return Encode(tokenizer, messages, LocalDate(), stop_tokens);
}

StatusOr<std::vector<int32_t>> ChatFormat::Encode(const Tokenizer& tokenizer,
                                                  std::span<const Message> messages, Date today,
                                                  std::span<const int32_t> stop_tokens) const {
  MOE_RETURN_IF_ERROR(style_->Check(messages));
  MOE_ASSIGN_OR_RETURN(const text::ChatStyle style, WithDate(*style_, today));
  const auto controls = Controls(style, tokenizer, StopTokens(tokenizer), stop_tokens);
  return tokenizer.pipeline_->Encode(style.Write(messages), style.markup, controls);
}

// No token spans the one that closes a reply, so the exchanges are encoded apart, in linear time.
// Each is put behind that token, since a tokenizer may treat the start of a text otherwise.
StatusOr<Dialogue> ChatFormat::EncodeDialogue(const Tokenizer& tokenizer,
                                              std::span<const Message> messages,
                                              std::span<const int32_t> stop_tokens) const {
  MOE_RETURN_IF_ERROR(style_->CheckDialogue(messages));
  MOE_ASSIGN_OR_RETURN(const text::ChatStyle style, WithDate(*style_, LocalDate()));
  const auto controls = Controls(style, tokenizer, StopTokens(tokenizer), stop_tokens);
  const auto encode = [&](std::span<const text::Passage> passages) {
    return tokenizer.pipeline_->Encode(passages, style.markup, controls);
  };

  Dialogue dialogue;
  text::Passage lead = {"", text::Trust::kFull};
  for (auto& [passages, spoken] : style.WriteDialogue(messages)) {
    passages.insert(passages.begin(), lead);
    MOE_ASSIGN_OR_RETURN(const auto known, encode({&lead, 1}));
    MOE_ASSIGN_OR_RETURN(const auto prompt, encode(std::span(passages).first(spoken + 1)));
    MOE_ASSIGN_OR_RETURN(const auto ids, encode(passages));
    const auto fresh = std::ranges::mismatch(ids, known).in1;
    const auto reply = std::max(fresh, std::ranges::mismatch(ids, prompt).in1);
    dialogue.ids.insert(dialogue.ids.end(), fresh, ids.end());
    dialogue.spoken.insert(dialogue.spoken.end(), reply - fresh, 0);
    dialogue.spoken.resize(dialogue.ids.size(), 1);
    lead.text = text::TrimStart(passages.back().text);
  }
  return dialogue;
}

std::vector<int32_t> ChatFormat::StopTokens(const Tokenizer& tokenizer) const {
  std::vector<int32_t> ids;
  const auto add = [&](std::string_view token) {
    const std::optional<int32_t> id = tokenizer.Find(token);
    if (id && std::ranges::count(ids, *id) == 0) ids.push_back(*id);
  };
  std::ranges::for_each(style_->stop_tokens, add);
  add(style_->eos);
  return ids;
}

}  // namespace moe
