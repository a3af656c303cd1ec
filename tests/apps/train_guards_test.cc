// What `train` does to keep a user from losing work, or from getting another run than was meant.

#include <algorithm>
#include <cmath>

#include "tests/apps/training.h"

namespace moe::test {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class TrainGuards : public TrainingTest {
 protected:
  Outcome Try(int steps, const Words& options = {}, const Setting& setting = {}) const {
    return Engine(Command(ids_, steps, Words{"--device=cpu"} + options), setting);
  }
  Outcome TryModel(const std::string& model, int steps, const Words& options = {}) const {
    Words command = Command(ids_, steps, Words{"--device=cpu"} + options);
    command[1] = model;
    return Engine(command);
  }
  std::string Saved() const { return ReadFile(folder_ / "out.moe"); }

  const std::string ids_ = WriteIds("ids", {5, 6, 7, 8, 90, 3, 200, 1}, 2);
};

TEST_F(TrainGuards, ADivergedRunLeavesTheLastGoodSave) {
  Train(ids_, 2);
  const std::string good = Saved();
  // Step 3 wrecks the weights. It is the last, or is followed by a save, or by skipped steps.
  for (const auto& [steps, every, ranks] : {std::tuple(3, "0", 1), {4, "2", 1}, {99, "1", 2}}) {
    const Outcome outcome =
        Launched({Launcher::kThreads, ranks},
                 Command(ids_, steps, {"--resume", "--lr=1e30", "--save-every", every}));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr("the last good save is out.moe at step 2"));
    EXPECT_TRUE(Saved() == good);
    EXPECT_EQ(Log().size(), std::min(steps, 3 + 5));
  }
  EXPECT_THAT(ColumnOf(Train(ids_, 4, {"--resume"}), "step"), ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(Log().back()["skipped"], false);
  EXPECT_THAT(Try(1, {"--overwrite", "--lr=1e30"}).err, HasSubstr("nothing was saved"));
  EXPECT_EQ(SavedSteps(), 4);
}

TEST_F(TrainGuards, IsolatedSkipsGoOn) {
  const std::string untied = Patched("untied", "config.json", {{"tie_word_embeddings", false}});
  Trainer trainer =
      Trainer::Create(Checkpoint::FromConfig(folder_ / untied / "config.json", 0).value(),
                      {.max_tokens = 4}, {.device = "cpu"})
          .value();
  // Every other row has the id 90, whose embedding is spoilt.
  for (const ParameterInfo& parameter : trainer.parameters()) {
    const std::string name(parameter.name);
    if (name.find("embed") == std::string::npos) continue;
    std::vector<float> table = trainer.Parameter(name).value();
    table[90 * parameter.shape[1]] = NAN;
    trainer.SetParameter(name, table).value();
  }
  trainer.Save(folder_ / "spoilt.moe", {.weights_only = true}).value();
  const Outcome outcome =
      TryModel("spoilt.moe", 12, {"--batch=1", "--no-shuffle", "--save-every=2"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("skipped 6 steps"));
  EXPECT_EQ(SavedSteps(), 12);
}

TEST_F(TrainGuards, CheckingASaveChangesNoBit) {
  const std::vector<double> curve = ColumnOf(Train(ids_, 4, {"--bias-rate=0.1"}));
  const std::vector<float> logits = LogitsOf("out.moe", {5, 6});
  EXPECT_EQ(ColumnOf(Train(ids_, 4, {"--bias-rate=0.1", "--save-every=1"})), curve);
  EXPECT_EQ(LogitsOf("out.moe", {5, 6}), logits);
}

TEST_F(TrainGuards, ASaveThatCannotFitIsRefusedBeforeTheFirstStep) {
  for (const Words& options :
       {Words{}, {"--optimiser=sgd", "--freeze=*embed*"}, {"--weights-only"}}) {
    Train(ids_, 1, options);
    const rlim_t bytes = Saved().size();
    const Words again = options + Words{"--overwrite"};
    ExpectFailure(Try(2, again, {.file_size = bytes * 2 / 3}), "a save takes");
    EXPECT_EQ(Log().size(), 1);
    EXPECT_EQ(Try(1, again, {.file_size = bytes}).status, 0);
  }
}

TEST_F(TrainGuards, NotesWhatTheConfigAsksForInVain) {
  EXPECT_THAT(Try(1).err, Not(HasSubstr("note:")));
  const std::string noisy = Patched("noisy", "config.json",
                                    {{"attention_dropout", 0.1},
                                     {"router_jitter_noise", 0.0},
                                     {"output_router_logits", true},
                                     {"router_aux_loss_coef", 0.02}});
  const Outcome outcome = TryModel(noisy, 1, {"--overwrite", "--warmup=2", "--bias-rate=0.1"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("config's attention_dropout 0.1, router_aux_loss_coef 0.02;"));
  EXPECT_THAT(outcome.err, HasSubstr("--warmup 2 is longer than --steps 1"));
  EXPECT_THAT(outcome.err, HasSubstr("`export` will refuse"));
}

TEST_F(TrainGuards, ARouterThatHasItsBiasAlreadyStaysExportable) {
  for (const std::string family : {"deepseek_v3", "glm4_moe"}) {
    const Outcome outcome =
        Engine({"train", Fixture("models/" + family), "--data", WriteIds("few", {5, 6, 7, 8}, 1),
                "--steps=1", "--bias-rate=0.1", "--device=cpu", "-o", family + ".moe"});
    EXPECT_THAT(outcome.err, Not(HasSubstr("`export` will refuse")));
    EXPECT_EQ(Engine({"export", family + ".moe", "-o", family}).status, 0);
  }
}

TEST_F(TrainGuards, TheLogNeverReplacesTheTokenizerBesideAConfig) {
  const std::string copy = Patched("copy", "tokenizer.json", Json::object());
  const std::string tokenizer = ReadFile(copy + "/tokenizer.json");
  ExpectFailure(Engine({"train", "copy/config.json", "--data", ids_, "--steps=1", "-o", "out.moe",
                        "--log=copy/tokenizer.json"}),
                "would overwrite");
  EXPECT_EQ(ReadFile(copy + "/tokenizer.json"), tokenizer);
}

TEST_F(TrainGuards, AConfigGuardsOnlyTheFilesThatAreBesideIt) {
  Write("alone.json", ReadFile(model_ + "/config.json"));
  const Outcome outcome = Engine({"train", "alone.json", "--data", WriteIds("few", {5, 6, 7, 8}, 1),
                                  "--steps=1", "--device=cpu", "-o", "model.safetensors"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST_F(TrainGuards, OnlyAnEmptyOutputIsReplacedUnasked) {
  Write("out.moe", "my notes");
  ExpectFailure(Try(1), "out.moe exists; pass --overwrite");
  EXPECT_EQ(Saved(), "my notes");
  Write("out.moe", "");
  EXPECT_EQ(Try(1, {"--weights-only"}).status, 0);
  ExpectFailure(Try(1), "out.moe exists; pass --overwrite");
  EXPECT_EQ(Try(1, {"--overwrite"}).status, 0);
}

TEST_F(TrainGuards, TheLastSaveComesBeforeTheEvaluation) {
  EXPECT_THAT(Try(2, {"--eval-data", ids_}).err, ContainsRegex("wrote out.moe.*held-out loss"));
  EXPECT_THAT(ColumnOf(Log(), "step"), ElementsAre(1, 2));
  EXPECT_TRUE(Log().back().contains("eval_loss"));
}

TEST_F(TrainGuards, AResumeRefusesAnotherModelAndNeedsNone) {
  Train(ids_, 1, {"--bias-rate=0.1"});
  const std::string wider = Patched("wider", "config.json", {{"intermediate_size", 256}});
  for (const std::string& other : Words{Fixture("models/mixtral"), wider + "/config.json"}) {
    ExpectFailure(TryModel(other, 2, {"--resume"}), "which is another model");
  }
  int steps = 1;
  for (const std::string& model : Words{model_, model_ + "/config.json", "absent", "owner/name"}) {
    const Outcome outcome = TryModel(model, ++steps, {"--resume"});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr("takes the model from out.moe, not from " + model));
  }
}

TEST_F(TrainGuards, MessagesSayWhatIsExpected) {
  ExpectFailure(Try(1, {"--momentum=0.9"}), "needs --optimiser sgd", 2);
  ExpectFailure(Try(1, {"--optimiser=sgd", "--beta1=0.5"}), "needs --optimiser adamw", 2);
  ExpectFailure(Try(1, {"--lr=1e39"}), "from 0 to 3.4e38", 2);
  Json config = Json::parse(ReadFile(model_ + "/config.json"));
  config.merge_patch(
      {{"vocab_size", 100}, {"eos_token_id", 0}, {"bos_token_id", 0}, {"pad_token_id", 0}});
  Write("config.json", config.dump());
  for (const std::string& data : {Write("a.txt", "text"), Write("a.jsonl", R"({"text": "a b"})")}) {
    ExpectFailure(Engine({"train", "config.json", "--data", data, "--steps=1", "-o", "new.moe"}),
                  "vocab_size of at least 256");
  }
}

TEST_F(TrainGuards, AnFp8PlanHasSixScaledProductsForEachLayer) {
  const Json plan = JsonOutput(
      {"plan", model_, "--train", "--fp8=current", "--tokens=64", "--json", "--device=cpu"});
  const auto count = [&](const char* op) {
    return std::ranges::count_if(plan["steps"], [&](const Json& step) { return step["op"] == op; });
  };
  EXPECT_GT(count("ep_prepare"), 0);
  EXPECT_EQ(count("scaled_gemm"), 4 * count("ep_prepare"));
  EXPECT_EQ(count("scaled_weight_grad"), 2 * count("ep_prepare"));
  EXPECT_EQ(count("ep_dispatch"), 0);
}

TEST_F(TrainGuards, APlanShowsWhatRecomputingSaves) {
  const Words plan = {"plan", model_, "--train", "--tokens=64", "--json", "--device=cpu"};
  EXPECT_LT(JsonOutput(plan + Words{"--recompute"})["saved_bytes"],
            JsonOutput(plan)["saved_bytes"]);
}

}  // namespace
}  // namespace moe::test
