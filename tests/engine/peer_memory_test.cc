// Models over the peer-memory transport, against transformers and against the thread transport.

#include <numeric>
#include <random>

#include "engine/shared_arena.h"
#include "graph/layers/feed_forward.h"
#include "graph/passes/differentiate.h"
#include "graph/passes/precision.h"
#include "graph/passes/split.h"
#include "ops/cuda/paced_copy.h"
#include "ops/cuda/peer/peer_rank.h"
#include "serialization/hub/random_checkpoint.h"
#include "tests/engine/on_ranks.h"
#include "tests/engine/train/training.h"
#include "tests/support/job.h"

namespace moe {
namespace {

using test::Must;

TargetOptions OverPeerMemory(TargetOptions options) {
  options.ranks = cuda::WithPeerMemory(options.ranks, {true, std::chrono::seconds(10)});
  return options;
}

class GateCounter final : public Observer {
 public:
  Status Before(const Step& step, int /*index*/, Stream& /*stream*/) override {
    if (step.kind == Step::Kind::kLaunch && step.gate.value != kAbsent) ++followers;
    return OkStatus();
  }
  Status After(const Step& /*step*/, int /*index*/, Stream& /*stream*/) override {
    return OkStatus();
  }

  int followers = 0;
};

class PeerMemory : public test::OnThreadRanks {};

TEST_P(PeerMemory, GivesTransformersLogits) {
  test::FixtureModel fixture(test::Fixture("models/qwen2_moe"));
  const NamedViews inputs = {{"input_ids", {fixture.ids.data(), DType::kI32, fixture.dims}}};
  const std::vector<std::pair<int, TargetOptions>> settings = {
      {2, {}},
      {3, {.overlap = {.chunks = 1, .keep_own = true}}},
      {4, {.overlap = {.chunks = 2, .slices = 2}}},
      {8, {.overlap = {.enabled = false}}},
      {4, {.tensor_ranks = 2}}};
  for (auto [ranks, setting] : settings) {
    setting.dtype = DType::kF32;
    OnRanks(ranks, setting, [&](int rank, const TargetOptions& options) {
      const auto model = fixture.Load(OverPeerMemory(options));
      EXPECT_TRUE(SharesArenas(model->target()));
      const NamedResults results = Must(RunModel(model, inputs));
      EXPECT_LT(
          test::RelativeError(test::ElementsOf<float>(results.at("logits").bytes), fixture.logits),
          1e-4)
          << "rank " << rank << " of " << options.ranks->size();
    });
  }
}

// The rows take long enough to travel that a product which passed its gate early would read zeros.
TEST_P(PeerMemory, AProductThatFollowsItsDispatchChangesNoBit) {
  constexpr int64_t kHidden = 1024, kTokens = 4099;
  const auto checkpoint = std::make_shared<Checkpoint>(Must(
      RandomWeights(Must(BuildMoeLayer(kHidden, {.experts = 72, .top_k = 4, .width = 64})), 1)));
  std::vector<float> x(kTokens * kHidden);
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i * i % 1009) / 500 - 1;
  const NamedViews inputs = {{"x", {x.data(), DType::kF32, {kTokens, kHidden}}}};
  for (const auto& [ranks, chunks] : {std::pair{2, 1}, {4, 2}, {8, 1}}) {
    const Overlap overlap{.chunks = chunks, .slices = 4 / chunks};
    OnRanks(ranks, {.kernels = "invariant", .overlap = overlap}, [&](int, TargetOptions options) {
      GateCounter gates;
      const auto run = [&](const TargetOptions& where) {
        const auto model = Must(Model::Load(checkpoint, Must(Target::Open(where))));
        return Must(RunModel(model, inputs, {.observer = &gates})).at("y").bytes;
      };
      const auto got = run(OverPeerMemory(options));
      const bool hopper =
          test::HopperIsOn(*Must(Target::Open({GetParam()})).device, "grouped_swiglu");
      EXPECT_EQ(gates.followers, hopper ? options.overlap.chunks : 0);
      options.overlap = {.enabled = false};
      EXPECT_TRUE(got == run(options)) << options.ranks->size() << " ranks";
    });
  }
}

// Holds up the stream of the first transfer that raises a gate, on the device, for longer than the
// Hopper kernel's ring would wait.
class Straggler final : public Observer {
 public:
  explicit Straggler(const Target& target) : memory_(Must(target.Allocate(32, "a test"))) {}

  Status Before(const Step& step, int /*index*/, Stream& stream) override {
    if (late || step.kind != Step::Kind::kCollective || step.gate.value == kAbsent)
      return OkStatus();
    late = true;
    Call call;
    call.inputs[0] = {memory_.get(), DType::kF32, {4}};
    call.outputs[0] = {memory_.get() + 16, DType::kF32, {4}};
    return cuda::QueuePacedCopy(stream, call, /*multiprocessors=*/2, /*seconds=*/25);
  }
  Status After(const Step& /*step*/, int /*index*/, Stream& /*stream*/) override {
    return OkStatus();
  }

  bool late = false;

 private:
  Buffer memory_;
};

TEST_P(PeerMemory, AProductWaitsAtItsGateUpToTheDeadline) {
  constexpr int64_t kHidden = 1024, kTokens = 4099;
  const auto checkpoint = std::make_shared<Checkpoint>(Must(
      RandomWeights(Must(BuildMoeLayer(kHidden, {.experts = 72, .top_k = 4, .width = 64})), 1)));
  std::vector<float> x(kTokens * kHidden, 0.5F);
  const NamedViews inputs = {{"x", {x.data(), DType::kF32, {kTokens, kHidden}}}};
  const Overlap overlap{.chunks = 1, .slices = 4};
  OnRanks(2, {.kernels = "invariant", .overlap = overlap}, [&](int rank, TargetOptions options) {
    options.ranks = cuda::WithPeerMemory(options.ranks, {true, std::chrono::seconds(60)});
    const Target target = Must(Target::Open(options));
    const auto model = Must(Model::Load(checkpoint, target));
    Straggler straggler(target);
    const auto on_time = Must(RunModel(model, inputs)).at("y").bytes;
    Observer* const observer = rank == 1 ? &straggler : nullptr;
    EXPECT_TRUE(Must(RunModel(model, inputs, {.observer = observer})).at("y").bytes == on_time);
    EXPECT_EQ(straggler.late, rank == 1 && test::HopperIsOn(*target.device, "grouped_swiglu"));
  });
}

// A layer with its gradients, on 1027 tokens a rank.
test::Job BackwardJob(int ranks) {
  constexpr int64_t kTokens = 1027;
  test::Job job{.graph = Must(BuildMoeLayer(1024, {.experts = 24, .top_k = 4, .width = 64})),
                .tokens = std::vector(ranks, kTokens),
                .bound = kTokens,
                .bucket = SplittableSize(kTokens)};
  Must(Differentiate(job.graph));
  Must(SetPrecision(job.graph, DType::kBF16, [](const Value&) { return DType::kBF16; }));
  std::mt19937 random(1);
  for (const Value& value : job.graph.values) {
    if (value.role != Role::kInput && value.role != Role::kParameter) continue;
    const bool has_tokens = value.role == Role::kInput;
    std::uniform_real_distribution<float> draw(has_tokens ? -1 : -0.05, has_tokens ? 1 : 0.05);
    std::generate_n(std::back_inserter(job.tensors[value.name]),
                    value.type.dims.Count() * (has_tokens ? ranks * kTokens : 1),
                    [&] { return draw(random); });
  }
  return job;
}

// A product that passed its gate early would read the arena's dirt, or another value's rows.
TEST_P(PeerMemory, GradientsThatFollowTheirTransfersChangeNoBit) {
  for (const auto& [ranks, chunks, keeping] : {std::tuple{2, 1, Keeping::kProducts},
                                               {4, 2, Keeping::kProducts},
                                               {3, 1, Keeping::kTokens}}) {
    test::Job job = BackwardJob(ranks);
    job.keeping = keeping;
    // Rank 0 gets more rows than it keeps, so it alone needs the tokens that are sent again.
    job.expert_ranks.resize(24);
    std::iota(job.expert_ranks.end() - ranks, job.expert_ranks.end(), 0);
    OnRanks(ranks, {}, [&](int rank, const TargetOptions& options) {
      const Target target = Must(Target::Open(OverPeerMemory(options)));
      GateCounter gates;
      test::Job own = job;
      own.link = target.planning.link;
      const auto outputs = [&](bool follow) {
        own.overlap = {.chunks = chunks, .follow = follow};
        const Plan plan = own.Plans(*target.device)[rank];
        test::RankRun run(own, plan, *target.device, *target.ranks);
        Must(run.Queue(&gates));
        Must(run.Await());
        return run.Outputs();
      };
      const test::Tensors following = outputs(true);
      EXPECT_TRUE(following == outputs(false)) << "rank " << rank << " of " << ranks;
      const int followers = chunks * (keeping == Keeping::kProducts ? 3 : 2);
      // A Job plans with every variant, whatever the environment turns off.
      EXPECT_EQ(gates.followers, target.device->info().platform.capability == 90 ? followers : 0);
    });
  }
}

class TrainingOverPeerMemory : public test::Training {};

TEST_P(TrainingOverPeerMemory, LearnsWhatThreadsDo) {
  const Checkpoint model = test::Family("qwen3_moe");
  for (const auto& [ranks, dtype] : {std::pair{2, DType::kBF16}, {4, DType::kF32}}) {
    target_.dtype = dtype;
    target_.overlap = {.chunks = 2};
    keeping_ = ranks == 2 ? Keeping::kTokens : Keeping::kProducts;
    OnRanks(ranks, model, options_, [&](Trainer& by_threads) {
      Target target = Open(OverPeerMemory({.ranks = by_threads.machine().target().ranks}).ranks);
      target.planning.keeping = keeping_;
      const auto by_peers = Must(Trainer::Create(model, target, options_));
      const std::vector<double> losses = TrainUntil(*by_peers, 4);
      EXPECT_EQ(losses, TrainUntil(by_threads, 4));
      const std::vector<float> weights = ReadAll(*by_peers);
      EXPECT_TRUE(weights == ReadAll(by_threads));
    });
  }
}

const auto kNamed = [](const auto& info) { return std::string(info.param); };
INSTANTIATE_TEST_SUITE_P(Devices, PeerMemory, testing::Values("cuda"), kNamed);
INSTANTIATE_TEST_SUITE_P(Devices, TrainingOverPeerMemory, testing::Values("cuda"), kNamed);

}  // namespace
}  // namespace moe
