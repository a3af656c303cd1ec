// Training on tensor teams, against one rank and against transformers.

#include <random>

#include "graph/builder.h"
#include "graph/layers/feed_forward.h"
#include "tests/engine/train/training.h"

namespace moe::test {
namespace {

class TrainingTeams : public Training {
 protected:
  using Named = std::map<std::string, std::vector<float>>;

  // What `body` adds to the gradients that it leaves, on the last rank.
  Named Gradients(int ranks, int team, const Checkpoint& model,
                  const std::function<void(Trainer&, Named&)>& body) {
    target_.tensor_ranks = team;
    Named last;
    OnRanks(ranks, model, options_, [&](Trainer& trainer) {
      Named all;
      body(trainer, all);
      for (const auto& [name, tensor] : model.tensors) {
        if (trainer.program().layout.Find(name)) all[name] = Read(trainer, name, /*gradient=*/true);
      }
      if (RankOf(trainer) == ranks - 1) last = std::move(all);
    });
    return last;
  }

  void ExpectThoseOfOneRank(const Checkpoint& model,
                            const std::vector<std::pair<int, int>>& layouts,
                            const std::function<void(Trainer&, Named&)>& body,
                            double bound = 1e-4) {
    const Named want = Gradients(1, 1, model, body);
    ASSERT_FALSE(want.empty());
    for (const auto& [ranks, team] : layouts) {
      Named got = Gradients(ranks, team, model, body);
      for (const auto& [name, elements] : want) {
        if (got[name] == elements) continue;
        EXPECT_LT(RelativeError(got[name], elements), bound)
            << name << " on " << ranks << " ranks in teams of " << team;
      }
    }
  }

  // In two passes, so that the second adds. The first leaves a team of two without tokens.
  void GatherABatch(Trainer& trainer, Named& all) const {
    for (const auto& [first, count] : {std::pair(0, 1), std::pair(1, 3)}) {
      NamedViews rows = Rows(trainer, 0, first, count);
      Tensor& given = rows.at("input_ids");
      std::vector<int32_t> ids(given.as<int32_t>(), given.as<int32_t>() + given.dims.Count());
      for (int32_t& id : ids) id %= trainer.program().language.value().vocabulary;
      given.data = ids.data();
      const Losses losses = Must(trainer.Forward(rows));
      Must(trainer.Backward({}, count / 4.0));
      for (const auto& [name, loss] :
           {std::pair("loss", losses.cross_entropy), {"balance", losses.balance}, {"z", losses.z}})
        all[name].push_back(static_cast<float>(loss));
    }
  }
  auto WholeBatch() const { return std::bind_front(&TrainingTeams::GatherABatch, this); }
};

TEST_P(TrainingTeams, EveryFamilyHasTheLossesAndGradientsOfOneRank) {
  options_.training.optimiser = {.balance_loss = 0.1, .z_loss = 0.01};
  for (const auto& entry : std::filesystem::directory_iterator(Fixture("models"))) {
    if (!std::filesystem::exists(entry.path() / "expected.safetensors")) continue;
    SCOPED_TRACE(entry.path().filename());
    ExpectThoseOfOneRank(Must(OpenCheckpoint(entry.path())), {{3, 3}, {4, 2}}, WholeBatch());
  }
}

TEST_P(TrainingTeams, SoDoRecomputingFreezingChunksAndAPaddingToken) {
  options_.training.recompute = true;
  options_.training.frozen = {"layers.0.attention.qkv", "layers.1.attention.output", "head"};
  target_.overlap = {.chunks = 2};
  Checkpoint model = Family("olmoe");
  model.metadata["padding_token"] = int64_t{ids_[1] % 88};
  ExpectThoseOfOneRank(model, {{2, 2}, {4, 4}, {4, 2}}, WholeBatch());
}

TEST_P(TrainingTeams, ADenseModelIsAsNearInBf16) {
  target_.dtype = DType::kBF16;
  ExpectThoseOfOneRank(Family("llama"), {{2, 2}}, WholeBatch(), 0.05);
}

TEST_P(TrainingTeams, ALossOfOnesOwnGetsAndReturnsWholeLogits) {
  options_.training.own_loss = true;
  ExpectThoseOfOneRank(Family("granitemoe"), {{2, 2}}, [&](Trainer& trainer, Named& all) {
    Must(trainer.Forward(Rows(trainer, 0)));
    HostTensor logits = Must(trainer.Outputs()).at("logits");
    all["logits"] = ElementsOf<float>(logits.bytes);
    Must(trainer.Backward({{"logits", {logits.bytes.data(), DType::kF32, logits.dims}}}));
  });
}

// The second MLP's inner value is an output, so that one stays whole.
TEST_P(TrainingTeams, AGraphOfOnesOwnIsCutWhereItCanBe) {
  GraphBuilder b;
  const ValueId first = Mlp(b, "cut.", b.Input("x", {DType::kF32, {1, 6}, Symbol::kTokens}), 20);
  const ValueId inner = b.Apply("swiglu", {b.Apply("linear", {first, b.Parameter("up", {32, 6})})});
  b.Output("inner", inner);
  b.Output("y", b.Apply("linear", {inner, b.Parameter("down", {6, 16})}));
  std::vector<float> values(40 * 6);
  std::ranges::generate(values,
                        [random = std::mt19937()]() mutable { return random() % 9 / 4.F - 1; });
  Checkpoint model{.graph = Must(std::move(b).Finish())};
  for (const ValueId id : model.graph.WithRole(Role::kParameter)) {
    const Value& value = model.graph.values[id];
    model.tensors[value.name] = Borrowed(std::span(values).last(value.type.dims.Count()));
  }
  options_.training.input_gradients = true;
  ExpectThoseOfOneRank(model, {{2, 2}}, [&](Trainer& trainer, Named& all) {
    const ParameterLayout& layout = trainer.program().layout;
    EXPECT_EQ(layout.Find("cut.w_in")->shard.has_value(), trainer.program().ranks > 1);
    EXPECT_FALSE(layout.Find("up")->shard.has_value());
    Must(trainer.Forward({{"x", {values.data(), DType::kF32, {5, 6}}}}));
    Must(trainer.Backward({{"y", {&values[30], DType::kF32, {5, 6}}}}));
    for (const auto& [name, tensor] : Must(trainer.Outputs()))
      all[name] = ElementsOf<float>(tensor.bytes);
    EXPECT_TRUE(all.contains("grad.x"));
  });
}

TEST_P(TrainingTeams, ARunFollowsTransformersAndResumesInOtherTeams) {
  const TempDir folder;
  // Four numbers a step, of which the cross entropy is the first.
  const std::vector<float> want = recorded_.Get<float>("qwen2_moe.losses");
  Checkpoint model = Family("qwen2_moe");
  int64_t steps = 0;
  for (const auto& [ranks, team] : {std::pair(4, 2), {3, 3}, {1, 1}, {2, 2}}) {
    target_.tensor_ranks = team;
    options_.resume = steps > 0;
    OnRanks(ranks, model, options_, [&](Trainer& trainer) {
      if (steps > 0) Must(trainer.Save(folder / "again.moe"));
      for (int64_t step = steps; const double loss : TrainUntil(trainer, steps + 3))
        EXPECT_NEAR(loss, want[4 * step++], 1e-4) << "in teams of " << target_.tensor_ranks;
      Must(trainer.Save(folder / Cat(steps + 3, ".moe")));
    });
    if (steps > 0) {
      EXPECT_TRUE(ReadFile(folder / "again.moe") == ReadFile(folder / Cat(steps, ".moe")));
    }
    steps += 3;
    model = Must(OpenCheckpoint(folder / Cat(steps, ".moe")));
  }
}

TEST_P(TrainingTeams, ATeamWithDifferentInputsIsRefusedAndGoesOn) {
  target_.tensor_ranks = 2;
  OnRanks(2, Family("qwen3_moe"), options_, [&](Trainer& trainer) {
    EXPECT_ERROR(trainer.Forward(Rows(trainer, RankOf(trainer))), "need the same inputs");
    EXPECT_NEAR(TrainUntil(trainer, 1)[0], recorded_.Get<float>("qwen3_moe.losses")[0], 1e-4);
  });
}

MOE_RUN_ON_EACH_DEVICE(TrainingTeams);

}  // namespace
}  // namespace moe::test
