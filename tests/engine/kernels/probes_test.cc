// Faulty variants are turned away, and probes run when and as often as they should.

#include <latch>
#include <set>
#include <thread>

#include "engine/context.h"
#include "engine/kernels/devices.h"
#include "ops/ranks/threads.h"
#include "tests/engine/kernels/planted.h"

namespace moe::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Probes : public OnEachDevice {
 protected:
  Warnings warnings_;
};

TEST_P(Probes, TurnAwayWrongNumbersStrayWritesAndFailedLaunches) {
  const Planted planted(GetParam(), {"wrong", "overrunning", "unlaunchable"});
  for (int run = 0; run < 2; ++run) ExpectRightLogits(planted.Options());
  EXPECT_THAT(warnings_.lines,
              testing::IsSupersetOf(
                  {testing::ContainsRegex("linear:wrong is not used in f32.*rows are wrong"),
                   testing::ContainsRegex("linear:overrunning .*wrote row"),
                   testing::ContainsRegex("linear:unlaunchable .*no kernel image")}));
  EXPECT_EQ(std::set(warnings_.lines.begin(), warnings_.lines.end()).size(),
            warnings_.lines.size());
}

TEST_P(Probes, InAChildTurnAwayCrashesAndHangs) {
  const Planted planted(GetParam(), {"crashing", "hanging", "wrong", "sound"});
  TargetOptions options = planted.Options("-hanging");
  options.probes.mode = "child";
  EXPECT_EQ(Must(LinearVariant(options)), "sound");
  // The sound kernels have their verdicts by now, so a short deadline cannot catch a slow one.
  options.kernels = "auto";
  options.probes.seconds = 1;
  EXPECT_EQ(Must(LinearVariant(options)), "sound");
  EXPECT_EQ(planted.state->launches, 0);
  EXPECT_THAT(
      warnings_.lines,
      // A sanitizer catches the signal, and exits.
      ElementsAre(
          testing::ContainsRegex("linear:crashing .*(crashed|ended its process|CUDA failed)"),
          HasSubstr("linear:wrong"), testing::ContainsRegex("linear:hanging .*it hung")));

  // The fixture's weights may be of another type, which takes probes of its own.
  options.kernels = "-hanging";
  options.probes.seconds = 0;
  ExpectRightLogits(options);
}

TEST_P(Probes, FallBackToThePortableVariant) {
  const Planted planted(GetParam(), {"wrong"});
  const std::string base = GetParam() == "cpu" ? "-highway" : "-cublaslt";
  EXPECT_EQ(Must(LinearVariant(planted.Options(base))),
            GetParam() == "cpu" ? "reference" : "portable");
}

TEST_P(Probes, RunOnceForSixteenThreads) {
  const Planted alone(GetParam(), {"sound"});
  Must(LinearVariant(alone.Options()));
  ASSERT_GT(alone.state->launches, 0);

  const Planted shared(GetParam(), {"sound"});
  std::latch start(16);
  {
    std::vector<std::jthread> threads(16);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        start.arrive_and_wait();
        EXPECT_EQ(LinearVariant(shared.Options()).value_or("an error"), "sound");
      });
    }
  }
  EXPECT_EQ(shared.state->launches, alone.state->launches);
  EXPECT_EQ(shared.verdicts().probes(), alone.verdicts().probes());

  TargetOptions in_bf16 = shared.Options();
  in_bf16.dtype = DType::kBF16;
  Must(LinearVariant(in_bf16));
  EXPECT_EQ(shared.state->launches, 2 * alone.state->launches);
}

TEST_P(Probes, AreNotLookedUpInAStep) {
  const Planted planted(GetParam(), {"sound"});
  const FixtureModel fixture(Fixture("models/qwen3_moe"));
  const auto context = Must(Context::Create(fixture.Load(planted.Options()), {}));
  const int64_t before = planted.verdicts().look_ups();
  ASSERT_GT(before, 0);
  for (const int64_t tokens : {5, 1, 1, 3}) {
    const Extension extension{.tokens = fixture.Part(fixture.ids, 0, 0, tokens)};
    Must(context->Step({&extension, 1}, {}));
  }
  EXPECT_EQ(planted.verdicts().look_ups(), before);
}

TEST_P(Probes, AreAllRunByAWarmUp) {
  const Planted planted(GetParam(), {"sound"});
  Must(Must(Target::Open(planted.Options())).kernels->WarmUp());
  const int64_t probes = planted.verdicts().probes();
  ExpectRightLogits(planted.Options());
  EXPECT_EQ(planted.verdicts().probes(), probes);
  EXPECT_THAT(warnings_.lines, IsEmpty());
}

TEST_P(Probes, AreDeferredWhileTheCallersStreamIsCaptured) {
  const Planted planted(GetParam(), {"sound"});
  TargetOptions options = planted.Options();
  options.probes.stream = &options;
  planted.state->capturing = true;
  EXPECT_THAT(Must(LinearVariant(options)), testing::AnyOf("reference", "portable"));
  EXPECT_THAT(warnings_.lines, ElementsAre(HasSubstr("deferred")));
  EXPECT_ERROR(Must(Target::Open(options)).kernels->WarmUp(), "being captured");
  options.kernels = "sound";
  EXPECT_ERROR(Target::Open(options), "being captured");
  EXPECT_EQ(planted.verdicts().probes(), 0);
  EXPECT_EQ(planted.state->launches, 0);

  planted.state->capturing = false;
  EXPECT_EQ(Must(LinearVariant(options)), "sound");
  planted.state->capturing = true;
  EXPECT_EQ(Must(LinearVariant(options)), "sound");
}

TEST_P(Probes, ThatRunOutOfMemoryAreTriedAgain) {
  const Planted planted(GetParam(), {"starved", "sound"});
  EXPECT_EQ(Must(LinearVariant(planted.Options())), "sound");
  const auto device = Must(moe::OpenDevice(planted.kind));
  EXPECT_FALSE(planted.verdicts().Find(*device->kernels().Find("linear", "starved"),
                                       {DType::kF32, DType::kF32}));
}

MOE_RUN_ON_EACH_DEVICE(Probes);

TEST(ProbesOnAGpu, AreDeferredWithinOurOwnCapture_cuda) {
  MOE_OPEN_DEVICE_OR_SKIP(const auto device, "cuda");
  const Planted planted("cuda", {"sound"});
  const auto stream = Must(device->CreateStream(Priority::kNormal));
  EXPECT_OK(stream->Capture([&] {
    EXPECT_EQ(LinearVariant(planted.Options()).value_or("an error"), "portable");
    return OkStatus();
  }));
  EXPECT_EQ(planted.verdicts().probes(), 0);
  EXPECT_EQ(Must(LinearVariant(planted.Options())), "sound");
}

TEST(ACapture, EndsWhenTheHostRunsOutOfMemory_cuda) {
  MOE_OPEN_DEVICE_OR_SKIP(const auto device, "cuda");
  const auto stream = Must(device->CreateStream(Priority::kNormal));
  EXPECT_THROW(stream->Capture([]() -> Status { throw std::bad_alloc(); }).IgnoreError(),
               std::bad_alloc);
  EXPECT_OK(stream->Synchronize());
}

TEST(ProbesOnTheCpu, WaitForNoOtherStreamAndDrawNoRandomNumber) {
  const Planted planted("cpu", {"sound"});
  const Target target = Must(Target::Open(planted.Options()));
  std::latch probed(1);
  const Kernel blocking{[&](Stream&, const Call&) {
    probed.wait();
    return OkStatus();
  }};
  const auto busy = Must(target.device->CreateStream(Priority::kNormal));
  Must(busy->Launch(blocking, {}));
  // NOLINTBEGIN(cert-msc30-c,cert-msc32-c,cert-msc50-cpp,cert-msc51-cpp,concurrency-mt-unsafe)
  std::srand(7);
  const int first = std::rand();
  std::srand(7);
  EXPECT_OK(target.kernels->WarmUp());
  EXPECT_EQ(std::rand(), first);
  // NOLINTEND(cert-msc30-c,cert-msc32-c,cert-msc50-cpp,cert-msc51-cpp,concurrency-mt-unsafe)
  probed.count_down();
  EXPECT_OK(busy->Synchronize());
}

TEST(ProbesInAChild, NeedAProgramThatServesThem) {
  const Planted planted("cpu", {"sound"});
  TargetOptions options = planted.Options();
  options.probes.mode = "child";
  options.probes.command.back() = "wrong";
  EXPECT_ERROR(LinearVariant(options), "is of another build");
  options.probes.command = {"/bin/true"};
  EXPECT_ERROR(LinearVariant(options), "/bin/true does not serve probes");
  options.probes.command = {"/no/such/program"};
  EXPECT_ERROR(LinearVariant(options), "cannot start /no/such/program");
  EXPECT_EQ(planted.verdicts().probes(), 0);
}

std::array<StatusOr<std::string>, 2> LinearVariantsOfRanks(std::array<TargetOptions, 2> options) {
  const auto group = Must(CreateThreadRanks(2, std::chrono::seconds(60)));
  std::array<StatusOr<std::string>, 2> chosen;
  const auto choose = [&](int rank) {
    options[rank].ranks = group[rank];
    const StatusOr<Target> target = Target::Open(options[rank]);
    if (!target.ok()) return StatusOr<std::string>(target.status());
    const Tensor matrix{nullptr, DType::kF32, {8, 8}};
    const Problem problem{FindOp("linear"), {}, {matrix, matrix, {}}, {matrix}};
    return StatusOr<std::string>(Must(target->kernels->selector().Select(problem)).ToText());
  };
  std::jthread peer([&] { chosen[1] = choose(1); });
  chosen[0] = choose(0);
  peer.join();
  return chosen;
}

TEST(ProbesOnRanks, LeaveOnlyWhatAllCanUse) {
  const Planted planted("cpu", {"wrong", "sound"});
  const auto both = [&](const std::string& first, const std::string& second) {
    return LinearVariantsOfRanks({planted.Options(first), planted.Options(second)});
  };
  for (const auto& chosen : both("auto", "auto")) EXPECT_EQ(Must(chosen), "sound");
  for (const auto& chosen : both("auto", "-sound")) EXPECT_EQ(Must(chosen), "highway");
  // For rank 0 it is as if the probe had passed.
  for (const auto& chosen : both("+wrong", "auto")) EXPECT_EQ(Must(chosen), "sound");
  for (const auto& chosen : both("sound", "auto"))
    EXPECT_ERROR(chosen, "disagree in the kernels asked for");
  for (const auto& chosen : both("auto", "wrong"))
    EXPECT_ERROR(chosen, "linear:wrong was asked for");
}

}  // namespace
}  // namespace moe::test
