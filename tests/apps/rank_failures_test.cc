// What a user sees when a rank fails, dies or stalls.

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "tests/apps/launcher.h"

namespace moe::test {
namespace {

using enum Launcher;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using testing::HasSubstr;

class RankFailures : public LaunchTest {
 protected:
  void SetUp() override { WriteInput(2, 8); }
  bool Exists(const std::string& name) const { return std::filesystem::exists(folder_ / name); }

  // Sends `signal` to one of three processes in the middle of an endless answer, and returns what
  // the other two say.
  std::vector<Outcome> Survive(size_t victim, int signal, const std::string& timeout) const {
    const Words command = {
        "generate",     Endless(),       "--raw",     "--prompt=a", "--max-tokens=100000",
        "--device=cpu", "--trace=trace", "--timeout", timeout};
    const auto processes = StartAsTorchrun({command, command, command}, 3);
    processes[0]->AwaitOutput();
    processes[victim]->Signal(signal);
    const auto start = Clock::now();
    std::vector<Outcome> outcomes;
    for (size_t rank = 0; rank < processes.size(); ++rank) {
      if (rank == victim) continue;
      EXPECT_EQ(outcomes.emplace_back(processes[rank]->Wait()).status, 1) << "rank " << rank;
    }
    EXPECT_LT(Clock::now() - start, 20s);
    EXPECT_FALSE(Exists("trace"));
    return outcomes;
  }

  const Words run_ = {"run", model_, "-i", "in", "-o", "out"};
};

TEST_F(RankFailures, AKilledProcessIsNoticedLongBeforeTheDeadline) {
  EXPECT_THAT(Survive(1, SIGKILL, "60")[0].err, testing::ContainsRegex("^engine: .*rank 1"));
}

TEST_F(RankFailures, TheOthersSpeakWhenRank0IsKilled) {
  const std::vector<Outcome> outcomes = Survive(0, SIGKILL, "60");
  for (const Outcome& outcome : outcomes) ExpectFailure(outcome, "rank 0");
}

TEST_F(RankFailures, AStalledProcessIsNoticedAtTheDeadline) {
  EXPECT_THAT(Survive(2, SIGSTOP, "3")[0].err, testing::ContainsRegex("^engine: .*rank 2"));
}

TEST_F(RankFailures, AnInterruptedProcessAbortsTheGroup) {
  EXPECT_THAT(Survive(2, SIGTERM, "60")[0].err, HasSubstr("rank 2 gave up: interrupted"));
}

TEST_F(RankFailures, AProcessThatNeverComes) {
  ExpectFailure(StartAsTorchrun({run_ + Words{"--timeout=0.5"}}, 2)[0]->Wait(), "rank");
  EXPECT_FALSE(Exists("out"));
}

TEST_F(RankFailures, Rank0ReportsTheCauseOfAnother) {
  const auto processes = StartAsTorchrun({run_, {"run", model_, "-i", "absent", "-o", "out"}}, 2);
  ExpectFailure(processes[0]->Wait(), "absent");
  EXPECT_FALSE(Exists("out"));
}

TEST_F(RankFailures, ProcessesWithDifferentSchedules) {
  const Words command = run_ + Words{"--device=cpu"};
  const auto processes =
      StartAsTorchrun({command + Words{"--chunks=1"}, command + Words{"--chunks=2"}}, 2);
  ExpectFailure(processes[0]->Wait(), "rank");
  EXPECT_FALSE(Exists("out"));
}

TEST_F(RankFailures, ThreadsReportACauseOnce) {
  const Launch launch = {kThreads, 4};
  ExpectFailure(Launched(launch, {"run", model_, "-i", "absent", "-o", "out"}), "absent");
  ExpectFailure(Launched(launch, {"generate", model_, "--raw", "--prompt-file=absent"}),
                "engine: cannot read absent");
  ExpectFailure(Launched(launch, run_ + Words{"--expert-ranks=0,1,2,3,4"}), "expert");
  ExpectFailure(Launched(launch, run_ + Words{"--expert-ranks=0,1"}), "expert");
  ExpectFailure(Launched(launch, run_ + Words{"--trace=absent/trace"}), "absent/trace");
  EXPECT_FALSE(Exists("out"));
}

TEST_F(RankFailures, MpirunReportsACauseOnce) {
  Require({kMpirun, 4});
  if (IsSkipped() || HasFailure()) return;
  const Outcome outcome = Launched({kMpirun, 4}, run_ + Words{"--ranks=2"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("engine: --ranks is 2, but the launcher started 4"));
  EXPECT_EQ(outcome.err.find("engine: "), outcome.err.rfind("engine: ")) << outcome.err;
}

TEST_F(RankFailures, ControlCEndsThreadsWithTheAnswerSoFar) {
  const Outcome outcome =
      Launched({kThreads, 3}, {"generate", Endless(), "--raw", "--prompt=a", "--max-tokens=100000"},
               {.control_c = true});
  EXPECT_EQ(outcome.status, -SIGINT);
  EXPECT_THAT(outcome.err, HasSubstr("3 ranks"));
}

TEST_F(RankFailures, AUserWhoThinksPastTheDeadlineIsNone) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  const auto chat =
      Start({"chat", model_, "--max-tokens=2", "--device=cpu", "--ranks=2", "--timeout=1.5"},
            {.input_descriptor = ends[0]});
  EXPECT_EQ(write(ends[1], "a\n", 2), 2);
  chat->AwaitOutput();
  std::this_thread::sleep_for(3s);
  EXPECT_EQ(write(ends[1], "b\n", 2), 2);
  for (const int end : ends) close(end);
  const Outcome outcome = chat->Wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 2) << outcome.err;
}

}  // namespace
}  // namespace moe::test
