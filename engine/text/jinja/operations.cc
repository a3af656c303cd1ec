#include "engine/text/jinja/operations.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/text/unicode.h"

namespace moe::text::jinja {
namespace {

using Operands = std::span<const Value>;
using Result = std::optional<Value>;

constexpr int64_t kMaxRange = 1000;
constexpr size_t kMaxReplacementBytes = 64;

const std::string& Text(const Value& value) { return value.get_ref<const std::string&>(); }

// Only then do Python's characters and our bytes count alike.
bool IsAscii(std::string_view text) { return std::ranges::all_of(text, absl::ascii_isascii); }

Result Test(std::string_view name, const Value& value) {
  if (name == "defined") return !value.is_discarded();
  if (name == "undefined") return value.is_discarded();
  if (name == "none") return value.is_null();
  if (name == "string") return value.is_string();
  if (name == "mapping") return value.is_object();
  if (name == "true" || name == "false") return value == Value(name == "true");
  if (name == "iterable" || name == "sequence") {
    return value.is_structured() || value.is_string() || value.is_discarded();
  }
  return std::nullopt;
}

Result OnIntegers(std::string_view operation, int64_t a, int64_t b) {
  if (operation == "+") return a + b;
  if (operation == "-") return a - b;
  if (operation == "*") return a * b;
  if (operation == "%" && b != 0) return (a % b + b) % b;
  if (operation == "<") return a < b;
  if (operation == ">") return a > b;
  if (operation == "<=") return a <= b;
  if (operation == ">=") return a >= b;
  return std::nullopt;
}

// `characters` is null for white space.
Result Strip(std::string_view operation, std::string_view text, const std::string* characters) {
  if (characters != nullptr && !IsAscii(*characters)) return std::nullopt;
  if (operation != ".lstrip") {
    text = characters ? text.substr(0, text.find_last_not_of(*characters) + 1) : TrimEnd(text);
  }
  if (operation != ".rstrip" && characters != nullptr) {
    text.remove_prefix(std::min(text.find_first_not_of(*characters), text.size()));
  } else if (operation != ".rstrip") {
    text = TrimStart(text);
  }
  return text;
}

Result OnTexts(std::string_view operation, Operands operands) {
  const std::string& a = Text(operands[0]);
  const std::string* b = operands.size() > 1 ? &Text(operands[1]) : nullptr;
  if (operands.size() == 3) {
    const std::string& to = Text(operands[2]);
    if (operation != ".replace" && operation != "|replace") return std::nullopt;
    if (b->empty() || to.size() > kMaxReplacementBytes) return std::nullopt;
    return absl::StrReplaceAll(a, {{*b, to}});
  }
  if (operands.size() > 3) return std::nullopt;
  if (operation == "|trim" || operation == ".strip" || operation == ".lstrip" ||
      operation == ".rstrip") {
    return Strip(operation, a, b);
  }
  if (b == nullptr) return operation == "|length" && IsAscii(a) ? Result(a.size()) : std::nullopt;
  if (operation == "+") return a + *b;
  if (operation == "in") return b->find(a) != std::string::npos;
  if (operation == ".startswith") return a.starts_with(*b);
  if (operation == ".endswith") return a.ends_with(*b);
  if (operation == ".split" && !b->empty()) return std::vector<std::string>(absl::StrSplit(a, *b));
  return std::nullopt;
}

// text.split(separator, cuts)
Result SplitAtMost(Operands operands) {
  if (!operands[0].is_string() || !operands[1].is_string() || Text(operands[1]).empty() ||
      !operands[2].is_number() || operands[2] < 0 || operands[2] > kMaxRange) {
    return std::nullopt;
  }
  return std::vector<std::string>(absl::StrSplit(
      Text(operands[0]), absl::MaxSplits(Text(operands[1]), operands[2].get<int>())));
}

Result Item(const Value& object, const Value& key) {
  if (object.is_discarded() || (object.is_string() && key.is_number())) return std::nullopt;
  if (key.is_string()) return object.contains(Text(key)) ? object[Text(key)] : Undefined();
  if (!object.is_array() || !key.is_number()) return Undefined();
  const int64_t size = object.size();
  const int64_t index = key.get<int64_t>() + (key < 0 ? size : 0);
  return index >= 0 && index < size ? object[index] : Undefined();
}

// [start:stop], and [::-1].
Result Slice(Operands operands) {
  const Value& whole = operands[0];
  if (operands.size() == 4 && whole.is_array() && operands[1].is_null() && operands[2].is_null() &&
      operands[3] == -1) {
    return Value::array_t(whole.rbegin(), whole.rend());
  }
  const auto is_bound = [](const Value& bound) { return bound.is_null() || bound.is_number(); };
  if (operands.size() != 3 || !is_bound(operands[1]) || !is_bound(operands[2])) return std::nullopt;
  if (!whole.is_array() && !(whole.is_string() && IsAscii(Text(whole)))) return std::nullopt;
  const int64_t size = whole.is_array() ? whole.size() : Text(whole).size();
  const auto position = [&](const Value& bound, int64_t fallback) {
    if (bound.is_null()) return fallback;
    return std::clamp<int64_t>(bound.get<int64_t>() + (bound < 0 ? size : 0), 0, size);
  };
  const int64_t start = position(operands[1], 0);
  const int64_t stop = std::max(start, position(operands[2], size));
  if (whole.is_string()) return Text(whole).substr(start, stop - start);
  return Value::array_t(whole.begin() + start, whole.begin() + stop);
}

Result Range(Operands operands) {
  if (operands.size() > 3) return std::nullopt;
  const int64_t start = operands.size() > 1 ? operands[0].get<int64_t>() : 0;
  const int64_t stop = operands[operands.size() > 1 ? 1 : 0];
  const int64_t step = operands.size() > 2 ? operands[2].get<int64_t>() : 1;
  if (step == 0 || (stop - start) / step > kMaxRange) return std::nullopt;
  Value::array_t numbers;
  for (int64_t i = start; step > 0 ? i < stop : i > stop; i += step) numbers.emplace_back(i);
  return numbers;
}

Result Dictionary(Operands operands) {
  Value::object_t entries;
  for (; operands.size() >= 2 && operands[0].is_string(); operands = operands.subspan(2)) {
    entries[Text(operands[0])] = operands[1];
  }
  return operands.empty() ? Result(entries) : std::nullopt;
}

Result SelectEqual(const Value& list, const Value& key, const Value& wanted) {
  Value::array_t selected;
  for (const Value& item : list) {
    if (Item(item, key).value_or(Undefined()) == wanted) selected.push_back(item);
  }
  return selected;
}

Result OnOne(std::string_view operation, const Value& a) {
  if (operation == "not") return !IsTrue(a);
  if (operation.starts_with("is ")) return Test(operation.substr(3), a);
  if (operation == "|string" && Printed(a)) return *Printed(a);
  if (operation == "|length" && a.is_discarded()) return 0;
  if (operation == "|length" && a.is_structured()) return a.size();
  if (!a.is_array()) return std::nullopt;
  if (operation == "|list") return a;
  if (operation == "|first") return Item(a, 0);
  if (operation == "|last") return Item(a, -1);
  return std::nullopt;
}

Result OnTwo(std::string_view operation, const Value& a, const Value& b) {
  if (operation == "==" || operation == "!=") return (a == b) == (operation == "==");
  if (operation == "[]") return Item(a, b);
  if (operation == "|default") return a.is_discarded() ? b : a;
  if (operation == "~" && Printed(a) && Printed(b)) return *Printed(a) + *Printed(b);
  if (operation == "in" && b.is_discarded()) return false;
  if (operation == "in" && b.is_object()) return a.is_string() && b.contains(Text(a));
  if (operation == "in" && b.is_array()) return std::find(b.begin(), b.end(), a) != b.end();
  if (operation == "+" && a.is_array() && b.is_array()) {
    Value both = a;
    both.insert(both.end(), b.begin(), b.end());
    return both;
  }
  return a.is_number() && b.is_number() ? OnIntegers(operation, a, b) : std::nullopt;
}

}  // namespace

bool IsTrue(const Value& value) {
  if (value.is_boolean()) return value;
  if (value.is_number()) return value != 0;
  if (value.is_string()) return !Text(value).empty();
  return value.is_structured() && !value.empty();
}

std::optional<std::string> Printed(const Value& value) {
  if (value.is_string()) return Text(value);
  if (value.is_discarded()) return "";
  if (value.is_null()) return "None";
  if (value.is_boolean()) return IsTrue(value) ? "True" : "False";
  return value.is_number() ? std::optional(value.dump()) : std::nullopt;
}

std::optional<Value> Operate(std::string_view operation, Operands operands) {
  if (operation == "list") return Value::array_t(operands.begin(), operands.end());
  if (operation == "dict" || operation == "namespace()") return Dictionary(operands);
  if (operands.empty()) return std::nullopt;
  const Value& first = operands[0];
  if (operation == "[:]") return Slice(operands);
  if (operation == "range()" && std::ranges::all_of(operands, &Value::is_number)) {
    return Range(operands);
  }
  if (operation == ".get" && first.is_object() && operands.size() > 1 && operands[1].is_string()) {
    return first.value(Text(operands[1]), operands.size() > 2 ? operands[2] : Value());
  }
  if (operation == "|selectattr" && operands.size() == 4 && first.is_array() &&
      operands[2] == "equalto") {
    return SelectEqual(first, operands[1], operands[3]);
  }
  if (operation == ".split" && operands.size() == 3) return SplitAtMost(operands);
  if (std::ranges::all_of(operands, &Value::is_string)) {
    if (Result result = OnTexts(operation, operands)) return result;
  }
  if (operands.size() == 1) return OnOne(operation, first);
  return operands.size() == 2 ? OnTwo(operation, first, operands[1]) : std::nullopt;
}

}  // namespace moe::text::jinja
