// Several ranks compute what one does, however they are started.

#include <numeric>

#include "tests/apps/launcher.h"
#include "tests/engine/api/fixture.h"

namespace moe::test {
namespace {

using enum Launcher;

const Words kChosen = {"--overlap", "on"};
const Words kSerial = {"--overlap", "off"};
const Words kTwoChunks = {"--chunks", "2"};
const Words kFourChunks = {"--chunks", "4"};

class Parallel : public LaunchTest, public testing::WithParamInterface<Launch> {
 protected:
  void SetUp() override { Require(GetParam()); }

  // On the CPU, where it starts at once. In f32 the devices agree to well within the tolerance.
  static Launch Alone() { return {kThreads, 1}; }

  std::vector<float> Logits(const Launch& launch, const std::string& model,
                            const Words& options) const {
    std::filesystem::remove(folder_ / "out");
    EXPECT_EQ(LaunchedOutput(
                  launch, Words{"run", model, "-i", "in", "-o", "out", "--dtype", "f32"} + options),
              "");
    const Tensors results = experimental::ReadSafetensors(folder_ / "out").value();
    const auto logits = results.Find("logits")->values<float>();
    return {logits.begin(), logits.end()};
  }

  void ExpectLogitsOfOneRank(const std::string& family, const std::vector<Words>& schedules) const {
    const std::string model = Fixture("models/" + family);
    WriteInput(5, 37);  // Ranks get unequal shares, and of eight some get none.
    const std::vector<float> wanted = Logits(Alone(), model, {});
    for (const Words& schedule : schedules) {
      EXPECT_LT(RelativeError(Logits(GetParam(), model, schedule), wanted), 1e-4)
          << family << " with " << testing::PrintToString(schedule);
    }
  }

  void ExpectTokensOfOneRank(const std::vector<Words>& schedules,
                             const std::string& transport = Transport()) const {
    const Words command = {"generate",        Endless(),     "--raw",         "--prompt-file=-",
                           "--max-tokens=16", "--dtype=f32", "--expert-load", "--json"};
    const Setting prompt = {.input = "Every expert has a rank, but not every rank has an expert."};
    const Json wanted = Json::parse(LaunchedOutput(Alone(), command, prompt));
    ASSERT_EQ(wanted["generated_ids"].size(), 16);
    // The last token is never run, and each of the others takes two experts.
    const std::vector<int> load = wanted["expert_load"][0];
    EXPECT_EQ(std::reduce(load.begin(), load.end()), 2 * (wanted["prompt_ids"].size() + 15));
    for (const Words& schedule : schedules) {
      SCOPED_TRACE(testing::PrintToString(schedule));
      const Json got = Json::parse(LaunchedOutput(GetParam(), command + schedule, prompt));
      EXPECT_EQ(got["generated_ids"], wanted["generated_ids"]);
      EXPECT_EQ(got["expert_load"], wanted["expert_load"]);
      EXPECT_EQ(got["ranks"], GetParam().ranks);
      EXPECT_EQ(got["device"], GetParam().device);
      EXPECT_EQ(got["transport"], transport);
    }
  }

 private:
  static std::string Transport() {
    if (GetParam().launcher == kThreads) return "threads";
    if (GetParam().device == "cuda") return "nccl";
    return GetParam().launcher == kMpirun ? "mpi" : "tcp";
  }
};

class OnCpus : public Parallel {};

TEST_P(OnCpus, RunGivesTheLogitsOfOneRank) {
  ExpectLogitsOfOneRank("qwen3_moe", {kChosen, kSerial, kFourChunks});
  ExpectLogitsOfOneRank("qwen2_moe", {kTwoChunks});  // It has a shared expert.
}

TEST_P(OnCpus, GenerateGivesTheTokensOfOneRank) {
  ExpectTokensOfOneRank({kChosen, kSerial, kTwoChunks});
}

INSTANTIATE_TEST_SUITE_P(Ranks, OnCpus,
                         testing::Values(Launch{kThreads, 2}, Launch{kThreads, 3},
                                         Launch{kThreads, 4}, Launch{kThreads, 8},
                                         Launch{kMpirun, 2}, Launch{kMpirun, 4},
                                         Launch{kTorchrun, 2}, Launch{kTorchrun, 3}),
                         testing::PrintToStringParamName());

// Starting on a GPU takes seconds, so the schedules are dealt out among the cases.
class OnOneGpu : public Parallel {};

TEST_P(OnOneGpu, RunGivesTheLogitsOfOneRank) {
  const bool exact = GetParam().launcher != kThreads && GetParam().ranks == 2;
  ExpectLogitsOfOneRank("qwen2_moe", {exact ? kTwoChunks + Words{"--exact-exchange"} : kTwoChunks});
}

// The prompt is launched step by step, and each later token replays a captured graph.
TEST_P(OnOneGpu, GenerateGivesTheTokensOfOneRank) {
  ExpectTokensOfOneRank({GetParam().ranks == 4 ? kSerial : kChosen});
}

TEST_P(OnOneGpu, GenerateOverPeerMemoryGivesTheTokensOfOneRank) {
  ExpectTokensOfOneRank({{"--peer-memory", "on"}}, "peer");
}

INSTANTIATE_TEST_SUITE_P(Ranks, OnOneGpu,
                         testing::Values(Launch{kThreads, 3, "cuda"}, Launch{kThreads, 4, "cuda"},
                                         Launch{kTorchrun, 2, "cuda"},
                                         Launch{kTorchrun, 4, "cuda"}),
                         testing::PrintToStringParamName());

const Words kTeamsOfTwo = {"--tensor-parallel", "2"};

class InTeams : public Parallel {};

TEST_P(InTeams, RunGivesTheLogitsOfOneRank) { ExpectLogitsOfOneRank("olmoe", {kTeamsOfTwo}); }

TEST_P(InTeams, GenerateGivesTheTokensOfOneRank) { ExpectTokensOfOneRank({kTeamsOfTwo}); }

INSTANTIATE_TEST_SUITE_P(Ranks, InTeams,
                         testing::Values(Launch{kThreads, 2}, Launch{kTorchrun, 4},
                                         Launch{kThreads, 2, "cuda"}, Launch{kTorchrun, 4, "cuda"}),
                         testing::PrintToStringParamName());

class InTwoTeams : public Parallel {};

TEST_P(InTwoTeams, ChatSamplesTheAnswersOfOneRank) {
  const Words command = {"chat",        model_,    "--max-tokens=8", "--temperature=1",
                         "--dtype=f32", "--seed=3"};
  const Setting lines = {.input = "one\ntwo\n/reset\nthree\n"};
  const std::string wanted = LaunchedOutput(Alone(), command, lines);
  EXPECT_GT(wanted.size(), 3);
  EXPECT_EQ(LaunchedOutput(GetParam(), command + kTeamsOfTwo, lines), wanted);
}

TEST_P(InTwoTeams, ATeamsTokensCountOnce) {
  const Json bench = Json::parse(
      LaunchedOutput(GetParam(), Words{"bench", "model", model_, "--prefill=2x16", "--batch=2",
                                       "--context=8", "--decode-steps=2", "--json"} +
                                     kTeamsOfTwo))["prefill"][0];
  EXPECT_NEAR(bench["tokens_per_second"].get<double>() * bench["ms"].get<double>() / 1e3,
              2 * 2 * 16, 1e-6);

  WriteFile(folder_ / "text", "Every expert has a rank, but not every rank has an expert.");
  const Words score = {"perplexity", model_, "--text=text", "--length=7", "--dtype=f32", "--json"};
  EXPECT_NEAR(Json::parse(LaunchedOutput(GetParam(), score + kTeamsOfTwo))["loss"],
              Json::parse(LaunchedOutput(Alone(), score))["loss"], 1e-4);
}

TEST_P(InTwoTeams, APlanShowsTheTeamAndItsSizeMustDivideTheRanks) {
  EXPECT_THAT(Output(Words{"plan", model_, "--device=cpu"} + kTeamsOfTwo),
              testing::AllOf(testing::HasSubstr("2 ranks in teams of 2"),
                             testing::HasSubstr("all_reduce"), testing::HasSubstr("all_gather")));
  ExpectFailure(Engine(Words{"generate", model_, "-p", "hi", "--ranks=3"} + kTeamsOfTwo),
                "--tensor-parallel is 2, which does not divide the 3 ranks");
}

INSTANTIATE_TEST_SUITE_P(Ranks, InTwoTeams, testing::Values(Launch{kThreads, 4}),
                         testing::PrintToStringParamName());

using LaunchedPerplexity = LaunchTest;

TEST_F(LaunchedPerplexity, ScoresWhatRank0AloneReads) {
  const Words score = {"perplexity",  model_,   "--text=-",   "--length=16",
                       "--dtype=f32", "--json", "--threads=1"};
  const Setting text = {.input = "Every expert has a rank, but not every rank has an expert."};
  EXPECT_NEAR(Json::parse(LaunchedOutput({kTorchrun, 2}, score, text))["loss"],
              Json::parse(LaunchedOutput({kThreads, 1}, score, text))["loss"], 1e-4);
}

TEST_F(LaunchedPerplexity, MissesItsTextBeforeItLooksForTheModel) {
  for (const Launch& launch : {Launch{kThreads, 1}, Launch{kTorchrun, 2}}) {
    EXPECT_THAT(Launched(launch, {"perplexity", "./no-model", "--text=absent"}).err,
                testing::HasSubstr("engine: cannot read absent"));
  }
}

class OnThreeRanks : public Parallel {};

TEST_P(OnThreeRanks, EveryFamilyRuns) {
  for (const char* family : {"granitemoe", "llama", "mixtral", "olmoe"}) {
    ExpectLogitsOfOneRank(family, {kTwoChunks});
  }
}

TEST_P(OnThreeRanks, ExpertsMayLieAnywhere) {
  ExpectLogitsOfOneRank("granitemoe", {{"--expert-ranks", "2,0,2,1,0"},
                                       {"--expert-ranks", "1,1,1,1,1", "--chunks", "2"}});
}

TEST_P(OnThreeRanks, ChatGivesTheAnswersOfOneRank) {
  const Words command = {"chat", model_, "--max-tokens=8", "--dtype=f32"};
  const Setting lines = {.input = "one\ntwo\n/reset\nthree\n"};
  const std::string wanted = LaunchedOutput(Alone(), command, lines);
  EXPECT_GT(wanted.size(), 3);
  EXPECT_EQ(LaunchedOutput(GetParam(), command, lines), wanted);
}

TEST_P(OnThreeRanks, BenchModelCountsTheTokensOfAllRanks) {
  const Json report = Json::parse(
      LaunchedOutput(GetParam(), {"bench", "model", model_, "--prefill=2x16", "--batch=2",
                                  "--context=8", "--decode-steps=2", "--json"}));
  EXPECT_EQ(report["ranks"], 3);
  const auto tokens = [](const Json& cell) {
    return cell["tokens_per_second"].get<double>() * cell["ms"].get<double>() / 1e3;
  };
  EXPECT_NEAR(tokens(report["prefill"][0]), 3 * 2 * 16, 1e-6);
  EXPECT_NEAR(tokens(report["decode"][0]), 3 * 2, 1e-6);
}

INSTANTIATE_TEST_SUITE_P(Ranks, OnThreeRanks, testing::Values(Launch{kThreads, 3}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace moe::test
