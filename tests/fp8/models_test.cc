// Quantised models against PyTorch, which quantises in the same way (see make_fp8.py).

#include <iostream>

#include "engine/context.h"
#include "serialization/quantisation.h"
#include "tests/engine/on_ranks.h"

namespace moe::test {
namespace {

namespace fs = std::filesystem;

// "published" and "published_deepseek" came quantised. "qwen3_moe", none of whose sizes fills a
// block, is quantised here.
class Fp8Fixture {
 public:
  explicit Fp8Fixture(const std::string& name) : model(FolderOf(name)) {
    model.checkpoint =
        std::make_shared<Checkpoint>(Must(QuantiseExperts(*model.checkpoint, "fp8")));
    const Safetensors file = Must(ReadSafetensors(dir_ / "expected.safetensors"));
    const auto effect = std::ranges::find(file.tensors, "rows_effect", &NamedTensor::name);
    rows_effect_ = ElementsOf<float>(effect->bytes).at(0);
  }

  // A last bit can tip a code, so even f32 is held only to a small part of what quantising does.
  double Tolerance(DType dtype) const {
    return dtype == DType::kF32 ? rows_effect_ / 8 : 1.5 * model.bf16_error;
  }

  std::vector<float> WholeLogits(const TargetOptions& options) const {
    const LanguageInfo info = Must(LanguageInfo::Of(*model.checkpoint));
    std::vector<int32_t> ids = model.ids, routing = model.routing;
    const Dims routed = {model.dims[0], model.dims[1], info.moe_layers, info.top_k};
    const NamedViews inputs = {{"input_ids", {ids.data(), DType::kI32, model.dims}},
                               {"routing", {routing.data(), DType::kI32, routed}}};
    return ElementsOf<float>(Must(RunModel(model.Load(options), inputs)).at("logits").bytes);
  }

  // Of the first sequence, a token at a time.
  double DecodeError(const TargetOptions& options) const {
    const int64_t length = model.length();
    const auto context =
        Must(Context::Create(model.Load(options), {.max_length = length, .replay_routing = true}));
    const auto want = model.Part(model.logits, 0, 0, length);
    std::vector<float> got(want.size());
    for (int64_t at = 0; at < length; ++at) {
      const Extension extension{.tokens = model.Part(model.ids, 0, at, 1)};
      Must(context->Step({&extension, 1},
                         {.logits = std::span(got).subspan(at * (got.size() / length)),
                          .replayed_routing = model.Part(model.routing, 0, at, 1)}));
    }
    return RelativeError(got, want);
  }

 private:
  const fs::path& FolderOf(const std::string& name) const {
    const bool published = name.starts_with("published");
    fs::copy(Fixture((published ? "fp8/" : "models/") + name), dir_.path());
    if (!published) {
      WriteFile(dir_ / "expected.safetensors", ReadFile(Fixture("fp8/" + name + ".safetensors")));
    }
    return dir_.path();
  }

  TempDir dir_;
  double rows_effect_ = 0;

 public:
  FixtureModel model;
};

using Fp8Models = OnThreadRanks;

TEST_P(Fp8Models, GivePyTorchsLogits) {
  for (const char* name : {"published", "published_deepseek", "qwen3_moe"}) {
    const Fp8Fixture fixture(name);
    for (const DType dtype : {DType::kF32, DType::kBF16}) {
      for (const char* kernels : {"auto", "portable"}) {
        const TargetOptions options{GetParam(), dtype, kernels};
        const double whole = RelativeError(fixture.WholeLogits(options), fixture.model.logits);
        const double decode = fixture.DecodeError(options);
        std::cout << name << ", " << dtype << ", " << kernels << ": " << whole << " whole, "
                  << decode << " decoding\n";
        EXPECT_LT(whole, fixture.Tolerance(dtype));
        EXPECT_LT(decode, fixture.Tolerance(dtype));
      }
    }
  }
}

TEST_P(Fp8Models, SeveralRanksEqualOne) {
  struct Setting {
    const char* name;
    int ranks;
    DType dtype;
    Overlap overlap;
    std::vector<int32_t> expert_ranks;
  };
  for (const Setting& setting :
       std::vector<Setting>{{"published", 2, DType::kF32, {.enabled = false}, {1, 0, 1}},
                            {"published", 4, DType::kF32, {.chunks = 2}},  // One has no expert.
                            {"published", 3, DType::kBF16, {.chunks = 2, .keep_own = true}},
                            {"published_deepseek", 2, DType::kF32, {.chunks = 2}},
                            {"qwen3_moe", 3, DType::kF32, {.chunks = 1, .keep_own = true}},
                            {"qwen3_moe", 2, DType::kBF16}}) {
    const Fp8Fixture fixture(setting.name);
    const std::vector<float> alone = fixture.WholeLogits({GetParam(), setting.dtype});
    const TargetOptions shared{
        .dtype = setting.dtype, .overlap = setting.overlap, .expert_ranks = setting.expert_ranks};
    OnRanks(setting.ranks, shared, [&](int /*rank*/, const TargetOptions& options) {
      SCOPED_TRACE(Cat(setting.name, " on ", setting.ranks));
      EXPECT_LT(RelativeError(fixture.WholeLogits(options), alone),
                fixture.Tolerance(setting.dtype));
      EXPECT_LT(fixture.DecodeError(options), fixture.Tolerance(setting.dtype));
    });
  }
}

TEST_P(Fp8Models, ARankHoldsOnlyTheCodesAndScalesOfItsOwnExperts) {
  const FixtureModel fixture(Fixture("fp8/published"));
  std::array<int64_t, 2> copied{};
  OnRanks(2, {.expert_ranks = {1, 1, 1}}, [&](int rank, const TargetOptions& options) {
    copied.at(rank) = fixture.Load(options)->copied_bytes();
  });
  EXPECT_EQ(copied[1] - copied[0], 3 * (3 * 256 * 128 + 6 * sizeof(float)));
}

TEST_P(Fp8Models, WritableWeightsAreWidened) {
  const FixtureModel fixture(Fixture("fp8/published"));
  const auto model = fixture.Load({.device = GetParam(), .writable_weights = true});
  const Graph& graph = model->graph();
  EXPECT_EQ(graph.values[graph.Find("layers.0.moe.w_out")].type.dtype, DType::kBF16);
  std::vector<float> zeros(size_t{3} * 256 * 128);
  const auto stream = Must(model->target().device->CreateStream(Priority::kNormal));
  EXPECT_OK(model->UpdateWeight("layers.0.moe.w_out", {zeros.data(), DType::kF32, {3, 256, 128}},
                                /*on_device=*/false, *stream));
}

MOE_RUN_ON_EACH_DEVICE(Fp8Models);

}  // namespace
}  // namespace moe::test
