#include "ops/base/attributes.h"

#include <algorithm>

#include <array>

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
  constexpr std::array kNames = {"bool", "int", "float", "string", "ints"};
  return kNames[attribute.index()];
}

std::string ToText(const Attribute& attribute) { return std::visit(Printer{}, attribute); }

}  // namespace moe
