#include "engine/text/vocabulary.h"

#include <algorithm>
#include "serialization/json_value.h"

namespace moe::text {

StatusOr<Vocabulary> Vocabulary::FromJson(const Json& vocab) {
  MOE_REQUIRE(vocab.is_object(), "'vocab' must be an object, found ", vocab.type_name());
  const auto& entries = vocab.get_ref<const Json::object_t&>();
  size_t total = 0;
  for (const auto& entry : entries) total += entry.first.size();

  Vocabulary result;
  result.bytes_.resize(total);
  result.ids_.Reserve(entries.size());
  char* cursor = result.bytes_.data();
  for (const auto& [token, value] : entries) {
    const StatusOr<int32_t> id = ReadIndex(value);
    if (!id.ok()) return Within(Cat("the id of ", Quoted(token)), id.status());
    MOE_REQUIRE(result.Spelling(*id).empty(), Quoted(token), " and ", Quoted(result.Spelling(*id)),
                " share the id ", *id);
    if (*id >= result.id_bound()) result.spellings_.resize(*id + 1);
    result.spellings_[*id] = {cursor, token.size()};
    cursor = std::ranges::copy(token, cursor).out;
    result.ids_.Set(result.spellings_[*id], *id);
  }
  return result;
}

}  // namespace moe::text
