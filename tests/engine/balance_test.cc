// Experts that move between ranks, against transformers.

#include "engine/context.h"
#include "serialization/quantisation.h"
#include "tests/engine/on_ranks.h"

namespace moe {
namespace {

using test::FixtureModel;
using test::Must;
using test::RelativeError;

class Balancing : public test::OnThreadRanks {};

// One expert of each layer takes nearly all.
std::vector<int64_t> LoadWithOneHot(const LanguageInfo& info, int64_t hot) {
  std::vector<int64_t> load(info.moe_layers * info.experts, 10);
  for (int64_t layer = 0; layer < info.moe_layers; ++layer)
    load[layer * info.experts + (hot + layer) % info.experts] = 1000;
  return load;
}

// Of the first sequence: a prompt, then single tokens, with the experts moved before each step.
std::vector<float> LogitsWhileMoving(const FixtureModel& fixture, const TargetOptions& options) {
  constexpr int64_t kPrompt = 20;
  constexpr int64_t kLength = 26;
  const LanguageInfo info = Must(LanguageInfo::Of(*fixture.checkpoint));
  const auto model = fixture.Load(options);
  const auto context = Must(Context::Create(model, {.max_length = 32, .replay_routing = true}));
  std::vector<float> logits(kLength * info.vocabulary);
  int64_t moved = 0;
  for (int64_t at = 0, count = kPrompt; at < kLength; at += std::exchange(count, 1)) {
    const Extension extension{0, fixture.Part(fixture.ids, 0, at, count), Logits::kAll};
    Must(context->Step({&extension, 1},
                       {.logits = std::span(logits).subspan(at * info.vocabulary),
                        .replayed_routing = fixture.Part(fixture.routing, 0, at, count)}));
    if (!options.expert_replicas) continue;
    const Balance balance = Must(model->Rebalance(LoadWithOneHot(info, at)));
    EXPECT_LE(balance.after, balance.before);
    moved += balance.moved;
  }
  if (options.expert_replicas) {
    EXPECT_GT(moved, 0);
  }
  return logits;
}

TEST_P(Balancing, EachFamilyGivesTransformersLogitsWhileItsExpertsMove) {
  for (const char* family : {"deepseek_v3", "gpt_oss", "qwen2_moe"}) {
    const FixtureModel fixture(test::Fixture(Cat("models/", family)));
    for (const auto& [ranks, replicas] : {std::pair{2, 2}, {3, 4}, {8, 16}}) {
      OnRanks(ranks, {.dtype = DType::kF32, .expert_replicas = replicas},
              [&](int, const TargetOptions& options) {
                EXPECT_LT(RelativeError(LogitsWhileMoving(fixture, options),
                                        fixture.Part(fixture.logits, 0, 0, 26)),
                          1e-4)
                    << family << " on " << options.ranks->size();
              });
    }
  }
}

TEST_P(Balancing, QuantisedExpertsMoveWithTheirScales) {
  for (const auto& [family, scheme] : {std::pair{"qwen3_moe", "fp8"}, {"gpt_oss", "int4"}}) {
    FixtureModel fixture(test::Fixture(Cat("models/", family)));
    fixture.checkpoint =
        std::make_shared<Checkpoint>(Must(QuantiseExperts(*fixture.checkpoint, scheme)));
    SCOPED_TRACE(scheme);
    const std::vector<float> want = LogitsWhileMoving(fixture, {.device = GetParam()});
    OnRanks(3, {.expert_replicas = 3}, [&](int, const TargetOptions& options) {
      EXPECT_LT(RelativeError(LogitsWhileMoving(fixture, options), want), 2 * fixture.bf16_error);
    });
  }
}

TEST_P(Balancing, TheRanksLoadsAreSummedAndABadOneIsRefusedByAll) {
  const FixtureModel fixture(test::Fixture("models/qwen3_moe"));
  const LanguageInfo info = Must(LanguageInfo::Of(*fixture.checkpoint));
  OnRanks(2, {.expert_replicas = 2}, [&](int rank, const TargetOptions& options) {
    const auto model = fixture.Load(options);
    std::vector<int64_t> load(info.moe_layers * info.experts);
    EXPECT_EQ(Must(model->Rebalance(load)).moved, 0);
    EXPECT_ERROR(model->Rebalance(std::span(load).subspan(rank)), "expected moe_layers * experts");
    // Rank 0 alone holds this expert, and rank 1 alone has tokens for it.
    int64_t& tokens = load[info.experts / 2 - 1];
    tokens = -rank;
    EXPECT_ERROR(model->Rebalance(load), "a load is -1");
    tokens = 100 * rank;
    const Balance balance = Must(model->Rebalance(load));
    EXPECT_EQ(balance.before, 2);
    EXPECT_EQ(balance.after, 1);
    EXPECT_EQ(Must(model->Rebalance(load)).moved, 0);
  });
}

TEST_P(Balancing, WhatDoesNotGoWithItIsRefused) {
  const FixtureModel fixture(test::Fixture("models/qwen3_moe"));
  const auto load = [&](TargetOptions options) {
    options.device = GetParam();
    options.expert_replicas = 1;
    return Model::Load(fixture.checkpoint, Must(Target::Open(options)));
  };
  EXPECT_ERROR(load({.kernels = "invariant"}), "invariant");
  EXPECT_ERROR(load({.writable_weights = true}), "cannot be written");
  EXPECT_EQ(Must(Must(load({}))->Rebalance({})).moved, 0);
  EXPECT_ERROR(fixture.Load({.device = GetParam()})->Rebalance({}), "without balance_experts");
}

MOE_RUN_ON_EACH_DEVICE(Balancing);

}  // namespace
}  // namespace moe
