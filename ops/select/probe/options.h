#pragma once

#include <optional>
#include <string_view>

#include "ops/select/probe/case.h"

namespace moe::probe {

// A case of `op` again, with those of the experts' biases, the clamped GLU and attention's sinks
// that the op takes. Nothing if it takes none, or if the case's results are tied to its inputs.
std::optional<Case> WithOptions(std::string_view op, const Case& plain, Random& random);

}  // namespace moe::probe
