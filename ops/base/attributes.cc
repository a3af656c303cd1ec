#include "ops/base/attributes.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "absl/strings/str_join.h"
#include "ops/base/status.h"

namespace moe {
namespace {

// No op takes a longer list, but a damaged file can put one in an error.
constexpr size_t kMaxShown = 32;

struct Printer {
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(int64_t value) const { return Cat(value); }
  std::string operator()(double value) const { return Cat(value); }
  std::string operator()(const std::string& value) const { return Quoted(value); }
  std::string operator()(const std::vector<int64_t>& value) const {
    const size_t shown = std::min(value.size(), kMaxShown);
    return Cat("[", absl::StrJoin(value.begin(), value.begin() + shown, ", "),
               shown < value.size() ? ", ...]" : "]");
  }
};

}  // namespace

std::string_view TypeNameOf(const Attribute& attribute) {
  constexpr std::array kNames = {"a bool", "an int", "a float", "a string", "a list of ints"};
  return kNames[attribute.index()];
}

std::string ToText(const Attribute& attribute) { return std::visit(Printer{}, attribute); }

Attribute& Attributes::operator[](std::string_view name) { return Unshared()[std::string(name)]; }

bool Attributes::emplace(std::string_view name, const Attribute& value) {
  return !contains(name) && Unshared().emplace(name, value).second;
}

void Attributes::insert(const Attributes& more) {
  for (const auto& [name, value] : more) emplace(name, value);
}

void Attributes::insert(std::initializer_list<value_type> more) {
  for (const auto& [name, value] : more) emplace(name, value);
}

void Attributes::erase(std::string_view name) { Unshared().erase(std::string(name)); }

void Attributes::EraseStartingWith(std::string_view prefix) {
  std::erase_if(Unshared(), [&](const auto& entry) { return entry.first.starts_with(prefix); });
}

Attributes::Map& Attributes::Unshared() {
  if (shared_.use_count() != 1) shared_ = std::make_shared<Map>(map());
  // Another thread may have read it through a copy that has only just gone.
  std::atomic_thread_fence(std::memory_order_acquire);
  return *shared_;
}

}  // namespace moe
