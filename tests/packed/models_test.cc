// A model with packed experts is held to the same model with those weights decoded to f32, which
// the parity tests hold to transformers.

#include "engine/context.h"
#include "engine/layer.h"
#include "graph/passes/fuse.h"
#include "tests/engine/on_ranks.h"
#include "tests/packed/stored.h"
#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

// The first has rows that are long enough for a CPU's integer kernels, and the second has biases
// and a clamped GLU.
constexpr const char* kQwen = "fp8/published";
constexpr const char* kGptOss = "models/gpt_oss";

class PackedModel {
 public:
  PackedModel(const char* folder, const char* scheme) : fixture_(Fixture(folder)) {
    const auto packed =
        std::make_shared<Checkpoint>(Must(QuantiseExperts(*fixture_.checkpoint, scheme)));
    auto decoded = std::make_shared<Checkpoint>(*packed);
    for (auto& [name, tensor] : decoded->tensors) {
      if (!tensor.quantised) continue;
      tensor = {.pieces = {MakePiece(DecodeWeights(*tensor.quantised), DType::kF32, *decoded)}};
    }
    fixture_.checkpoint = decoded;
    want_ = Logits({.device = "cpu", .dtype = DType::kF32});
    fixture_.checkpoint = packed;
  }

  const FixtureModel& fixture() const { return fixture_; }

  // Of all sequences at once, and of the first a token at a time.
  void ExpectRight(const TargetOptions& options) const {
    const double tolerance = options.dtype == DType::kF32 ? 2e-5 : 1.5 * fixture_.bf16_error;
    EXPECT_LT(RelativeError(Logits(options), want_), tolerance);

    constexpr int64_t kSteps = 6;
    const auto context = Must(
        Context::Create(fixture_.Load(options), {.max_length = kSteps, .replay_routing = true}));
    for (int64_t at = 0; at < kSteps; ++at) {
      const std::span<const float> want = fixture_.Part(want_, 0, at, 1);
      std::vector<float> got(want.size());
      const Extension token{.tokens = fixture_.Part(fixture_.ids, 0, at, 1)};
      Must(context->Step(
          {&token, 1},
          {.logits = got, .replayed_routing = fixture_.Part(fixture_.routing, 0, at, 1)}));
      // One token's error varies more than that of all.
      EXPECT_LT(RelativeError(got, want), 2 * tolerance) << "token " << at;
    }
  }

 private:
  std::vector<float> Logits(const TargetOptions& options) const {
    const LanguageInfo info = Must(LanguageInfo::Of(*fixture_.checkpoint));
    std::vector<int32_t> ids = fixture_.ids, choices = fixture_.routing;
    const Dims& dims = fixture_.dims;
    NamedViews inputs = {{"input_ids", {ids.data(), DType::kI32, dims}}};
    inputs["routing"] = {
        choices.data(), DType::kI32, {dims[0], dims[1], info.moe_layers, info.top_k}};
    return ElementsOf<float>(Must(RunModel(fixture_.Load(options), inputs)).at("logits").bytes);
  }

  FixtureModel fixture_;
  std::vector<float> want_;
};

using PackedModels = OnThreadRanks;

TEST_P(PackedModels, EqualTheirDecodedWeights) {
  for (const char* folder : {kQwen, kGptOss}) {
    for (const char* scheme : kPackedSchemes) {
      const PackedModel model(folder, scheme);
      for (const auto& [dtype, kernels] :
           {std::pair(DType::kF32, "auto"), {DType::kBF16, "auto"}, {DType::kBF16, "invariant"}}) {
        SCOPED_TRACE(Cat(folder, " in ", scheme, " and ", dtype, " with ", kernels, " kernels"));
        model.ExpectRight({GetParam(), dtype, kernels});
      }
    }
  }
}

TEST_P(PackedModels, RunOnSeveralRanks) {
  const auto check = [](const PackedModel& model, int ranks, const TargetOptions& options) {
    OnRanks(ranks, options,
            [&](int /*rank*/, const TargetOptions& own) { model.ExpectRight(own); });
  };
  // Of four ranks, one has no expert.
  check({kQwen, "int4"}, 4, {.dtype = DType::kF32, .overlap = {.chunks = 2}});
  check({kQwen, "int8"}, 2, {.expert_ranks = {1, 0, 1}});
  check({kGptOss, "mxfp4"}, 3, {.dtype = DType::kF32, .overlap = {.chunks = 2, .keep_own = true}});
}

TEST_P(PackedModels, ARankHoldsOnlyItsOwnExpertsAndThoseAsCodes) {
  const PackedModel model(kQwen, "int4");
  std::array<int64_t, 2> copied{};
  OnRanks(2, {.expert_ranks = {1, 1, 1}}, [&](int rank, const TargetOptions& options) {
    copied.at(rank) = model.fixture().Load(options)->copied_bytes();
  });
  // 32 weights take 18 bytes.
  EXPECT_EQ(copied[1] - copied[0], 3 * (3 * 256 * 128) / 32 * 18);
}

MOE_RUN_ON_EACH_DEVICE(PackedModels);

TEST(PackedFusion, GivesTheLaunchesOfAPlainLayer) {
  const auto ops_without = [](std::string_view unwanted) {
    Graph graph = Must(ForwardGraphOfLayer(64, {.experts = 4, .top_k = 2, .width = 32},
                                           DType::kBF16, {.packing = Packing::kInt4}));
    Fuse(graph, [&](const Node& fused) { return !fused.Is(unwanted); });
    std::string ops;
    for (const Node& node : graph.nodes) ops += Cat(" ", node.op->name);
    return ops;
  };
  EXPECT_EQ(ops_without(""), " linear packed_routed_experts");
  EXPECT_EQ(ops_without("packed_routed_experts"),
            " linear route ep_prepare packed_swiglu packed_gemm ep_combine");
}

}  // namespace
}  // namespace moe::test
