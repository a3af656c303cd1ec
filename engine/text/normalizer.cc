#include "engine/text/normalizer.h"

#include <utility>

#include "engine/text/bounds.h"
#include "engine/text/unicode.h"

namespace moe::text {

StatusOr<Normalizer> Normalizer::FromJson(const Json& stage) {
  MOE_ASSIGN_OR_RETURN(const auto components, Components(stage, "normalizers"));
  Normalizer normalizer;
  size_t growth = 1;
  for (const auto& [type, fields] : components) {
    if (type == "NFC") {
      normalizer.steps_.emplace_back(Nfc{});
    } else if (type == "Prepend") {
      MOE_ASSIGN_OR_RETURN(const auto prefix, TextField(fields, "prepend"));
      MOE_REQUIRE(prefix.size() <= kMaxGrowth, "'prepend' is longer than ", kMaxGrowth, " bytes");
      normalizer.steps_.emplace_back(Prepend{std::string(prefix)});
    } else if (type == "Replace") {
      MOE_ASSIGN_OR_RETURN(auto replacement, Replacement::FromJson(fields, growth));
      normalizer.steps_.emplace_back(std::move(replacement));
    } else {
      return Unsupported(Quoted(type), " is not supported (only NFC, Prepend and Replace are)");
    }
  }
  return normalizer;
}

std::string Normalizer::Apply(std::string_view text, bool continues) const {
  std::string result(text);
  for (const auto& step : steps_) {
    if (const auto* replacement = std::get_if<Replacement>(&step)) {
      result = replacement->Apply(result);
    } else if (const auto* prepend = std::get_if<Prepend>(&step)) {
      if (!continues && !result.empty()) result.insert(0, prepend->prefix);
    } else {
      result = ToNfc(result);
    }
  }
  return result;
}

}  // namespace moe::text
