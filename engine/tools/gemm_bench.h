#pragma once

#include <string>

#include "engine/direct_gemm.h"

namespace moe::tools {

// engine/experimental/gemm.h lists the keys.
StatusOr<std::string> TimeGemmAsJson(const Target& target, const GemmConfig& config);

}  // namespace moe::tools
