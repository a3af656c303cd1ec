#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string_view>

#include "ops/device/device.h"

namespace moe {
struct Variant;
}

namespace moe::test {

// Whether the environment variable `name` is 1.
bool EnvironmentFlag(const char* name);

// The first device of a kind, "cpu" or "cuda".
StatusOr<std::unique_ptr<Device>> OpenDevice(std::string_view kind);

// Whether its device can run `variant`, and ENGINE_KERNELS has not turned it off.
bool IsOn(const Variant& variant);
// Whether that holds for the variant "hopper" of `op`.
bool HopperIsOn(const Device& device, std::string_view op);

// Marks the running test as skipped when `kind` is a GPU that this machine or build lacks, and as
// failed for the CPU or under ENGINE_REQUIRE_GPU=1.
void ReportMissingDevice(std::string_view kind, const Status& cause);

}  // namespace moe::test

// In a test's body or SetUp: opens a device into `target`, or leaves as ReportMissingDevice says.
// The name of a test that opens a GPU contains "cuda", by which CI selects it.
#define MOE_OPEN_DEVICE_OR_SKIP(target, kind)                             \
  auto moe_opened = ::moe::test::OpenDevice(kind);                        \
  if (!moe_opened.ok()) {                                                 \
    return ::moe::test::ReportMissingDevice((kind), moe_opened.status()); \
  }                                                                       \
  target = *std::move(moe_opened) /* NOLINT(bugprone-macro-parentheses): may be a declaration. */
