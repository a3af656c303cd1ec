// What options and the environment can say of variants.

#include "tests/engine/kernels/planted.h"

namespace moe::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Wishes : public testing::Test {
 protected:
  StatusOr<std::string> With(const std::string& kernels) const {
    return LinearVariant(planted_.Options(kernels));
  }

  const ScopedVariable no_rules_{"ENGINE_KERNELS", ""};
  const Planted planted_{"cpu", {"wrong", "sound"}};
  Warnings warnings_;
};

TEST_F(Wishes, ChooseAmongTheVariants) {
  EXPECT_EQ(Must(With("")), "sound");
  EXPECT_EQ(Must(With("-sound")), "highway");
  EXPECT_EQ(Must(With("-linear:sound")), "highway");
  EXPECT_EQ(Must(With("highway")), "highway");
  EXPECT_EQ(Must(With("linear:reference")), "reference");
  EXPECT_EQ(Must(With("linear:invariant")), "invariant");
  EXPECT_OK(With("+linear:invariant").status());
  EXPECT_EQ(Must(With("invariant")), "invariant");
  EXPECT_EQ(Must(With("portable")), "reference");
  EXPECT_EQ(Must(With("portable,sound")), "sound");
  EXPECT_EQ(Must(With("+wrong")), "wrong");
  EXPECT_EQ(Must(With("+wrong,-wrong")), "sound");
  EXPECT_EQ(Must(With(" Auto, -SOUND ,\r\n")), "highway");
}

TEST_F(Wishes, ForAVariantThatFailsItsProbeFailAtOnce) {
  for (const char* name : {"wrong", "linear:wrong"}) {
    const Status refusal = Target::Open(planted_.Options(name)).status();
    EXPECT_ERROR(refusal,
                 "linear:wrong was asked for, but cannot be used in f32: its probe failed");
    EXPECT_ERROR(refusal, "rows are wrong");
  }
  EXPECT_ERROR(With("invariant,sound"), "it is not invariant");
}

TEST_F(Wishes, ThatMakeNoSenseAreRefused) {
  EXPECT_ERROR(With("fast"), "no kernel variant 'fast'; it has: highway");
  EXPECT_ERROR(With("-reference"), "no tuned kernel variant 'reference'");
  EXPECT_ERROR(With("rope:sound"), "no kernel variant 'rope:sound'");
  EXPECT_ERROR(With("matmul:sound"), "there is no op 'matmul'");
  for (const char* malformed : {"-", "--sound", "linear:", ":sound", "a:b:c"}) {
    EXPECT_ERROR(With(malformed), "expected auto, portable");
  }
  EXPECT_ERROR(With(std::string(5000, ',')), "the limit is 4096");
}

TEST_F(Wishes, OfTheEnvironmentYieldToTheOptions) {
  const ScopedVariable rules("ENGINE_KERNELS", "-wrong,-sound,-hopper");
  EXPECT_EQ(Must(With("auto")), "highway");
  EXPECT_THAT(
      warnings_.lines,
      ElementsAre(HasSubstr("ENGINE_KERNELS: this device has no tuned kernel variant 'hopper'")));
  EXPECT_EQ(Must(With("sound")), "sound");
  const ScopedVariable unknown("ENGINE_KERNELS", "hopper");
  EXPECT_ERROR(With("auto"), "ENGINE_KERNELS: this device has no kernel variant 'hopper'");
}

TEST_F(Wishes, CanSkipTheProbes) {
  TargetOptions options = planted_.Options();
  options.probes.mode = "";
  {
    const ScopedVariable skip("ENGINE_PROBES", "skip");
    EXPECT_EQ(Must(LinearVariant(options)), "wrong");
    EXPECT_EQ(planted_.state->launches, 0);
    EXPECT_EQ(Must(With("auto")), "sound");
    EXPECT_EQ(Must(LinearVariant(options)), "sound") << "what is known to be wrong stays out";
  }
  const ScopedVariable odd("ENGINE_PROBES", "sometimes");
  EXPECT_ERROR(LinearVariant(options),
               "ENGINE_PROBES is 'sometimes', expected here, child or skip");
}

TEST(Needs, AreHeldAgainstThePlatformAndTheProblem) {
  const Needs needs{.least_capability = 90,
                    .most_capability = 90,
                    .libraries = {{"blas", Version(13, 4)}},
                    .types = {DType::kBF16},
                    .alignment = 16,
                    .result_alignment = 32};
  EXPECT_EQ(needs.Unmet({"", "sm_100", 100}), "needs sm_90, and this is sm_100");
  EXPECT_EQ(needs.Unmet({"", "sm_90", 90}),
            "needs blas 13.4.0 or later, which could not be opened");
  EXPECT_EQ(needs.Unmet({"", "sm_90", 90, {{"blas", Version(13, 1, 2)}}}),
            "needs blas 13.4.0 or later, and this is 13.1.2");
  EXPECT_EQ(needs.Unmet({"", "sm_90", 90, {{"blas", Version(14, 0)}}}), "");

  const auto takes = [&](DType weights, int64_t in, int64_t out) {
    return needs.Takes(
        Problem{.op = FindOp("linear"),
                .inputs = {{nullptr, DType::kBF16, {3, in}}, {nullptr, weights, {out, in}}},
                .outputs = {{nullptr, DType::kBF16, {3, out}}},
                .activation = DType::kBF16});
  };
  EXPECT_TRUE(takes(DType::kBF16, 8, 16));
  EXPECT_FALSE(takes(DType::kF32, 8, 16));
  EXPECT_FALSE(takes(DType::kBF16, 12, 16));
  EXPECT_FALSE(takes(DType::kBF16, 8, 8));
}

}  // namespace
}  // namespace moe::test
