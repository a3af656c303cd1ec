#include "ops/base/attributes.h"

#include <array>

#include "absl/strings/str_join.h"
#include "ops/base/status.h"

namespace moe {
namespace {

struct Printer {
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(int64_t value) const { return Cat(value); }
  std::string operator()(double value) const { return Cat(value); }
  std::string operator()(const std::string& value) const { return Quoted(value); }
  std::string operator()(const std::vector<int64_t>& value) const {
    return Cat("[", absl::StrJoin(value, ", "), "]");
  }
};

}  // namespace

std::string_view TypeNameOf(const Attribute& attribute) {
  constexpr std::array kNames = {"bool", "int", "float", "string", "ints"};
  return kNames[attribute.index()];
}

std::string ToText(const Attribute& attribute) { return std::visit(Printer{}, attribute); }

}  // namespace moe
