#include "engine/text/fields.h"

#include <string>

#include "engine/text/bounds.h"
#include "serialization/json_value.h"

namespace moe::text {
namespace {

Status Flatten(const Json& node, std::string_view list_key, size_t& seen,
               std::vector<Component>& components) {
  MOE_REQUIRE(seen++ <= kMaxSteps, "has more than ", kMaxSteps, " steps");
  MOE_ASSIGN_OR_RETURN(const std::string_view type, TextField(node, "type"));
  if (type != "Sequence") {
    components.push_back({type, node});
    return OkStatus();
  }
  const Json& list = Field(node, list_key);
  MOE_REQUIRE(list.is_array(), "'", list_key, "' must be an array, found ", list.type_name());
  for (const Json& item : list) MOE_RETURN_IF_ERROR(Flatten(item, list_key, seen, components));
  return OkStatus();
}

}  // namespace

const Json& Field(const Json& object, std::string_view key) {
  static const Json kAbsent;
  const auto field = object.find(key);
  return field == object.end() ? kAbsent : *field;
}

StatusOr<std::string_view> TextField(const Json& object, std::string_view key,
                                     std::optional<std::string_view> fallback) {
  const Json& field = Field(object, key);
  if (field.is_null() && fallback) return *fallback;
  MOE_REQUIRE(field.is_string(), "'", key, "' must be a string, found ", field.type_name());
  return std::string_view(field.get_ref<const std::string&>());
}

StatusOr<bool> FlagField(const Json& object, std::string_view key, bool fallback) {
  const Json& field = Field(object, key);
  if (field.is_null()) return fallback;
  MOE_REQUIRE(field.is_boolean(), "'", key, "' must be true or false, found ", field.type_name());
  return field.get<bool>();
}

StatusOr<int32_t> ReadIndex(const Json& value) {
  MOE_REQUIRE(value.is_number_unsigned() && value.get<uint64_t>() < kMaxTokens,
              "expected a whole number from 0 to ", kMaxTokens - 1, ", found ",
              value.is_number() ? value.dump() : value.type_name());
  return value.get<int32_t>();
}

StatusOr<std::vector<Component>> Components(const Json& stage, std::string_view list_key) {
  std::vector<Component> components;
  size_t seen = 0;
  if (!stage.is_null()) MOE_RETURN_IF_ERROR(Flatten(stage, list_key, seen, components));
  return components;
}

}  // namespace moe::text
