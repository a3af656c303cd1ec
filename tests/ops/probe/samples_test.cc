#include <cmath>

#include "ops/cpu/cpu_device.h"
#include "ops/select/probe/judge.h"
#include "ops/select/probe/probe.h"
#include "tests/ops/probe/reach.h"
#include "tests/support/status.h"

namespace moe::probe {
namespace {

using test::Must;

bool HasNumber(const Operand& result) {
  return std::ranges::any_of(result.floats, [](float x) { return std::isfinite(x) && x != 0; }) ||
         std::ranges::any_of(result.ints, [](int32_t x) { return x != 0; });
}

// A kernel that wrote only zeros, or nothing, must not pass.
TEST(Samples, GiveEveryOpResultsWorthComparing) {
  const std::unique_ptr<Device> cpu = Must(cpu::OpenDevice(1));
  const std::unique_ptr<Stream> stream = Must(cpu->CreateStream(Priority::kNormal));
  for (const OpDef& op : AllOps()) {
    if (op.collective) continue;
    const std::vector<Case> samples = SamplesOf(op.name, /*tiled=*/false);
    EXPECT_FALSE(samples.empty()) << op.name;
    for (const Case& sample : samples) {
      const Trial trial(op, sample, {DType::kBF16, DType::kBF16}, Fit::kPadded);
      const Choice reference{&cpu->kernels().VariantsOf(op.name).back()};
      for (const Operand& result : Must(trial.Run(*cpu, *stream, reference, 1))) {
        EXPECT_TRUE(HasNumber(result)) << op.name << ", " << sample.name;
      }
    }
  }
}

TEST(Samples, AreTheSameEachTime) {
  const std::vector<Case> first = SamplesOf("linear", true), second = SamplesOf("linear", true);
  ASSERT_EQ(first.size(), second.size());
  EXPECT_GT(first.size(), SamplesOf("linear", false).size());
  for (int i = 0; i < first.size(); ++i) {
    EXPECT_EQ(FirstDifferentBits(first[i].inputs[1], second[i].inputs[1]), std::nullopt);
  }
  EXPECT_TRUE(SamplesOf("no_such_op", true).empty());
}

TEST(Samples, ReachEveryTunedVariantOfTheCpu) {
  const std::unique_ptr<Device> cpu = Must(cpu::OpenDevice(1));
  EXPECT_GT(ExpectSamplesReach(cpu->kernels(), cpu->info(), /*tiled=*/false), 0);
}

TEST(Samples, LetEveryVariantOfTheCpuPassItsProbe) {
  const std::unique_ptr<Device> cpu = Must(cpu::OpenDevice(2));
  for (const Variant* variant : cpu->kernels().All()) {
    if (variant->portable) continue;
    for (const Precision precision : PrecisionsOf(*variant, cpu->info())) {
      const Verdict verdict = Probe(*cpu, *cpu, *variant, precision);
      EXPECT_TRUE(verdict.passed())
          << variant->FullName() << " in " << precision << ": " << verdict.reason;
    }
  }
}

}  // namespace
}  // namespace moe::probe
