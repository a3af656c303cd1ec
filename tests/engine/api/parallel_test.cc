#include <functional>
#include <nlohmann/json.hpp>
#include <numeric>
#include <thread>

#include "tests/engine/api/fixture.h"

namespace moe::test {
namespace {

const Tokens kPrompt = {5, 6, 7};

// Runs `body` on two ranks. A rank that waited out their deadline would fail on its error's text.
void OnTwoRanks(const std::function<void(int rank, const Target& target)>& body) {
  const std::vector<Group> groups = Group::CreateThreads(2, {.deadline_seconds = 30}).value();
  const auto run = [&](int rank) {
    Target target = ExactCpu();
    target.group = &groups[rank];
    try {
      body(rank, target);
    } catch (const Error& error) {
      ADD_FAILURE() << "rank " << rank << ": " << error.what();
      groups[rank].Abort(error.what());
    }
  };
  const std::jthread other(run, 1);
  run(0);
}

Context MakeContext(const Target& target, bool count_load = false) {
  return Context::Create(Model::Load(Granite(), target).value(),
                         {.max_length = 16, .count_load = count_load})
      .value();
}

TEST(ParallelApi, CountsTokensAndLoad) {
  OnTwoRanks([](int rank, const Target& target) {
    Context context = MakeContext(target, /*count_load=*/true);
    const Extension extension = {.tokens = std::span(kPrompt).first(2 + rank)};
    int64_t tokens = -1;
    context.Step({&extension, 1}, {.tokens_of_all_ranks = &tokens}).value();
    EXPECT_EQ(tokens, 5);
    context.Step({}, {.tokens_of_all_ranks = &tokens}).value();
    EXPECT_EQ(tokens, 0);

    std::vector<int64_t> load(2 * 5);
    context.ReadLoad(load).value();
    EXPECT_EQ(std::reduce(load.begin(), load.end()), (2 + rank) * 2 * 2);  // Two layers, top 2.
    ExpectRefused(context.ReadLoad(std::span(load).first(5)), "expected moe_layers * experts");
  });
  std::vector<int64_t> load(2 * 5);
  ExpectRefused(MakeContext(ExactCpu()).ReadLoad(load), "MOE_COUNT_LOAD");
}

TEST(ParallelApi, AStepWithBadArgumentsIsRefusedByAllAndTheNextWorks) {
  const int32_t wanted = MakeContext(ExactCpu()).Next({.tokens = kPrompt}).value();
  OnTwoRanks([&](int rank, const Target& target) {
    Context context = MakeContext(target);
    const Result<int32_t> refused = context.Next({.tokens = kPrompt, .sampling = {.top_k = -rank}});
    ExpectRefused(refused, rank == 1 ? "top_k is -1" : "rank 1");
    EXPECT_EQ(context.Length(0).value(), 0);
    EXPECT_EQ(context.Next({.tokens = kPrompt}).value(), wanted);
  });
}

TEST(ParallelApi, BadArgumentsOfAnotherCollectiveCallAbortTheGroup) {
  OnTwoRanks([](int rank, Target target) {
    target.chunks = 9 * rank;
    ExpectRefused(Model::Load(Granite(), target), "chunks is 9",
                  rank == 1 ? MOE_INVALID_ARGUMENT : MOE_UNAVAILABLE);
  });
  OnTwoRanks([](int rank, const Target& target) {
    const Model model = Model::Load(Granite(), target).value();
    const NamedView input = {"input_ids", {kPrompt.data(), kInt32, {1, 3}}};
    ExpectRefused(model.Run({input}, {.replay = rank == 1}), "to replay",
                  rank == 1 ? MOE_INVALID_ARGUMENT : MOE_UNAVAILABLE);
  });
  OnTwoRanks([](int rank, const Target& target) {
    int all[2] = {};
    ExpectRefused(moe_group_all_gather(target.group->get(), "ranks", rank == 1 ? nullptr : &rank,
                                       sizeof rank, all),
                  "mine is NULL", rank == 1 ? MOE_INVALID_ARGUMENT : MOE_UNAVAILABLE);
  });
}

TEST(ParallelApi, ALayerWithAGroupRefusesToTrain) {
  OnTwoRanks([](int /*rank*/, const Target& target) {
    ExpectRefused(
        Layer::Create({.hidden = 8, .width = 8, .experts = 2, .top_k = 1, .trains = true}, target),
        "cannot train", MOE_UNSUPPORTED);
  });
}

TEST(ParallelApi, ATraceMayBeFreedBeforeItsContext) {
  const Model model = Model::Load(Granite(), ExactCpu()).value();
  Context context = Context::Create(model).value();
  {
    auto trace = experimental::Trace::Create(model).value();
    Context foreign = MakeContext(ExactCpu());
    ExpectRefused(trace.Follow(foreign), "different models");
    trace.Follow(context).value();
    context.Next({.tokens = kPrompt}).value();
    EXPECT_EQ(nlohmann::json::parse(trace.ToJson().value())["traceEvents"].back()["name"],
              "sample");
  }
  EXPECT_TRUE(context.Next({.tokens = kPrompt}).ok());
}

}  // namespace
}  // namespace moe::test
