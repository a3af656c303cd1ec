#pragma once

#include <cstdint>
#include <vector>

#include "engine/text/fields.h"
#include "ops/base/status.h"

namespace moe::text {

// All that a post-processor does to the ids of one text: it puts others around them.
struct PostProcessor {
  // Every id that it adds must be below `id_bound`.
  static StatusOr<PostProcessor> FromJson(const Json& stage, int32_t id_bound);

  std::vector<int32_t> before, after;
};

}  // namespace moe::text
