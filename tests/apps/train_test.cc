// `train`: its curve, its checkpoints, and the ways in which it can be stopped.

#include <unistd.h>

#include <csignal>

#include "engine/experimental/tools.h"
#include "tests/apps/training.h"

namespace moe::test {
namespace {

using enum Launcher;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

constexpr int kForEver = 1'000'000;
const Tokens kProbe = {4, 70, 200, 9};

class TrainCommand : public TrainingTest {
 protected:
  // Of four ranks, one gets no row.
  const Words small_ = {"--batch=3", "--length=16", "--lr=0.003", "--warmup=2",
                        "--balance-loss=0.1"};
  const std::string prose_ = WriteProse("prose", 4);
};

TEST_F(TrainCommand, FollowsTheCurveOfTransformers) {
  const Tensors fixture =
      experimental::ReadSafetensors(Fixture("gradients/training.safetensors")).value();
  const auto ids = fixture.Find("input_ids")->values<int32_t>();
  // As in make_training.py, whose cosine ends two steps after its last.
  const std::vector<Json> log = Train(
      WriteIds("ids", {ids.begin(), ids.end()}, 80), 22,
      {"--no-shuffle", "--batch=4", "--lr=2e-3", "--beta1=0.85", "--beta2=0.98", "--epsilon=1e-6",
       "--weight-decay=0.1", "--clip=4", "--warmup=3", "--schedule=cosine"});
  const auto wanted = fixture.Find("granitemoe.losses")->values<float>();
  for (int step = 0; step < 20; ++step) {
    EXPECT_NEAR(log[step]["loss"], wanted[4 * step], 1e-3) << step;
    EXPECT_NEAR(log[step]["gradient_norm"], wanted[4 * step + 1], 1e-2) << step;
  }
}

TEST_F(TrainCommand, MicroBatchesEqualOneBatchThoughTheirTargetsDiffer) {
  Write("uneven.jsonl", "{\"input_ids\": [1, 2, 3, 4, 5, 6, 7, 8]}\n{\"input_ids\": [9, 8]}\n");
  const Words options = {"--batch=3", "--length=8", "--optimizer=sgd", "--lr=0.1", "--clip=0"};
  const std::vector<Json> whole = Train("uneven.jsonl", 3, options);
  for (const Words& saving : {Words{"--micro-batch=1"}, {"--micro-batch=2", "--recompute"}}) {
    const std::vector<Json> parts = Train("uneven.jsonl", 3, options + saving);
    for (const char* key : {"loss", "gradient_norm"}) {
      EXPECT_THAT(ColumnOf(parts, key), Pointwise(DoubleNear(1e-3), ColumnOf(whole, key))) << key;
    }
  }
}

TEST_F(TrainCommand, AnFp8RunIsNearThePlainOneAndResumesWithItsRecipe) {
  const Words options = small_ + Words{"--fp8=delayed", "--amax-history=2"};
  const std::vector<double> plain = ColumnOf(Train(prose_, 4, small_));
  const std::vector<double> curve = ColumnOf(Train(prose_, 4, options));
  EXPECT_NE(curve, plain);
  EXPECT_THAT(curve, Pointwise(DoubleNear(0.1), plain));
  const std::string whole = ReadFile(folder_ / "out.moe");
  Train(prose_, 2, options);
  Train(prose_, 4, {"--resume"});
  EXPECT_TRUE(ReadFile(folder_ / "out.moe") == whole);
  EXPECT_EQ(Train(prose_, 5, {"--resume", "--fp8=block"}).size(), 5);
  ExpectFailure(
      Engine({"train", model_, "--data", prose_, "--steps=1", "-o", "new.moe", "--amax-history=2"}),
      "needs --fp8 delayed");
}

TEST_F(TrainCommand, AResumeIsExactAndKeepsTheSettings) {
  const Words options = small_ + Words{"--seed=7", "--freeze=*norm*", "--weight-decay=0.1"};
  const std::vector<double> curve = ColumnOf(Train(prose_, 10, options));
  const std::string whole = ReadFile(folder_ / "out.moe");
  Train(prose_, 5, options);
  std::filesystem::copy(folder_ / "out.moe", folder_ / "five.moe");
  Write("log", ReadFile(folder_ / "log") + "{\"step\": 6, \"loss\": 0}\n{\"st");
  const Words rest = {"--data", prose_, "--steps=10", "--resume", "--threads=1", "--device=cpu"};
  Output(Words{"train", model_, "-o", "out.moe", "--log=log"} + rest);
  EXPECT_EQ(ColumnOf(Log()), curve);
  EXPECT_TRUE(ReadFile(folder_ / "out.moe") == whole);
  Output(Words{"train", "five.moe", "-o", "other.moe"} + rest);
  EXPECT_TRUE(ReadFile(folder_ / "other.moe") == whole);

  EXPECT_EQ(Train(prose_, 11, {"--resume", "--lr=0.5"}).back()["lr"], 0.5);
}

TEST_F(TrainCommand, ResumesWhatTheLibrarySaved) {
  Trainer trainer =
      Trainer::Create(Checkpoint::Open(model_).value(),
                      {.max_tokens = 4, .optimiser = Optimiser{.learning_rate = 0.25}},
                      {.device = "cpu"})
          .value();
  trainer.Forward({{"input_ids", {kProbe.data(), kInt32, {4}}}}).value();
  trainer.Backward().value();
  trainer.Update().value();
  trainer.Save(folder_ / "out.moe", {.note = "not ours"}).value();
  const std::vector<Json> log = Train(prose_, 2, {"--resume", "--length=8"});
  EXPECT_THAT(ColumnOf(log, "step"), ElementsAre(2));
  EXPECT_THAT(ColumnOf(log, "lr"), ElementsAre(0.25));
}

TEST_F(TrainCommand, EvaluatesWithoutChangingTheCurve) {
  const std::vector<double> curve = ColumnOf(Train(prose_, 5, small_));
  WriteIds("held", {4, 70, 200, 9, 1, 2, 3, 4, 8, 8, 8, 8, 9, 7, 5, 3}, 4);
  const std::vector<Json> log =
      Train(prose_, 5, small_ + Words{"--eval-data=held", "--eval-every=2"});
  EXPECT_EQ(ColumnOf(log), curve);
  for (const Json& entry : log) {
    EXPECT_EQ(entry.contains("eval_loss"), entry["step"] != 1 && entry["step"] != 3) << entry;
  }
  const Json again = JsonOutput({"train", "out.moe", "--data=held", "--steps=1", "--batch=4", "-o",
                                 "b.moe", "--log=-", "--dtype=f32", "--device=cpu"});
  EXPECT_NEAR(log.back()["eval_loss"], again["loss"], 1e-5);
}

TEST_F(TrainCommand, AKillLosesNothingThatWasSaved) {
  Train(prose_, 3, small_);
  // Saving is much of a step, so some of the kills come during a save.
  for (int kill = 0; kill < 6; ++kill) {
    const size_t logged = Log().size();
    const auto process =
        Start(Command(prose_, kForEver, {"--resume", "--save-every=1", "--device=cpu"}));
    AwaitSteps(logged + 2);
    usleep(500 * kill);
    process->Signal(SIGKILL);
    process->Wait();
    EXPECT_GE(SavedSteps() + 1, Log().size());
  }
  const int steps = static_cast<int>(SavedSteps()) + 1;
  const std::vector<double> resumed = ColumnOf(Train(prose_, steps, {"--resume"}));
  EXPECT_EQ(resumed, ColumnOf(Train(prose_, steps, small_)));
}

TEST_F(TrainCommand, AStepThatIsNotFiniteIsSkippedAndLogged) {
  const Outcome outcome = Engine(Command(
      prose_, 3, {"--length=8", "--optimiser=sgd", "--lr=1e38", "--clip=0", "--device=cpu"}));
  EXPECT_THAT(outcome.err, HasSubstr("step 2 is skipped"));
  EXPECT_EQ(Log().at(0)["skipped"], false);
  EXPECT_EQ(Log().at(2)["skipped"], true);
  EXPECT_TRUE(Log().at(2)["gradient_norm"].is_null());
}

TEST_F(TrainCommand, LearnsTextFromABareConfig) {
  std::filesystem::copy(model_ + "/config.json", folder_ / "config.json");
  Write("abc", "abcdefgh abcdefgh abcdefgh abcdefgh abcdefgh abcdefgh");
  const Outcome outcome =
      Engine({"train", "config.json", "--data=abc", "--steps=40", "--lr=0.02", "--batch=2",
              "--length=16", "-o", "new.moe", "--weights-only", "--threads=1"});
  EXPECT_THAT(outcome.err,
              testing::ContainsRegex("step 40/40: loss .*tokens/s, expert balance .* left\n"));
  EXPECT_EQ(Output({"generate", "new.moe", "--raw", "-p", "abc", "--max-tokens=8"}), "defgh ab\n");
}

TEST_F(TrainCommand, ExportGivesAFolderOfTheSameModel) {
  Train(prose_, 2, small_);
  const std::vector<float> logits = LogitsOf("out.moe", kProbe);
  EXPECT_NE(logits, LogitsOf(model_, kProbe));
  Output({"export", "out.moe", "-o", "folder"});
  Output({"import", "folder", "-o", "again.moe"});
  EXPECT_EQ(LogitsOf("again.moe", kProbe), logits);
  EXPECT_EQ(ReadFile(folder_ / "folder/tokenizer.json"), ReadFile(model_ + "/tokenizer.json"));
  Output({"export", "out.moe", "-o", "half", "--dtype=bf16"});
  EXPECT_THAT(ReadFile(folder_ / "half/model.safetensors"), HasSubstr("\"BF16\""));
  ExpectFailure(Engine({"export", "folder", "-o", "./folder"}), "would overwrite");
}

TEST_F(TrainCommand, DestroysNothingAndChecksFirst) {
  ExpectFailure(Engine(Command(prose_, 2, {"--resume"})), "nothing to resume");
  Train(prose_, 2, small_);
  const std::string checkpoint = ReadFile(folder_ / "out.moe");
  ExpectFailure(Engine(Command(prose_, 2)), "is a checkpoint at step 2; pass --resume");
  ExpectFailure(Engine(Command(prose_, 1, {"--resume"})), "past --steps 1");
  ExpectFailure(Engine(Command(prose_, 3, {"--resume", "--freeze=nothing"})), "'nothing'");
  const Words start = {"train", model_, "--data", prose_, "--steps=1"};
  ExpectFailure(Engine(start + Words{"-o", "no/out.moe"}), "cannot write --output");
  ExpectFailure(Engine(start + Words{"-o", prose_}), "would overwrite");
  ExpectFailure(Engine(start + Words{"-o", "b.moe", "--log", prose_}), "would overwrite");
  ExpectFailure(Engine(start + Words{"-o", "b.moe", "--log=b.moe"}), "would overwrite");
  for (const char* option :
       {"--lr=nan", "--length=1", "--batch=0", "--beta2=1", "--eval-every=1"}) {
    ExpectFailure(Engine(Command(prose_, 3, {option})), "--help", 2);
  }
  EXPECT_TRUE(ReadFile(folder_ / "out.moe") == checkpoint);
  EXPECT_EQ(Log().size(), 2);

  const std::vector<float> logits = LogitsOf("out.moe", kProbe);
  Train(prose_, 2, {"--resume", "--weights-only"});
  EXPECT_EQ(LogitsOf("out.moe", kProbe), logits);
  ExpectFailure(Engine(Command(prose_, 3, {"--resume"})), "weights alone");
}

TEST_F(TrainCommand, ALogThatCannotBeWrittenStopsTheRunAfterASave) {
  const Outcome outcome = Engine({"train", model_, "--data", prose_, "--steps=9", "-o", "out.moe",
                                  "--length=8", "--log=/dev/full"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("cannot write --log"));
  EXPECT_EQ(SavedSteps(), 1);
}

TEST_F(TrainCommand, AFailedSaveNamesTheLastGoodOne) {
  const auto process =
      Start(Command(prose_, kForEver, small_ + Words{"--save-every=1", "--device=cpu"}));
  AwaitSteps(2);
  process->LimitFileSize(256 << 10);
  const Outcome outcome = process->Wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("out.moe is whole, at step " + std::to_string(SavedSteps())));
}

TEST_F(TrainCommand, ASignalSavesOnAnyNumberOfThreads) {
  for (const auto& [signal, ranks] : {std::pair(SIGINT, "--ranks=1"), {SIGTERM, "--ranks=3"}}) {
    std::filesystem::remove(folder_ / "log");
    const auto process = Start(Command(
        prose_, kForEver, small_ + Words{ranks, "--overwrite", "--weights-only", "--device=cpu"}));
    AwaitSteps(2);
    process->Signal(signal);
    const Outcome outcome = process->Wait();
    EXPECT_EQ(outcome.status, -signal);
    EXPECT_THAT(outcome.err, HasSubstr("add --resume to go on"));
    EXPECT_EQ(SavedSteps(), Log().size());
  }
}

TEST_F(TrainCommand, ASignalToOneProcessSavesAndStopsAll) {
  const auto processes =
      StartAsTorchrun(std::vector(2, Command(prose_, kForEver, small_ + Words{"--device=cpu"})), 2);
  AwaitSteps(2);
  processes[1]->Signal(SIGINT);
  EXPECT_EQ(processes[0]->Wait().status, 1);
  EXPECT_EQ(processes[1]->Wait().status, -SIGINT);
  EXPECT_EQ(SavedSteps(), Log().size());
}

TEST_F(TrainCommand, ProcessesMustHaveTheSameData) {
  const Words options = small_ + Words{"--device=cpu"};
  const auto processes = StartAsTorchrun(
      {Command(prose_, 2, options), Command(WriteProse("other", 5), 2, options)}, 2);
  ExpectFailure(processes[0]->Wait(), "ranks disagree in the contents of --data");
}

TEST_F(TrainCommand, TensorTeamsGiveTheCurveOfOneRankAndAnExportOfTheSameModel) {
  const std::vector<Json> wanted = Train(prose_, 4, small_);
  const std::vector<float> logits = LogitsOf("out.moe", kProbe);
  const Words teams = small_ + Words{"--tensor-parallel=2"};
  Train(prose_, 2, teams, {kThreads, 4});
  const std::vector<Json> log = Train(prose_, 4, teams + Words{"--resume"}, {kTorchrun, 2});
  EXPECT_THAT(ColumnOf(log), Pointwise(DoubleNear(1e-3), ColumnOf(wanted)));
  Output({"export", "out.moe", "-o", "exported"});
  EXPECT_THAT(LogitsOf("exported", kProbe), Pointwise(FloatNear(1e-2), logits));
}

class TrainOnRanks : public TrainCommand, public testing::WithParamInterface<Launch> {
 protected:
  void SetUp() override { Require(GetParam()); }
};

TEST_P(TrainOnRanks, GivesTheCurveOfOneRankAndResumesOnAnother) {
  const Words options = small_ + Words{"--eval-data", prose_, "--eval-every=1"};
  const std::vector<Json> wanted = Train(prose_, 6, options);
  const std::vector<float> logits = LogitsOf("out.moe", kProbe);
  Train(prose_, 4, options, GetParam());
  const std::vector<Json> log = Train(prose_, 6, options + Words{"--resume"}, {kThreads, 3});
  for (const char* key : {"step", "loss", "balance_loss", "imbalance", "eval_loss"}) {
    EXPECT_THAT(ColumnOf(log, key), Pointwise(DoubleNear(1e-3), ColumnOf(wanted, key))) << key;
  }
  EXPECT_THAT(LogitsOf("out.moe", kProbe), Pointwise(FloatNear(1e-2), logits));
}

INSTANTIATE_TEST_SUITE_P(Ranks, TrainOnRanks,
                         testing::Values(Launch{kThreads, 2}, Launch{kThreads, 4},
                                         Launch{kMpirun, 2}, Launch{kMpirun, 4},
                                         Launch{kThreads, 1, "cuda"}, Launch{kThreads, 2, "cuda"},
                                         Launch{kTorchrun, 2, "cuda"},
                                         Launch{kTorchrun, 4, "cuda"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace moe::test
