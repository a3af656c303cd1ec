// The runtime on several ranks, which are threads here, against transformers and against one rank.

#include <numeric>
#include <random>
#include <thread>

#include "engine/context.h"
#include "graph/layers/feed_forward.h"
#include "ops/ranks/threads.h"
#include "serialization/hub/random_checkpoint.h"
#include "tests/engine/on_ranks.h"

namespace moe {
namespace {

using test::Must;
using test::RelativeError;

class Ranks : public test::OnThreadRanks {
 protected:
  test::FixtureModel fixture_{test::Fixture("models/qwen3_moe")};
  const LanguageInfo info_ = Must(LanguageInfo::Of(*fixture_.checkpoint));
};

const std::vector<Overlap> kOverlaps = {{.enabled = false},
                                        {},
                                        {.chunks = 1, .keep_own = true},
                                        {.chunks = 2, .slices = 4},
                                        {.chunks = 4, .keep_own = true}};

TEST_P(Ranks, EveryFamilyGivesTransformersLogits) {
  for (const char* family : {"deepseek_v2", "deepseek_v3", "glm4_moe", "gpt_oss", "granitemoe",
                             "llama", "mixtral", "olmoe", "qwen2_moe", "qwen3_moe"}) {
    test::FixtureModel fixture(test::Fixture(Cat("models/", family)));
    const NamedViews inputs = {{"input_ids", {fixture.ids.data(), DType::kI32, fixture.dims}}};
    for (const int ranks : {2, 3, 4, 8}) {
      for (size_t i = 0; i < kOverlaps.size(); ++i) {
        if (i >= 2 && i != 2 + ranks % 3) continue;
        OnRanks(ranks, {.dtype = DType::kF32, .overlap = kOverlaps[i]},
                [&](int rank, const TargetOptions& options) {
                  const NamedResults results = Must(RunModel(fixture.Load(options), inputs));
                  EXPECT_LT(RelativeError(test::ElementsOf<float>(results.at("logits").bytes),
                                          fixture.logits),
                            1e-4)
                      << family << ", rank " << rank << " of " << ranks << ", overlap " << i;
                });
      }
    }
  }
}

// Ranks bring prompts, single tokens or nothing, in steps that take each a different number of
// runs.
TEST_P(Ranks, RaggedStepsEqualWholeSequences) {
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    for (const Overlap& overlap : kOverlaps) {
      OnRanks(3, {.dtype = dtype, .overlap = overlap}, [&](int rank, const TargetOptions& options) {
        const auto context =
            Must(Context::Create(fixture_.Load(options), {.max_sequences = 3,
                                                          .max_length = fixture_.length(),
                                                          .chunk_tokens = 32,
                                                          .chunk_logits = 32,
                                                          .replay_routing = true}));
        std::mt19937 random(rank);
        for (int step = 0; step < 16; ++step) {
          std::vector<Extension> extensions;
          std::vector<int32_t> routing;
          std::vector<float> want;
          for (int sequence = 0; sequence < 3 && step % 5 != rank && step != 7; ++sequence) {
            int64_t past = Must(context->Length(sequence));
            if (past == fixture_.length()) Must(context->Truncate(sequence, past = 0));
            const int64_t count = step % 2 == 0 ? 1 + random() % (fixture_.length() - past) : 1;
            extensions.push_back(
                {sequence, fixture_.Part(fixture_.ids, sequence % 2, past, count), Logits::kAll});
            std::ranges::copy(fixture_.Part(fixture_.routing, sequence % 2, past, count),
                              back_inserter(routing));
            std::ranges::copy(fixture_.Part(fixture_.logits, sequence % 2, past, count),
                              back_inserter(want));
          }
          std::vector<float> got(want.size());
          int64_t all_tokens = -1;
          Must(context->Step(
              extensions,
              {.logits = got, .replayed_routing = routing, .tokens_of_all_ranks = &all_tokens}));
          EXPECT_EQ(all_tokens == 0, step == 7);
          if (want.empty()) continue;
          EXPECT_LT(RelativeError(got, want), dtype == DType::kF32 ? 1e-4 : 4 * fixture_.bf16_error)
              << "step " << step << ", chunks " << overlap.chunks;
        }
      });
    }
  }
}

TEST_P(Ranks, AnyTablePlacesTheExpertsAndARankLoadsOnlyItsOwn) {
  // Rank 1 has none, and the others' are interleaved, so the CPU has to copy them too.
  std::vector<int32_t> table(info_.experts);
  for (size_t expert = 0; expert < table.size(); ++expert) table[expert] = expert % 3 == 0 ? 0 : 2;
  const NamedViews inputs = {{"input_ids", {fixture_.ids.data(), DType::kI32, fixture_.dims}}};
  std::array<int64_t, 3> bytes{};
  OnRanks(3, {.dtype = DType::kF32, .expert_ranks = table},
          [&](int rank, const TargetOptions& options) {
            const auto model = fixture_.Load(options);
            bytes[rank] = model->copied_bytes();
            EXPECT_LT(RelativeError(
                          test::ElementsOf<float>(Must(RunModel(model, inputs)).at("logits").bytes),
                          fixture_.logits),
                      1e-4);
          });
  const int64_t first = std::ranges::count(table, 0);
  EXPECT_GT(bytes[0], bytes[1]);
  EXPECT_EQ((bytes[0] - bytes[1]) * (info_.experts - first), (bytes[2] - bytes[1]) * first);

  table.back() = 3;
  OnRanks(3, {.expert_ranks = table}, [&](int, const TargetOptions& options) {
    EXPECT_ERROR(Model::Load(fixture_.checkpoint, Must(Target::Open(options))),
                 "is placed on rank 3");
  });
}

TEST_P(Ranks, EachCountsTheLoadOfItsOwnTokens) {
  OnRanks(2, {.dtype = DType::kF32, .overlap = {.chunks = 2}},
          [&](int rank, const TargetOptions& options) {
            const auto context = Must(
                Context::Create(fixture_.Load(options), {.max_length = 64, .count_load = true}));
            const Extension extension{0, fixture_.Part(fixture_.ids, rank, 0, 20 + rank)};
            Must(context->Step({&extension, 1}, {}));
            std::vector<int64_t> want(info_.moe_layers * info_.experts);
            for (int64_t i = 0;
                 const int32_t id : fixture_.Part(fixture_.routing, rank, 0, 20 + rank)) {
              ++want[i++ / info_.top_k % info_.moe_layers * info_.experts + id];
            }
            EXPECT_EQ(Must(context->ExpertLoad()), want);
          });
}

TEST_P(Ranks, AllRefuseWhatOneRefusesAndGoOn) {
  OnRanks(2, {.dtype = DType::kF32}, [&](int rank, const TargetOptions& options) {
    const auto model = fixture_.Load(options);
    EXPECT_ERROR(Context::Create(model, {.max_length = rank == 0 ? 64 : -1}), "max_length is -1");
    EXPECT_ERROR(Context::Create(model, {.max_length = 64, .chunk_tokens = 16 << rank}),
                 "disagree in the order of their collectives");

    const auto context = Must(Context::Create(model, {.max_length = 64}));
    const int32_t id = rank == 0 ? 1 : -5;
    Extension extension{0, {&id, 1}};
    EXPECT_ERROR(context->Step({&extension, 1}, {}),
                 rank == 0 ? "rank 1: token id -5" : "token id -5");
    extension.tokens = fixture_.Part(fixture_.ids, 0, 0, 8);
    int32_t next = -1;
    Must(context->Step({&extension, 1}, {.next_tokens = {&next, 1}}));
    EXPECT_EQ(next, fixture_.greedy[0]);
  });
}

TEST_P(Ranks, ALayerOfItsOwnSharesItsRowsAndTakesAnyRouting) {
  const MoeConfig config{.experts = 10, .top_k = 3, .width = 40, .scale = 2.5, .shared_width = 24};
  const auto checkpoint =
      std::make_shared<Checkpoint>(Must(RandomWeights(Must(BuildMoeLayer(72, config)), 1)));
  for (const int64_t tokens : {1, 301}) {
    std::vector<float> x(tokens * 72);
    for (size_t i = 0; i < x.size(); ++i) x[i] = std::sin(0.37F * i * i);
    std::vector<int32_t> to_one_rank(tokens * 3);
    for (size_t i = 0; i < to_one_rank.size(); ++i) to_one_rank[i] = i % 3;
    NamedViews inputs = {{"x", {x.data(), DType::kF32, {tokens, 72}}}};
    for (const Overlap& overlap : kOverlaps) {
      if (overlap.chunks > 0) inputs["routing.0"] = {to_one_rank.data(), DType::kI32, {tokens, 3}};
      const auto run = [&](const TargetOptions& options) {
        return test::ElementsOf<float>(
            Must(RunModel(Must(Model::Load(checkpoint, Must(Target::Open(options)))), inputs))
                .at("y")
                .bytes);
      };
      const std::vector<float> want = run({GetParam(), DType::kF32});
      OnRanks(4, {.dtype = DType::kF32, .overlap = overlap},
              [&](int, const TargetOptions& options) {
                EXPECT_LT(RelativeError(run(options), want), 1e-5);
              });
    }
  }
}

MOE_RUN_ON_EACH_DEVICE(Ranks);

}  // namespace
}  // namespace moe
