#include "scheduler/trace.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <nlohmann/json.hpp>
#include <thread>

#include "ops/cpu/cpu_device.h"

namespace moe {
namespace {

TEST(Tracer, TimesWorkOnItsStreamAndKeepsTheFirstSlices) {
  const std::shared_ptr<Device> device = cpu::OpenDevice(1).value();
  const Kernel nap = {[](Stream&, const Call&) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    return OkStatus();
  }};
  Tracer tracer(device, nullptr, /*max_slices=*/2);
  const auto stream = device->CreateStream(Priority::kNormal).value();
  for (int index = 0; index < 5; ++index) {
    const Step step = {.name = "nap", .chunk = index};
    ASSERT_TRUE(tracer.Before(step, index, *stream).ok());
    ASSERT_TRUE(stream->Launch(nap, {}).ok());
    ASSERT_TRUE(tracer.After(step, index, *stream).ok());
  }
  ASSERT_TRUE(stream->Synchronize().ok());

  const auto events = nlohmann::json::parse(tracer.ToJson().value())["traceEvents"];
  ASSERT_EQ(events.size(),
            1 + kStreamCount + 2);  // The names of the rank and its lanes come first.
  EXPECT_EQ(events[0]["args"]["name"], "rank 0 (3 later steps left out)");
  const auto& first = events[1 + kStreamCount];
  EXPECT_EQ(first["ts"], 0);
  EXPECT_GE(first["dur"], 5000);
  EXPECT_GE(events.back()["ts"], 5000);
  EXPECT_EQ(events.back()["args"]["chunk"], 1);
}

}  // namespace
}  // namespace moe
