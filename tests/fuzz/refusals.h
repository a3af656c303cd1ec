// For targets on the public API and the command line's code, which refuse by throwing.

#pragma once

#include "cli/console.h"
#include "engine/cpp/result.h"
#include "ops/base/status.h"

namespace moe::fuzz {

// Any other exception is a bug, and passes through.
template <typename Work>
Status RefusalOf(const Work& work) try {
  work();
  return OkStatus();
} catch (const cli::Failure& failure) {
  return InvalidArgument(failure.what());
} catch (const Error& error) {
  return error.code() == MOE_INTERNAL ? Internal(error.what()) : InvalidArgument(error.what());
}

}  // namespace moe::fuzz
