#pragma once

#include "cli/commands.h"
#include "engine/experimental/tuning.h"

namespace moe::cli {

struct TuneOptions : ModelOptions {
  experimental::TuneOptions sizes;
  bool json = false;
};
void Tune(const TuneOptions& options);

}  // namespace moe::cli
