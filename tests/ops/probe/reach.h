#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "ops/select/probe/samples.h"
#include "ops/select/probe/trial.h"

namespace moe::probe {

// Each tuned variant that can run takes a sample, in each of its precisions. Gives how many can.
inline int ExpectSamplesReach(const KernelTable& table, const DeviceInfo& device, bool tiled) {
  int variants = 0;
  for (const Variant* variant : table.All()) {
    if (variant->portable || !variant->unmet.empty()) continue;
    ++variants;
    const std::vector<Case> samples = SamplesOf(variant->op, tiled);
    for (const Precision precision : PrecisionsOf(*variant, device)) {
      const auto takes = [&](const Case& sample) {
        return std::ranges::any_of(std::array{Fit::kPadded, Fit::kExact}, [&](Fit fit) {
          return variant->Supports(Trial(*FindOp(variant->op), sample, precision, fit).problem());
        });
      };
      EXPECT_TRUE(std::ranges::any_of(samples, takes))
          << variant->FullName() << " takes no sample in " << precision;
    }
  }
  return variants;
}

}  // namespace moe::probe
