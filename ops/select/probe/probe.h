#pragma once

#include "ops/device/device.h"
#include "ops/select/verdicts.h"

namespace moe::probe {

// Runs the samples of its op on `variant`, with each of its tiles, and compares the results with
// those of the portable variant of `reference`. It uses a stream and memory of its own.
Verdict Probe(Device& device, Device& reference, const Variant& variant, Precision precision);

}  // namespace moe::probe
