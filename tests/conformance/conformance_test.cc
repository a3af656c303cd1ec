// Every case, on every variant of every device. The cases that are too slow for a small machine
// run on a GPU always, and on the CPU under ENGINE_LARGE_TESTS=1.

#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <malloc.h>

#include "ops/cpu/cpu_device.h"
#include "ops/select/probe/options.h"
#include "tests/conformance/harness.h"
#include "tests/support/devices.h"
#include "tests/support/status.h"

namespace moe::conformance {
namespace {

using test::Must;

CaseList AllCases() {
  CaseList all;
  for (const auto topic :
       {AttentionCases, AttentionGradientCases, DecoderGradientCases, ExpertBiasCases,
        Fp8ProductCases, Fp8QuantiserCases, GradientCases, LatentCases, MatmulCases, PackedCases,
        ProductCases, RankCases, RoutingCases, RowCases, SampleCases, TeamCases, TensorCases,
        TrainingCases}) {
    all.merge(topic());
  }
  return all;
}

std::vector<std::string> OpNames() {
  std::vector<std::string> names;
  for (const OpDef& op : AllOps()) names.emplace_back(op.name);
  return names;
}

// A device for each instruction set below the best one that this processor has.
std::vector<std::unique_ptr<Device>> OpenNarrowerCpus(const Device& best) {
  std::vector<std::unique_ptr<Device>> devices;
  std::string last = best.info().name;
  for (int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    std::unique_ptr<Device> device = Must(cpu::OpenDevice(1));
    if (std::exchange(last, device->info().name) != device->info().name) {
      devices.push_back(std::move(device));
    }
  }
  hwy::SetSupportedTargetsForTest(0);
  return devices;
}

class Conformance : public testing::TestWithParam<std::string> {
 protected:
  static std::span<const Variant> VariantsOn(const Device& device) {
    return device.kernels().VariantsOf(GetParam());
  }

  static void RunCases(std::vector<Subject> subjects, bool large) {
    const CaseList cases = AllCases();
    ASSERT_TRUE(cases.contains(GetParam())) << "this op has no cases";
    Harness harness(*FindOp(GetParam()), std::move(subjects),
                    [](const std::string& fault) { ADD_FAILURE() << fault; });
    // Some run again with biases, a clamped GLU or sinks. A prime meets every kind in a nest of
    // loops.
    constexpr int kOptionsOneIn = 5;
    Random random;
    int count = 0;
    const auto run = [&](const Case& test) {
      harness.Run(test);
      if (!test.expected.empty() || count++ % kOptionsOneIn != 0) return;
      if (const auto again = WithOptions(GetParam(), test, random)) harness.Run(*again);
    };
    Suite suite{.run = run, .large = large};
    cases.at(GetParam())(suite);
    harness.Finish();
  }
};

TEST_P(Conformance, cpu) {
  const std::unique_ptr<Device> threaded = Must(cpu::OpenDevice(3));
  const std::unique_ptr<Device> serial = Must(cpu::OpenDevice(1));
  const std::vector<std::unique_ptr<Device>> narrower = OpenNarrowerCpus(*serial);

  std::vector<Subject> subjects;
  for (int i = 0; const Variant& variant : VariantsOn(*threaded)) {
    subjects.push_back({.device = threaded.get(), .variant = &variant, .slow = variant.portable});
    if (variant.portable) continue;
    subjects.push_back({.device = serial.get(), .variant = &VariantsOn(*serial)[i], .twin = true});
    for (const std::string_view tile : variant.tiles) {
      subjects.push_back(
          {.device = threaded.get(), .variant = &variant, .slow = true, .tile = tile});
    }
    for (const std::unique_ptr<Device>& device : narrower) {
      subjects.push_back(
          {.device = device.get(), .variant = &VariantsOn(*device)[i], .slow = true});
    }
    ++i;
  }
  ASSERT_FALSE(subjects.empty());
  RunCases(subjects, test::EnvironmentFlag("ENGINE_LARGE_TESTS"));
}

TEST_P(Conformance, cuda) {
  MOE_OPEN_DEVICE_OR_SKIP(const std::unique_ptr<Device> device, "cuda");
  std::vector<Subject> subjects;
  ASSERT_FALSE(VariantsOn(*device).empty()) << "the device has no variant of this op";
  for (const Variant& variant : VariantsOn(*device)) {
    if (!test::IsOn(variant)) continue;
    subjects.push_back({device.get(), &variant});
    for (const std::string_view tile : variant.tiles) {
      subjects.push_back({.device = device.get(), .variant = &variant, .tile = tile});
    }
  }
  if (subjects.empty()) GTEST_SKIP() << "this fusion is turned off, or needs another GPU";
  // Each trial copies its operands, and fresh pages for the large ones would cost more than that.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  RunCases(subjects, /*large=*/true);
}

INSTANTIATE_TEST_SUITE_P(Ops, Conformance, testing::ValuesIn(OpNames()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace moe::conformance
