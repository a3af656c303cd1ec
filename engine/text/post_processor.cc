#include "engine/text/post_processor.h"

#include "engine/text/bounds.h"
#include "serialization/json_value.h"

namespace moe::text {
namespace {

Status AppendSpecial(const Json& fields, const Json& item, int32_t id_bound,
                     std::vector<int32_t>& ids) {
  MOE_ASSIGN_OR_RETURN(const auto name, TextField(Field(item, "SpecialToken"), "id"));
  const Json& list = Field(Field(Field(fields, "special_tokens"), name), "ids");
  MOE_REQUIRE(list.is_array(), "'special_tokens' gives no ids for ", Quoted(name));
  for (const Json& value : list) {
    MOE_ASSIGN_OR_RETURN(const int32_t id, ReadIndex(value));
    MOE_REQUIRE(id < id_bound, "the id ", id, " of ", Quoted(name), " is past the vocabulary");
    MOE_REQUIRE(ids.size() < kMaxSteps, "adds more than ", kMaxSteps, " tokens");
    ids.push_back(id);
  }
  return OkStatus();
}

StatusOr<PostProcessor> ReadTemplate(const Json& fields, int32_t id_bound) {
  const Json& items = Field(fields, "single");
  MOE_REQUIRE(items.is_array(), "'single' must be an array, found ", items.type_name());
  PostProcessor result;
  int texts = 0;
  for (const Json& item : items) {
    if (Field(Field(item, "Sequence"), "id") == "A") {
      ++texts;
    } else {
      auto& side = texts == 0 ? result.before : result.after;
      MOE_RETURN_IF_ERROR(AppendSpecial(fields, item, id_bound, side));
    }
  }
  if (texts != 1) return Unsupported("'single' must hold the text once, not ", texts, " times");
  return result;
}

}  // namespace

StatusOr<PostProcessor> PostProcessor::FromJson(const Json& stage, int32_t id_bound) {
  MOE_ASSIGN_OR_RETURN(const auto components, Components(stage, "processors"));
  const Json* found = nullptr;
  for (const auto& [type, fields] : components) {
    if (type == "ByteLevel") continue;  // changes only offsets
    if (type != "TemplateProcessing" || found != nullptr) {
      return Unsupported(Quoted(type),
                         " is not supported (only ByteLevel and one TemplateProcessing are)");
    }
    found = &fields;
  }
  return found != nullptr ? ReadTemplate(*found, id_bound) : PostProcessor{};
}

}  // namespace moe::text
