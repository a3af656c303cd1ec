#include "cli/data/records.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <utility>

#include "cli/console.h"
#include "cli/data/source.h"
#include "cli/json_limits.h"

namespace moe::cli {
namespace {

using Record = nlohmann::json;
using Spelling = std::pair<const char*, const char*>;

constexpr std::array kPairSpellings = {
    Spelling{"prompt", "completion"},  Spelling{"prompt", "response"},
    Spelling{"instruction", "output"}, Spelling{"instruction", "response"},
    Spelling{"question", "answer"},    Spelling{"input", "output"}};
constexpr std::array kRoleSpellings = {Spelling{"human", "user"}, Spelling{"gpt", "assistant"},
                                       Spelling{"model", "assistant"}, Spelling{"bot", "assistant"},
                                       Spelling{"developer", "system"}};

// The first of these fields that is there. Tables that are saved as JSON write null for none.
const Record* FieldOf(const Record& object, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const auto found = object.find(name);
    if (found != object.end() && !found->is_null()) return &*found;
  }
  return nullptr;
}

const std::string& StringOf(const Record& value, std::string_view name) {
  if (value.is_string()) return value.get_ref<const std::string&>();
  throw Failure("`", name, "` is of type ", value.type_name(), ", expected a string");
}

// A string, or a list of parts that each have a `text`.
std::string ContentOf(const Record& message) {
  const Record* calls = FieldOf(message, {"tool_calls", "function_call"});
  if (calls != nullptr && !calls->empty()) throw Failure("tool calls are not supported");
  const Record* content = FieldOf(message, {"content", "value", "text"});
  if (content == nullptr) throw Failure("it has no `content` or `value`");
  if (!content->is_array()) return StringOf(*content, "content");
  std::string text;
  for (const Record& part : *content) {
    const Record* piece = FieldOf(part, {"text"});
    if (piece == nullptr) throw Failure("a part of its `content` has no `text`");
    text += StringOf(*piece, "text");
  }
  return text;
}

std::string RoleOf(const Record& message) {
  const Record* field = FieldOf(message, {"role", "from"});
  if (field == nullptr) throw Failure("it has no `role` or `from`");
  std::string role = StringOf(*field, "role");
  for (char& c : role) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  for (const auto& [spelling, meaning] : kRoleSpellings) {
    if (role == spelling) return meaning;
  }
  if (role.find('\0') != std::string::npos) throw Failure("its role holds a NUL");
  return role;
}

// The start of a conversation: the record's `system`, if it has one.
std::vector<Message> OpeningOf(const Record& record) {
  const Record* system = FieldOf(record, {"system"});
  if (system == nullptr || StringOf(*system, "system").empty()) return {};
  return {{"system", StringOf(*system, "system")}};
}

std::vector<int64_t> WholeNumbersOf(const Record& list, std::string_view name, size_t count) {
  if (!list.is_array())
    throw Failure("`", name, "` is of type ", list.type_name(), ", expected an array");
  if (list.size() != count)
    throw Failure("`", name, "` has ", list.size(), " entries, but `input_ids` has ", count);
  std::vector<int64_t> numbers;
  numbers.reserve(count);
  for (const Record& entry : list) {
    if (!entry.is_number_integer() || (entry.is_number_unsigned() && entry.get<int64_t>() < 0)) {
      throw Failure("entry ", numbers.size(), " of `", name, "` is not a whole number of 64 bits");
    }
    numbers.push_back(entry.get<int64_t>());
  }
  return numbers;
}

// Python writes numbers for which JSON has no word, such as a table's empty cells.
std::string WithNullForNonFinite(std::string_view line) {
  std::string text;
  for (bool in_string = false; !line.empty();) {
    size_t taken = in_string && line.front() == '\\' ? 2 : 1;
    std::string_view put = line.substr(0, taken);
    if (line.front() == '"') in_string = !in_string;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (in_string || !line.starts_with(word)) continue;
      taken = word.size();
      put = "null";
    }
    text += put;
    line.remove_prefix(std::min(taken, line.size()));
  }
  return text;
}

Record ParseRecord(std::string_view line) {
  if (NestsTooDeeply(line))
    throw Failure("the JSON nests deeper than the limit of ", kMaxJsonDepth);
  try {
    return Record::parse(line);
  } catch (const Record::parse_error& error) {
    Record lenient = Record::parse(WithNullForNonFinite(line), nullptr, /*allow_exceptions=*/false);
    if (!lenient.is_discarded()) return lenient;
    const bool short_line = error.byte > line.size();
    throw Failure("not valid JSON",
                  short_line ? ": the line ends too soon" : Cat(" at byte ", error.byte),
                  "; expected a whole object on each line, in UTF-8");
  } catch (const Record::out_of_range&) {
    throw Failure("a number is too large");
  }
}

std::string FieldNamesOf(const Record& record) {
  constexpr size_t kEnough = 80;
  std::string names;
  for (const auto& field : record.items()) {
    if (names.size() > kEnough) return names + ", ...";
    names += Cat(names.empty() ? "`" : ", `", field.key().substr(0, kEnough), "`");
  }
  return names.empty() ? "no field" : names;
}

bool HasWeight(const Record& message) {
  const Record* weight = FieldOf(message, {"weight"});
  if (weight == nullptr) return true;
  return weight->is_boolean() ? weight->get<bool>() : *weight != 0 && *weight != "0";
}

}  // namespace

RecordReader::RecordReader(const Checkpoint& checkpoint)
    : tokenizer_(Tokenizer::Create(checkpoint)), info_(checkpoint.info()) {}

const Tokenizer& RecordReader::tokenizer() const {
  RequireTokenizer(tokenizer_, info_.vocabulary);
  return *tokenizer_;
}

Document RecordReader::Read(std::string_view line) const {
  const Record record = ParseRecord(line);
  if (!record.is_object())
    throw Failure("found a JSON ", record.type_name(), ", expected an object");
  if (FieldOf(record, {"input_ids"}) != nullptr) return FromIds(record);
  Document document = [&] {
    if (const Record* list = FieldOf(record, {"messages", "conversations", "conversation"})) {
      return FromMessages(record, {list});
    }
    for (const auto& [asked, answered] : kPairSpellings) {
      const Record* prompt = FieldOf(record, {asked});
      const Record* reply = FieldOf(record, {answered});
      if (prompt == nullptr || reply == nullptr) continue;
      if (prompt->is_array()) return FromMessages(record, {prompt, reply});
      std::string text = StringOf(*prompt, asked);
      const Record* input = FieldOf(record, {"input", "context"});
      if (input != nullptr && input != prompt && input->is_string() &&
          !StringOf(*input, "input").empty()) {
        text += "\n\n" + StringOf(*input, "input");
      }
      return FromPair(record, text, StringOf(*reply, answered));
    }
    if (record.contains("text")) return FromText(StringOf(record["text"], "text"));
    throw Failure("expected `text`, `messages`, `prompt` with `completion`, or `input_ids`; found ",
                  FieldNamesOf(record));
  }();
  for (const int32_t id : document.ids) CheckedId(id, info_.vocabulary, /*label=*/false);
  return document;
}

Document RecordReader::FromIds(const Record& record) const {
  const size_t count = record["input_ids"].size();
  const auto column = [&](const char* name, const std::vector<int64_t>& absent) {
    const Record* list = FieldOf(record, {name});
    return list != nullptr ? WholeNumbersOf(*list, name, count) : absent;
  };
  const std::vector<int64_t> ids = column("input_ids", {});
  return DocumentOfIds(ids, column("labels", ids), column("attention_mask", {}), info_.vocabulary);
}

Document RecordReader::FromText(const std::string& text) const {
  if (text.empty()) return {};
  Tokens ids = tokenizer().Encode(text, {.add_special = true}).value();
  AddEnd(ids);
  return {ids, ids};
}

Document RecordReader::FromPair(const Record& record, const std::string& prompt,
                                const std::string& reply) const {
  const Result<Tokens> chat = tokenizer().ChatStopTokens();
  if (chat || chat.error().code() != MOE_NOT_FOUND) {
    std::vector<Message> messages = OpeningOf(record);
    messages.push_back({"user", prompt});
    messages.push_back({"assistant", reply});
    return FromDialogue(messages, {true});
  }
  // A model without a chat format learns to continue the prompt.
  Document document = FromText(prompt + reply);
  const Tokens given = tokenizer().Encode(prompt, {.add_special = true}).value();
  std::fill(document.labels.begin(), std::ranges::mismatch(document.labels, given).in1, kIgnore);
  document.whole = true;
  return document;
}

// Only the replies of the last list are learnt.
Document RecordReader::FromMessages(const Record& record,
                                    const std::vector<const Record*>& lists) const {
  std::vector<Message> messages;
  std::vector<bool> learnt;
  for (const Record* list : lists) {
    if (!list->is_array())
      throw Failure("the messages are of type ", list->type_name(), ", expected an array");
    for (const Record& message : *list) {
      try {
        messages.push_back({RoleOf(message), ContentOf(message)});
      } catch (const Failure& failure) {
        throw Failure("message ", messages.size(), ": ", failure.what());
      }
      if (messages.back().role != "assistant") continue;
      learnt.push_back(list == lists.back() && HasWeight(message));
    }
  }
  if (!messages.empty() && messages.front().role != "system") {
    const std::vector<Message> opening = OpeningOf(record);
    messages.insert(messages.begin(), opening.begin(), opening.end());
  }
  return FromDialogue(messages, learnt);
}

// `learnt` has an entry for each reply.
Document RecordReader::FromDialogue(const std::vector<Message>& messages,
                                    const std::vector<bool>& learnt) const {
  const auto [ids, spoken] = tokenizer().EncodeDialogue(messages).value();
  Document document = {ids, ids, /*whole=*/true};
  for (size_t i = 0, replies = 0; i < ids.size(); ++i) {
    if (spoken[i] != 0 && (i == 0 || spoken[i - 1] == 0)) ++replies;
    if (spoken[i] == 0 || !learnt.at(replies - 1)) document.labels[i] = kIgnore;
  }
  return document;
}

void RecordReader::AddEnd(Tokens& ids) const {
  if (info_.stop_tokens.empty() || info_.stop_tokens.front() >= info_.vocabulary) return;
  if (ids.empty() || ids.back() != info_.stop_tokens.front())
    ids.push_back(info_.stop_tokens.front());
}

}  // namespace moe::cli
