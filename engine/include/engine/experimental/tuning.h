// UNSTABLE: the C++ wrapper of engine/experimental/tune.h, which describes the call and its JSON.
#pragma once

#include <cstdint>
#include <string>

#include "engine/engine.h"
#include "engine/experimental/tune.h"

namespace moe::inline v1::experimental {

struct TuneOptions {
  int64_t batch = 0;
  int64_t length = 0;
  int64_t chunk_tokens = 0;
  bool train = false;
  bool recompute = false;
  Fp8Recipe fp8 = Fp8Recipe::kNone;
};

inline Result<std::string> Tune(const Checkpoint& checkpoint, const Target& target,
                                const TuneOptions& options = {}) {
  const moe_target where = internal::ToC(target);
  const uint32_t flags = (options.train ? MOE_EXPERIMENTAL_TRAIN : 0) |
                         (options.recompute ? MOE_EXPERIMENTAL_RECOMPUTE : 0);
  const moe_experimental_tune_options wanted = {sizeof wanted,
                                                options.batch,
                                                options.length,
                                                options.chunk_tokens,
                                                static_cast<int64_t>(options.fp8),
                                                flags};
  return internal::ReceiveBuffer<std::string>(moe_experimental_tune, checkpoint.get(), &where,
                                              &wanted);
}

}  // namespace moe::inline v1::experimental
