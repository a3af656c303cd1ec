#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/text/fields.h"
#include "engine/text/index_table.h"
#include "ops/base/status.h"

namespace moe::text {

// The model's tokens, without the added ones. Ids may leave gaps.
class Vocabulary {
 public:
  static StatusOr<Vocabulary> FromJson(const Json& vocab);

  Vocabulary() = default;
  Vocabulary(Vocabulary&&) = default;
  Vocabulary& operator=(Vocabulary&&) = default;

  std::optional<int32_t> Find(std::string_view token) const { return ids_.Find(token); }
  // Empty for an id that no token has.
  std::string_view Spelling(int32_t id) const {
    return id >= 0 && id < id_bound() ? spellings_[id] : std::string_view();
  }

  int32_t count() const { return ids_.size(); }
  int32_t id_bound() const { return spellings_.size(); }

 private:
  std::vector<char> bytes_;  // what the views below point into
  std::vector<std::string_view> spellings_;
  IndexTable<std::string_view> ids_;
};

}  // namespace moe::text
