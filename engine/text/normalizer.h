#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/text/fields.h"
#include "engine/text/replacement.h"
#include "ops/base/status.h"

namespace moe::text {

class Normalizer {
 public:
  static StatusOr<Normalizer> FromJson(const Json& stage);

  // A text may come in parts. Those that `continue` it get no prefix.
  std::string Apply(std::string_view text, bool continues = false) const;

 private:
  struct Nfc {};
  struct Prepend {
    std::string prefix;
  };

  std::vector<std::variant<Nfc, Prepend, Replacement>> steps_;
};

}  // namespace moe::text
