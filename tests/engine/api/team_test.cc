// The products that a team shares, as a user has them: in a graph, and as a direct call.

#include <cstdlib>
#include <functional>
#include <thread>

#include "engine/experimental/team_gemm.h"
#include "tests/engine/api/fixture.h"

namespace moe::test {
namespace {

using experimental::TeamGemm;
using experimental::TeamOp;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int64_t kRows = 37;
constexpr int64_t kColumns = 32;

void OnTeam(int size, Target target, const std::function<void(int rank, const Target&)>& body) {
  const bool gpu = target.device == "cuda";
  const std::vector<Group> groups =
      Group::CreateThreads(size, {.deadline_seconds = 30,
                                  .peer_memory = gpu ? MOE_PEER_MEMORY_ON : MOE_PEER_MEMORY_OFF})
          .value();
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < size; ++rank) {
    target.group = &groups[rank];
    threads.emplace_back([=, &body] { EXPECT_NO_THROW(body(rank, target)); });
  }
}

// Each of the four ops, after a whole value and after shares of one. Or the same with linear.
Checkpoint ChainOfProducts(bool shared) {
  Graph g = Graph::Create().value();
  Value x = g.Input("x", kFloat32, {kTokens, kColumns});
  int count = 0;
  const auto product = [&](const char* op, int64_t columns) {
    const std::string name = "w" + std::to_string(count++);
    const Value weight = g.Parameter(name, {columns, g.Columns(x)});
    const Value bias = g.Parameter(name + "_bias", {columns});
    g.Initialise(bias, Initialiser::Normal(1));
    x = g.Apply(shared ? op : "linear", {x, weight, bias}, {{"scale", 0.5}});
  };
  product("gemm_reduce_scatter", 96);
  product("all_gather_gemm", 64);
  product("gemm_all_reduce", 32);
  product("all_gather_gemm", 64);
  product("gemm_all_gather", 160);
  x = g.Apply("swiglu", {x});
  product("gemm_reduce_scatter", 32);
  g.Output("y", x);
  return g.Finish({.deviation = 0.3}).value();
}

std::vector<float> Ripples() {
  std::vector<float> values(kRows * kColumns);
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i * i % 97));
  return values;
}

struct Traced {
  std::vector<float> result;
  std::string trace;
};

Traced RunTraced(const Checkpoint& checkpoint, const Target& target, const NamedView& input) {
  const Model model = Model::Load(checkpoint, target).value();
  auto trace = experimental::Trace::Create(model).value();
  const Tensors results = trace.Run({input}).value();
  const auto values = results.views().front().tensor.values<float>();
  return {{values.begin(), values.end()}, trace.ToJson().value()};
}

TEST(TeamProductsInAGraph, GiveWhatLinearGivesOnAnyTeam) {
  const std::vector<float> x = Ripples();
  const NamedView input = {"x", {x.data(), kFloat32, {kRows, kColumns}}};
  const std::vector<float> wanted = RunTraced(ChainOfProducts(false), ExactCpu(), input).result;
  const TempDir dir;
  ChainOfProducts(true).Save(dir / "chain.moe").value();
  const Checkpoint chain = Checkpoint::Open(dir / "chain.moe").value();
  EXPECT_EQ(RunTraced(chain, ExactCpu(), input).result, wanted);
  // Three ranks divide only some of the sizes, and compute the other products whole.
  for (const auto& [ranks, team] : {std::pair(2, 2), {3, 3}, {4, 4}, {4, 2}}) {
    Target target = ExactCpu();
    target.tensor_parallel = team;
    OnTeam(ranks, target, [&, team = team](int /*rank*/, const Target& own) {
      const Traced run = RunTraced(chain, own, input);
      EXPECT_LT(RelativeError(run.result, wanted), 1e-5) << "in teams of " << team;
      if (team == 3) return;
      for (const char* op : {"\"all_reduce", "\"reduce_scatter", "\"all_gather"})
        EXPECT_THAT(run.trace, HasSubstr(op));
    });
  }
}

TEST(TeamProductsInAGraph, HaveTheGradientsOfLinear) {
  const std::vector<float> x = Ripples();
  const TensorView rows = {x.data(), kFloat32, {kRows, kColumns}};
  const auto gradients = [&](bool shared, const Target& target) {
    Trainer trainer = Trainer::Create(ChainOfProducts(shared), {.max_tokens = 64}, target).value();
    trainer.Forward({{"x", rows}}).value();
    trainer.Backward({{"y", rows}}).value();
    std::vector<std::vector<float>> all;
    for (int layer = 0; layer < 6; ++layer) {
      for (const char* suffix : {"", "_bias"})
        all.push_back(trainer.Gradient("w" + std::to_string(layer) + suffix).value());
    }
    return all;
  };
  const auto wanted = gradients(false, ExactCpu());
  Target target = ExactCpu();
  target.tensor_parallel = 2;
  OnTeam(2, target, [&](int /*rank*/, const Target& own) {
    const auto got = gradients(true, own);
    for (size_t i = 0; i < got.size(); ++i) EXPECT_LT(RelativeError(got[i], wanted[i]), 1e-5) << i;
  });
}

class FusedInAGraph_cuda : public testing::Test {
 protected:
  void SetUp() override {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/0);
    const auto opened = TeamGemm::Create({.weight_rows = 8, .weight_columns = 8, .max_rows = 1},
                                         {.device = "cuda", .kernels = "gemm_all_reduce:hopper"});
    if (opened.ok()) return;
    const bool no_hopper = opened.error().code() == MOE_UNSUPPORTED &&
                           std::string(opened.error().what()).starts_with("the kernel");
    ASSERT_TRUE(no_hopper || std::getenv("ENGINE_REQUIRE_GPU") == nullptr) << opened.error().what();
    GTEST_SKIP() << opened.error().what();
  }

  static bool HopperIsOn() {
    const char* kernels = std::getenv("ENGINE_KERNELS");
    return kernels == nullptr || std::string(kernels).find("-hopper") == std::string::npos;
  }
};

TEST_F(FusedInAGraph_cuda, EachOpIsOneKernelUnlessThatIsTurnedOff) {
  const std::vector<float> x = Ripples();
  const NamedView input = {"x", {x.data(), kFloat32, {kRows, kColumns}}};
  const std::vector<float> wanted = RunTraced(ChainOfProducts(false), ExactCpu(), input).result;
  const Checkpoint chain = ChainOfProducts(true);
  for (const std::string kernels : {"auto", "-hopper"}) {
    const Target target = {
        .device = "cuda", .kernels = kernels, .overlap = Overlap::kOff, .tensor_parallel = 2};
    OnTeam(2, target, [&](int /*rank*/, const Target& own) {
      const Traced run = RunTraced(chain, own, input);
      EXPECT_LT(RelativeError(run.result, wanted), 2e-2);
      for (const char* op :
           {"gemm_all_reduce", "gemm_reduce_scatter", "gemm_all_gather", "all_gather_gemm"})
        EXPECT_EQ(run.trace.find(op) != std::string::npos, kernels == "auto" && HopperIsOn()) << op;
    });
  }
}

TEST_F(FusedInAGraph_cuda, ATensorParallelModelTakesThemUnlessItOverlaps) {
  const Checkpoint model = Checkpoint::Open(Fixture("models/llama")).value();
  const Tensors expected =
      experimental::ReadSafetensors(Fixture("models/llama/expected.safetensors")).value();
  for (const int chunks : {0, 2}) {
    const Target target = {.device = "cuda", .chunks = chunks, .tensor_parallel = 2};
    OnTeam(2, target, [&](int /*rank*/, const Target& own) {
      const Traced run = RunTraced(model, own, {"input_ids", *expected.Find("input_ids")});
      EXPECT_LT(RelativeError(run.result, expected.Find("logits")->values<float>()), 2e-2);
      EXPECT_EQ(run.trace.find("gemm_all_reduce") != std::string::npos,
                chunks == 0 && HopperIsOn());
    });
  }
}

TEST(TeamGemm, SumsTheRanksProductsAndAddsTheBiasOnce) {
  OnTeam(3, ExactCpu(), [](int rank, const Target& target) {
    auto gemm = TeamGemm::Create({TeamOp::kGemmAllReduce, 2, 2, 4, true}, target).value();
    const float x[] = {1, static_cast<float>(rank)}, weight[] = {1, 0, 2, 10}, bias[] = {100, 200};
    float y[2] = {};
    gemm.Run({{x, kFloat32, {1, 2}},
              {weight, kFloat32, {2, 2}},
              {bias, kFloat32, {2}},
              {y, kFloat32, {1, 2}}})
        .value();
    EXPECT_THAT(y, ElementsAre(103, 236));
    EXPECT_FALSE(gemm.IsFused(1).value());
    EXPECT_TRUE(gemm.Wait().ok());
  });
}

TEST(TeamGemm, RefusesBadOptionsOnAllRanks) {
  OnTeam(2, ExactCpu(), [](int rank, const Target& target) {
    ExpectRefused(TeamGemm::Create({TeamOp::kGemmReduceScatter, 5, 4, 1}, target),
                  "weight_rows is 5, which does not divide among 2 ranks");
    ExpectRefused(TeamGemm::Create({TeamOp::kAllGatherGemm, 4, 5, 1}, target),
                  "weight_columns is 5, which does not divide among 2 ranks");
    ExpectRefused(TeamGemm::Create({TeamOp::kGemmAllGather, 4, 4, 0}, target), "max_rows is 0");
    ExpectRefused(TeamGemm::Create({TeamOp::kGemmAllReduce, 4, 4 + rank, 1}, target),
                  "disagree in the weight");
  });
  ExpectRefused(TeamGemm::Create({static_cast<TeamOp>(4), 4, 4, 1}), "op is 4");
}

TEST(TeamGemm, RefusesBadTensors) {
  auto gemm = TeamGemm::Create({TeamOp::kGemmAllGather, 2, 2, 2}, ExactCpu()).value();
  const float numbers[6] = {1, 2, 3, 4, 5, 6};
  float y[6] = {};
  const TensorView square = {numbers, kFloat32, {2, 2}}, result = {y, kFloat32, {2, 2}};
  ExpectRefused(gemm.Run({{numbers, kFloat32, {3, 2}}, square, {}, {y, kFloat32, {3, 2}}}),
                "there are 3 rows");
  ExpectRefused(gemm.Run({square, {numbers, kFloat32, {3, 2}}, {}, result}), "weight is f32[3, 2]");
  ExpectRefused(gemm.Run({square, square, {numbers, kFloat32, {2}}, result}), "bias is given");
  ExpectRefused(gemm.Run({square, square, {}, {}}), "y is missing");
  ExpectRefused(gemm.Run({square, square, {}, square}), "y overlaps x");
  gemm.Run({square, square, {}, result}).value();
  EXPECT_THAT(y, ElementsAre(5, 11, 11, 25, 0, 0));
}

}  // namespace
}  // namespace moe::test
