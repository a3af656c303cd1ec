#pragma once

#include <span>

#include "serve/job.h"

namespace moe::serve {

// Gives `event` the logprob of its token and the `count` likeliest tokens, the lower id first among
// equals. The largest logit is finite; a NaN counts as impossible, as it does for the sampler.
void FillLogprobs(std::span<const float> logits, int count, Event& event);

}  // namespace moe::serve
