// What a user sees when a rank fails, dies or stalls.

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "engine/experimental/tools.h"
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

  // Two processes that were given different commands must say `cause`, and nothing else.
  void ExpectDisagreement(const Words& first, const Words& second, const std::string& cause) const {
    const Words cpu = {"--device=cpu"};
    const Outcome outcome = StartAsTorchrun({first + cpu, second + cpu}, 2)[0]->Wait();
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(outcome.err, "engine: " + cause + "\n");
    EXPECT_FALSE(Exists("out"));
  }

  // Runs `command` on two ranks, into a pipe that stays full for longer than their deadline.
  void ExpectPatienceWithReader(const Words& command) const {
    const std::string expected =
        Output(command + Words{"--device=cpu", "--ranks=2"}, {.input = "a\nb\n"});
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
    const std::string filling(fcntl(ends[1], F_GETPIPE_SZ), ' ');
    ASSERT_EQ(write(ends[1], filling.data(), filling.size()), std::ssize(filling));
    const auto process = Start(command + Words{"--device=cpu", "--ranks=2", "--timeout=1.5"},
                               {.input = "a\nb\n", .output = ends[1]});
    close(ends[1]);
    std::this_thread::sleep_for(3s);
    std::string text;
    std::array<char, 4096> block{};
    for (ssize_t count = 0; (count = read(ends[0], block.data(), block.size())) > 0;)
      text.append(block.data(), count);
    close(ends[0]);
    const Outcome outcome = process->Wait();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(text.substr(filling.size()), expected);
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
  ExpectFailure(processes[0]->Wait(), "engine: rank 1 gave up: 'absent'");
  EXPECT_FALSE(Exists("out"));
}

TEST_F(RankFailures, ACauseThatAllProcessesShareIsRank0sOwn) {
  const Words command = {"run", model_, "-i", "absent", "-o", "out"};
  ExpectFailure(StartAsTorchrun({command, command, command}, 3)[0]->Wait(), "engine: 'absent'");
}

TEST_F(RankFailures, ProcessesWithDifferentSchedules) {
  const Words command = run_ + Words{"--device=cpu"};
  const auto processes =
      StartAsTorchrun({command + Words{"--chunks=1"}, command + Words{"--chunks=2"}}, 2);
  ExpectFailure(processes[0]->Wait(), "rank");
  EXPECT_FALSE(Exists("out"));
}

TEST_F(RankFailures, ProcessesWithDifferentModelsOfOneShape) {
  const std::string other = Patched("other", "config.json", {{"rms_norm_eps", 0.01}});
  ExpectDisagreement(run_, {"run", other, "-i", "in", "-o", "out"},
                     "ranks 0 and 1 disagree in the model's graph or its settings");

  const std::string tuned = Patched("tuned", "config.json", Json::object());
  const std::filesystem::path weights = folder_ / "tuned/model.safetensors";
  std::string bytes = ReadFile(weights);
  std::fill(bytes.end() - 4096, bytes.end(), '\0');
  std::filesystem::remove(weights);
  WriteFile(weights, bytes);
  ExpectDisagreement(run_, {"run", tuned, "-i", "in", "-o", "out"},
                     "ranks 0 and 1 disagree in the model's weights");
}

TEST_F(RankFailures, AFolderAndItsImportAreOneModel) {
  for (const char* family : {"models/granitemoe", "models/qwen2_moe"}) {
    Output({"import", Fixture(family), "-o", "m.moe"});
    const Words rest = {"-i", "in", "-o", "out", "--device=cpu"};
    for (const auto& process :
         StartAsTorchrun({Words{"run", Fixture(family)} + rest, Words{"run", "m.moe"} + rest}, 2)) {
      const Outcome outcome = process->Wait();
      EXPECT_EQ(outcome.status, 0) << outcome.err;
    }
  }
}

TEST_F(RankFailures, ProcessesWithDifferentInputsOrOptions) {
  const Tokens ids(16, 1);
  experimental::WriteSafetensors(folder_ / "ones", {{"input_ids", {ids.data(), kInt32, {2, 8}}}})
      .value();
  ExpectDisagreement(run_, {"run", model_, "-i", "ones", "-o", "out"},
                     "ranks 0 and 1 disagree in the values of their inputs");
  ExpectDisagreement(run_, run_ + Words{"--dtype=f32"},
                     "ranks 0 and 1 disagree in the compute type: bf16 against f32");
  const std::string advice = ": 1 of 2 got it; give it to all or to none";
  ExpectDisagreement(run_, run_ + Words{"--record-routing"},
                     "ranks disagree in --record-routing" + advice);
  ExpectDisagreement(run_, run_ + Words{"--trace=trace"}, "ranks disagree in --trace" + advice);
}

TEST_F(RankFailures, WrongUsageOfSchedulesAndTraces) {
  ExpectFailure(Engine(run_ + Words{"--trace=./out"}), "same file", 2);
  ExpectFailure(Engine(run_ + Words{"--chunks=2", "--overlap=off"}), "excludes --chunks", 2);
  for (const char* list : {"0,,0,0,0,0", "0,0,0,0,0,", ""}) {
    ExpectFailure(Engine(run_ + Words{"--expert-ranks", list}), "got '' for expert", 2);
  }
  ExpectFailure(Engine({"generate", model_, "-p", "a", "--trace=absent/trace"}),
                "cannot write --trace");
}

TEST_F(RankFailures, OneRankChecksTheTableOfExpertsToo) {
  ExpectFailure(Engine(run_ + Words{"--expert-ranks=0,0"}), "has 2 entries");
  ExpectFailure(Engine({"plan", model_, "--expert-ranks=0,0,1,0,0"}), "placed on rank 1");
  EXPECT_EQ(Engine(run_ + Words{"--expert-ranks=0,0,0,0,0"}).status, 0);
}

TEST_F(RankFailures, ASlowReaderIsNone) {
  ExpectPatienceWithReader({"generate", Endless(), "--raw", "--prompt=a", "--max-tokens=8"});
  ExpectPatienceWithReader({"chat", model_, "--max-tokens=4"});
}

TEST_F(RankFailures, AnIdleChatReportsADeadProcess) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  const Words command = {"chat", model_, "--max-tokens=1", "--device=cpu"};
  const auto processes = StartAsTorchrun({command, command}, 2, {.input_descriptor = ends[0]});
  EXPECT_EQ(write(ends[1], "a\n", 2), 2);
  processes[0]->AwaitOutput();
  std::this_thread::sleep_for(500ms);
  processes[1]->Signal(SIGKILL);
  const Outcome outcome = processes[0]->Wait();
  for (const int end : ends) close(end);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, testing::ContainsRegex("engine: .*rank 1"));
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
