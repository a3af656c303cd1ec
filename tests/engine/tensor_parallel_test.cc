// Inference on tensor teams, against transformers.

#include <random>

#include "engine/context.h"
#include "engine/stepper.h"
#include "engine/tensor_team.h"
#include "tests/engine/on_ranks.h"

namespace moe {
namespace {

using test::Must;
using test::RelativeError;

class TensorTeams : public test::OnThreadRanks {
 protected:
  static std::vector<float> LogitsOf(const std::shared_ptr<const Model>& model,
                                     test::FixtureModel& fixture) {
    const NamedViews inputs = {{"input_ids", {fixture.ids.data(), DType::kI32, fixture.dims}}};
    return test::ElementsOf<float>(Must(RunModel(model, inputs)).at("logits").bytes);
  }

  test::FixtureModel fixture_{test::Fixture("models/olmoe")};
};

// These sizes leave ranks with copies of a key head, with padding, and with nothing but padding.
TEST_P(TensorTeams, EveryFamilyGivesTransformersLogits) {
  for (const auto& entry : std::filesystem::directory_iterator(test::Fixture("models"))) {
    if (!std::filesystem::exists(entry.path() / "expected.safetensors")) continue;
    test::FixtureModel fixture(entry.path());
    for (const auto& [ranks, team, chunks] :
         {std::tuple(2, 2, 0), {3, 3, 2}, {4, 4, 0}, {4, 2, 2}}) {
      SCOPED_TRACE(Cat(entry.path().filename(), " on ", ranks, " ranks in teams of ", team));
      std::vector<std::vector<float>> logits(ranks);
      OnRanks(ranks,
              {.dtype = DType::kF32,
               .overlap = {.chunks = chunks, .keep_own = chunks > 0},
               .tensor_ranks = team},
              [&](int rank, const TargetOptions& options) {
                logits[rank] = LogitsOf(fixture.Load(options), fixture);
              });
      EXPECT_LT(RelativeError(logits[0], fixture.logits), 1e-4);
      EXPECT_TRUE(logits.front() == logits.back());
    }
  }
}

TEST_P(TensorTeams, ARankHoldsItsShareOfEveryLargeWeightAndOfTheCache) {
  for (const char* family : {"deepseek_v2", "gpt_oss", "llama", "olmoe", "qwen2_moe"}) {
    const test::FixtureModel fixture(test::Fixture(Cat("models/", family)));
    const Target alone = Must(Target::Open({.device = GetParam()}));
    TensorShards shards;
    const Graph graph = Must(GraphFor(*fixture.checkpoint, alone.Imagine(3, {}, 3), &shards));
    for (const ValueId id : graph.WithRole(Role::kParameter)) {
      const auto& [name, dims] = std::tie(graph.values[id].name, graph.values[id].type.dims);
      const bool small =
          name.ends_with("router") || name.ends_with("gate") || name.ends_with("down");
      if (dims.rank() != 2 || name.ends_with("bias")) continue;
      EXPECT_EQ(shards.contains(id), !small) << family << " " << name;
      if (!small) {
        EXPECT_LT(dims.Count(), fixture.checkpoint->tensors.at(name).elements()) << name;
      }
    }
    // One for the embedding, and one for each attention and feed-forward layer, shared or not.
    const auto count = [&](std::string_view op) {
      return std::ranges::count(graph.nodes, op, [](const Node& node) { return node.op->name; });
    };
    EXPECT_EQ(count("all_reduce") - count("shard_norm"), 1 + 2 * count("attention")) << family;
  }
  const auto cache_bytes = [&](const TargetOptions& options) {
    return Must(Context::Create(fixture_.Load(options), {.max_length = 64}))
        ->program()
        .CacheBytes();
  };
  const int64_t whole = cache_bytes({.device = GetParam()});
  OnRanks(2, {.tensor_ranks = 2},
          [&](int, const TargetOptions& options) { EXPECT_EQ(2 * cache_bytes(options), whole); });
}

// Two teams bring prompts, single tokens or nothing, and want different numbers of logits.
TEST_P(TensorTeams, RaggedStepsEqualWholeSequences) {
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    OnRanks(4, {.dtype = dtype, .tensor_ranks = 2}, [&](int rank, const TargetOptions& options) {
      const int team = rank / 2;
      const auto context =
          Must(Context::Create(fixture_.Load(options), {.max_length = fixture_.length(),
                                                        .chunk_tokens = 32,
                                                        .chunk_logits = 32,
                                                        .replay_routing = true}));
      std::mt19937 random(team);
      for (int step = 0; step < 12; ++step) {
        int64_t past = Must(context->Length(0));
        if (past == fixture_.length()) Must(context->Truncate(0, past = 0));
        int64_t count = step % 2 == 0 ? 1 + random() % (fixture_.length() - past) : 1;
        if (step % 5 == team) count = 0;
        const bool all = (step / 2 + team) % 2 == 0;
        const int64_t rows = all ? count : std::min<int64_t>(count, 1);
        const Extension extension{0, fixture_.Part(fixture_.ids, team, past, count),
                                  all ? Logits::kAll : Logits::kLast};
        const auto want = fixture_.Part(fixture_.logits, team, past + count - rows, rows);
        std::vector<float> got(want.size());
        Must(context->Step(
            {&extension, count > 0 ? 1U : 0U},
            {.logits = got,
             .replayed_routing = fixture_.Part(fixture_.routing, team, past, count)}));
        if (count == 0) continue;
        EXPECT_LT(RelativeError(got, want), dtype == DType::kF32 ? 1e-4 : 4 * fixture_.bf16_error)
            << "step " << step;
      }
    });
  }
}

TEST_P(TensorTeams, InvariantKernelsGiveTheSameBitsInAnyStepAndTeam) {
  constexpr int64_t kTokens = 12;
  const auto ids = fixture_.Part(fixture_.ids, 0, 0, kTokens);
  std::vector<std::vector<float>> logits(4);
  OnRanks(
      4, {.kernels = "invariant", .tensor_ranks = 2}, [&](int rank, const TargetOptions& options) {
        const auto context = Must(
            Context::Create(fixture_.Load(options), {.max_length = 64, .chunk_logits = kTokens}));
        const size_t vocabulary = context->program().info.vocabulary;
        logits[rank].resize(kTokens * vocabulary);
        // The first team reads all at once, and the second a token at a time.
        for (size_t step = 0; step < kTokens; ++step) {
          const size_t count = rank >= 2 ? 1 : step == 0 ? kTokens : 0;
          const Extension extension{0, ids.subspan(step, count), Logits::kAll};
          Must(context->Step(
              {&extension, count > 0 ? 1U : 0U},
              {.logits = std::span(logits[rank]).subspan(step * vocabulary, count * vocabulary)}));
        }
      });
  EXPECT_TRUE(logits.front() == logits.back());
}

TEST_P(TensorTeams, ATeamCountsOnceAndMustAgree) {
  OnRanks(2, {.tensor_ranks = 2}, [&](int rank, const TargetOptions& options) {
    const auto model = fixture_.Load(options);
    const auto context = Must(Context::Create(model, {.max_length = 64, .count_load = true}));
    Extension extension{0, fixture_.Part(fixture_.ids, rank, 0, 9)};
    EXPECT_ERROR(context->Step({&extension, 1}, {}), "ranks 0 and 1 are in one tensor team");
    extension.tokens = fixture_.Part(fixture_.ids, 0, 0, 9);
    int64_t tokens = 0;
    Must(context->Step({&extension, 1}, {.tokens_of_all_ranks = &tokens}));
    EXPECT_EQ(tokens, 9);
    EXPECT_EQ(std::ranges::max(Must(context->ExpertLoad())) > 0, rank == 0);
    Must(context->Truncate(0, 4 + rank));
    EXPECT_ERROR(context->Step({&extension, 1}, {}), "one tensor team");
    EXPECT_ERROR(Stepper::Create(model, {}), "a stepper cannot be tensor parallel");
  });
  OnRanks(3, {.tensor_ranks = 2}, [&](int, const TargetOptions& options) {
    EXPECT_ERROR(Target::Open(options), "does not divide the number of ranks, 3");
  });
}

TEST_P(TensorTeams, AnUpdatedWeightIsCutLikeALoadedOne) {
  OnRanks(3, {.dtype = DType::kF32, .writable_weights = true, .tensor_ranks = 3},
          [&](int, const TargetOptions& options) {
            const auto model = fixture_.Load(options);
            Device& device = *model->target().device;
            const auto stream = Must(device.CreateStream(Priority::kNormal));
            const Graph& logical = fixture_.checkpoint->graph;
            for (const char* name : {"layers.0.attention.qkv", "layers.1.attention.output"}) {
              HostTensor host =
                  HostTensor::Zeros(DType::kF32, logical.values[logical.Find(name)].type.dims);
              Must(model->UpdateWeight(name, {host.bytes.data(), host.dtype, host.dims}, false,
                                       *stream));
              EXPECT_GT(RelativeError(LogitsOf(model, fixture_), fixture_.logits), 1e-2);
              const Buffer whole = Must(model->target().Allocate(std::ssize(host.bytes), name));
              std::byte* next = whole.get();
              Must(fixture_.checkpoint->tensors.at(name).Read(DType::kF32, [&](auto chunk) {
                Must(stream->Copy(std::exchange(next, next + chunk.size()), chunk.data(),
                                  chunk.size()));
                return stream->Synchronize();
              }));
              Must(model->UpdateWeight(name, {whole.get(), host.dtype, host.dims}, true, *stream));
              Must(stream->Synchronize());
              EXPECT_LT(RelativeError(LogitsOf(model, fixture_), fixture_.logits), 1e-4);
            }
          });
}

MOE_RUN_ON_EACH_DEVICE(TensorTeams);

TEST(ShardOf, AnyPartOfAShardOfColumnsHasItsElementsAndPadding) {
  const std::vector<float> whole = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
  const StoredTensor shard = ShardOf({{{DType::kF32, std::as_bytes(std::span(whole))}}},
                                     {{2, 5}, 1, {{0, 5, 3}}}, /*index=*/1);
  const std::vector<float> want = {4, 5, 0, 9, 10, 0};
  for (int first = 0; first < 6; ++first) {
    for (int end = first + 1; end <= 6; ++end) {
      std::vector<float> got;
      Must(shard.Part(first, end - first).Read(DType::kF32, [&](auto chunk) {
        got = test::ElementsOf<float>(chunk);
        return OkStatus();
      }));
      EXPECT_EQ(got, std::vector(want.begin() + first, want.begin() + end));
    }
  }
}

}  // namespace
}  // namespace moe
