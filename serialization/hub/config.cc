#include "serialization/hub/config.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "serialization/file_kind.h"
#include "serialization/json.h"
#include "serialization/mapped_file.h"

namespace moe::hub {
namespace {

using nlohmann::json;

constexpr int64_t kMaxConfigBytes = int64_t{4} << 20;
constexpr size_t kMaxItems = 4096;
constexpr size_t kMaxShownBytes = 60;

// The word of a special float, or else the value itself.
const json& Untagged(const json& value) {
  return value.contains(kFloatTag) ? value[kFloatTag] : value;
}

std::optional<int64_t> WholeNumber(const json& value) {
  constexpr double kLargestExact = 0x1p53;
  if (!value.is_number()) return std::nullopt;
  const auto number = value.get<double>();
  if (std::abs(number) > kLargestExact || number != std::floor(number)) return std::nullopt;
  return static_cast<int64_t>(number);
}

}  // namespace

struct Config::Document {
  json root;
  Status status;
};

Config::Config(std::shared_ptr<Document> document, const json* object, std::string prefix)
    : document_(std::move(document)), object_(object), prefix_(std::move(prefix)) {}

StatusOr<Config> Config::Parse(std::string_view text) {
  const FileKind kind = KindOf(AsBytes(text));
  MOE_REQUIRE(kind == FileKind::kJson || kind == FileKind::kUnknown, "is ", Describe(kind),
              ", expected JSON");
  MOE_REQUIRE(std::ssize(text) <= kMaxConfigBytes, ByteCount(std::ssize(text)),
              " of settings are more than the limit of ", ByteCount(kMaxConfigBytes));
  auto document = std::make_shared<Document>();
  MOE_ASSIGN_OR_RETURN(document->root, ParsePythonJson(text));
  const json* root = &document->root;
  MOE_REQUIRE(root->is_object(), "holds a JSON ", root->type_name(), ", expected an object");
  return Config(std::move(document), root, "");
}

const Status& Config::status() const { return document_->status; }

const json* Config::Find(std::string_view key) const {
  if (object_ == nullptr) return nullptr;
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool Config::Has(std::string_view key) const {
  const json* value = Find(key);
  return value != nullptr && !(value->is_object() && value->empty());
}

bool Config::IsNull(std::string_view key) const {
  return object_ != nullptr && object_->contains(key) && Find(key) == nullptr;
}

bool Config::Bool(std::string_view key, bool fallback) const {
  const json* value = Find(key);
  if (value == nullptr) return fallback;
  if (value->is_boolean()) return value->get<bool>();
  if (*value == 0 || *value == 1) return *value == 1;
  Reject(key, "true or false");
  return fallback;
}

int64_t Config::Int(std::string_view key, int64_t fallback, int64_t least, int64_t most) const {
  const json* value = Find(key);
  if (value == nullptr) return fallback;
  const std::optional<int64_t> number = WholeNumber(*value);
  if (number && *number >= least && *number <= most) return *number;
  Reject(key, Cat("a whole number from ", least, " to ", most));
  return fallback;
}

double Config::Float(std::string_view key, double fallback) const {
  const json* value = Find(key);
  if (value == nullptr) return fallback;
  if (value->is_number() && std::abs(value->get<double>()) <= std::numeric_limits<float>::max()) {
    return value->get<double>();
  }
  Reject(key, "a finite number within the range of f32");
  return fallback;
}

double Config::Positive(std::string_view key, double fallback) const {
  if (Find(key) == nullptr) return fallback;
  const double number = Float(key, fallback);
  if (number >= std::numeric_limits<float>::min()) return number;
  Reject(key, "a number above 0, within the range of f32");
  return fallback;
}

double Config::Limit(std::string_view key) const {
  const json* value = Find(key);
  return value != nullptr && Untagged(*value) == "Infinity" ? 0 : Positive(key, 0);
}

std::string Config::String(std::string_view key, std::string_view fallback) const {
  const json* value = Find(key);
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  if (value != nullptr) Reject(key, "a string");
  return std::string(fallback);
}

std::vector<const json*> Config::Items(std::string_view key) const {
  const json* value = Find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {value};
  std::vector<const json*> items;
  if (value->size() > kMaxItems) {
    Reject(key, Cat("at most ", kMaxItems, " entries"));
  } else {
    for (const json& item : *value) items.push_back(&item);
  }
  return items;
}

std::vector<int64_t> Config::Ints(std::string_view key) const {
  std::vector<int64_t> numbers;
  for (const json* item : Items(key)) {
    const std::optional<int64_t> number = WholeNumber(*item);
    if (!number) {
      Reject(key, "whole numbers");
      return {};
    }
    numbers.push_back(*number);
  }
  return numbers;
}

std::vector<std::string> Config::Strings(std::string_view key) const {
  std::vector<std::string> strings;
  for (const json* item : Items(key)) {
    if (!item->is_string()) {
      Reject(key, "strings");
      return {};
    }
    strings.push_back(item->get<std::string>());
  }
  return strings;
}

Config Config::Section(std::string_view key) const {
  const json* value = Find(key);
  if (value != nullptr && !value->is_object()) {
    Reject(key, "an object");
    value = nullptr;
  }
  return {document_, value, Cat(prefix_, key, ".")};
}

std::string Config::Show(std::string_view key) const {
  const json* value = Find(key);
  if (value == nullptr) return Cat(prefix_, key, " is not set");
  const std::string text = Untagged(*value).dump(-1, ' ', /*ensure_ascii=*/true);
  return Cat(prefix_, key, " is ", text.substr(0, kMaxShownBytes),
             text.size() > kMaxShownBytes ? "..." : "");
}

void Config::Reject(std::string_view key, std::string_view expected) const {
  if (status().ok()) document_->status = InvalidArgument(Show(key), ", expected ", expected);
}

void Config::Refuse(std::string_view key, std::string_view reason) const {
  if (status().ok()) document_->status = Unsupported(Show(key), ", but ", reason);
}

}  // namespace moe::hub
