#include "engine/text/replacement.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "engine/text/bounds.h"
#include "engine/text/utf8.h"

namespace moe::text {

StatusOr<Replacement> Replacement::FromJson(const Json& fields, size_t& growth) {
  MOE_ASSIGN_OR_RETURN(const auto from, TextField(Field(fields, "pattern"), "String", ""));
  MOE_ASSIGN_OR_RETURN(const auto to, TextField(fields, "content"));
  if (from.empty()) return Unsupported("'Replace' is supported only with a String pattern");
  MOE_REQUIRE(from.size() <= kMaxAddedTokenBytes, "the pattern of 'Replace' is longer than ",
              kMaxAddedTokenBytes, " bytes");
  growth *= std::max<size_t>(1, (to.size() + from.size() - 1) / from.size());
  MOE_REQUIRE(growth <= kMaxGrowth, "'Replace' can make a text more than ", kMaxGrowth,
              " times as long");
  return Replacement{std::string(from), std::string(to)};
}

std::string Replacement::Apply(std::string_view text) const {
  return absl::StrReplaceAll({text.data(), text.size()}, {{from, to}});
}

StatusOr<Metaspace> Metaspace::FromJson(const Json& fields) {
  MOE_ASSIGN_OR_RETURN(const auto mark, TextField(fields, "replacement"));
  MOE_REQUIRE(!mark.empty() && FirstCharacter(mark).size == mark.size(),
              "'replacement' must be one character, found ", Quoted(mark));
  // Older files have add_prefix_space in place of prepend_scheme.
  MOE_ASSIGN_OR_RETURN(const bool prefix, FlagField(fields, "add_prefix_space", true));
  MOE_ASSIGN_OR_RETURN(const auto scheme,
                       TextField(fields, "prepend_scheme", prefix ? "always" : "never"));
  MOE_ASSIGN_OR_RETURN(const bool split, FlagField(fields, "split", true));
  if (scheme == "never") return Metaspace{std::string(mark), Prepend::kNever, split};
  if (scheme == "first") return Metaspace{std::string(mark), Prepend::kFirst, split};
  if (scheme == "always") return Metaspace{std::string(mark), Prepend::kAlways, split};
  return Unsupported("prepend_scheme ", Quoted(scheme), " is not supported");
}

}  // namespace moe::text
