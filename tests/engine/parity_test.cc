// Each family against transformers. With $ENGINE_MODEL_FIXTURES, on that folder's checkpoints
// instead of the small ones, such as those of `make.py --large`.

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "engine/context.h"
#include "tests/engine/fixture_model.h"

namespace moe {
namespace {

using test::Must;
using test::RelativeError;

struct Setting {
  std::string family;
  std::string device;
  std::string label;
  std::string kernels;
};

std::vector<Setting> AllSettings() {
  std::vector<Setting> settings;
  for (const char* family : {"deepseek_v2", "deepseek_v3", "glm4_moe", "gpt_oss", "gpt_oss_mxfp4",
                             "granitemoe", "llama", "mixtral", "olmoe", "qwen2_moe", "qwen3_moe"}) {
    settings.push_back({family, "cpu", "tuned", "auto"});
    settings.push_back({family, "cpu", "portable", "portable"});
    settings.push_back({family, "cuda", "tuned", "auto"});
    settings.push_back({family, "cuda", "portable", "portable"});
    settings.push_back({family, "cuda", "without_hopper", "-hopper"});
  }
  return settings;
}

std::filesystem::path FixtureFolder() {
  const char* given = std::getenv("ENGINE_MODEL_FIXTURES");
  return given != nullptr ? given : test::Fixture("models");
}

class Parity : public ::testing::TestWithParam<Setting> {
 protected:
  void SetUp() override { MOE_OPEN_DEVICE_OR_SKIP(const auto device, GetParam().device); }

  std::shared_ptr<const Model> Load(DType dtype) const {
    return fixture_.Load({GetParam().device, dtype, GetParam().kernels});
  }

  NamedResults RunWhole(const std::shared_ptr<const Model>& model, bool replay) {
    const LanguageInfo info = Must(LanguageInfo::Of(*fixture_.checkpoint));
    NamedViews inputs = {{"input_ids", {fixture_.ids.data(), DType::kI32, fixture_.dims}}};
    if (replay && info.moe_layers > 0) {
      inputs["routing"] = {fixture_.routing.data(),
                           DType::kI32,
                           {fixture_.dims[0], fixture_.dims[1], info.moe_layers, info.top_k}};
    }
    return Must(RunModel(model, inputs, {.record_routing = info.moe_layers > 0}));
  }

  // The error over the last tokens of the first sequence, taken one at a time as decoding does.
  double DecodeError(const std::shared_ptr<const Model>& model) const {
    const int64_t length = fixture_.length();
    const int64_t prompt = length - std::min<int64_t>(length - 1, 64);
    const auto context = Must(Context::Create(
        model, {.max_length = length, .replay_routing = !fixture_.routing.empty()}));
    const auto want = fixture_.Part(fixture_.logits, 0, prompt - 1, length - prompt + 1);
    std::vector<float> got(want.size());
    std::span<float> rest = got;
    for (int64_t first = 0, count = prompt; first < length; first += std::exchange(count, 1)) {
      const Extension extension{.tokens = fixture_.Part(fixture_.ids, 0, first, count)};
      Must(context->Step(
          {&extension, 1},
          {.logits = rest, .replayed_routing = fixture_.Part(fixture_.routing, 0, first, count)}));
      rest = rest.subspan(context->program().info.vocabulary);
    }
    return RelativeError(got, want);
  }

  double ErrorOf(const NamedResults& results) const {
    return RelativeError(test::ElementsOf<float>(results.at("logits").bytes), fixture_.logits);
  }

  test::FixtureModel fixture_{FixtureFolder() / GetParam().family};
};

TEST_P(Parity, F32) {
  const auto model = Load(DType::kF32);
  const NamedResults results = RunWhole(model, /*replay=*/false);
  const double whole = ErrorOf(results);
  const double decode = DecodeError(model);
  std::cout << "relative error " << whole << " whole, " << decode << " decoding\n";
  EXPECT_LT(whole, 1e-4);
  EXPECT_LT(decode, 1e-4);

  if (fixture_.routing.empty()) return;
  // transformers does not promise an order among a token's experts.
  const HostTensor& recorded = results.at("routing");
  const std::vector<int32_t> ids = test::ElementsOf<int32_t>(recorded.bytes);
  const int64_t top_k = recorded.dims[3];
  ASSERT_EQ(ids.size(), fixture_.routing.size());
  for (size_t first = 0; first < ids.size(); first += top_k) {
    ASSERT_TRUE(std::is_permutation(&ids[first], &ids[first] + top_k, &fixture_.routing[first]))
        << "at " << first;
  }
}

TEST_P(Parity, Bf16WithRoutingReplayed) {
  const auto model = Load(DType::kBF16);
  const double whole = ErrorOf(RunWhole(model, /*replay=*/true)) / fixture_.bf16_error;
  const double decode = DecodeError(model) / fixture_.bf16_error;
  std::cout << "error over transformers' own " << whole << " whole, " << decode << " decoding\n";
  EXPECT_LE(whole, 1.5);
  EXPECT_LE(decode, 1.5);
}

TEST_P(Parity, GreedyTokens) {
  const auto context = Must(Context::Create(Load(DType::kF32), {.max_length = 64}));
  std::vector<int32_t> tokens(fixture_.greedy.size());
  Extension extension{.tokens = fixture_.Part(fixture_.ids, 0, 0, 8)};
  for (int32_t& token : tokens) {
    ASSERT_OK(context->Step({&extension, 1}, {.next_tokens = {&token, 1}}));
    extension.tokens = {&token, 1};
  }
  EXPECT_EQ(tokens, fixture_.greedy);
}

INSTANTIATE_TEST_SUITE_P(Families, Parity, ::testing::ValuesIn(AllSettings()),
                         [](const auto& named) {
                           return Cat(named.param.family, "_", named.param.device, "_",
                                      named.param.label);
                         });

}  // namespace
}  // namespace moe
