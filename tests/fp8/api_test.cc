#include <array>

#include "engine/cpp/gemm.h"
#include "tests/engine/api/fixture.h"

namespace moe::test {
namespace {

// One expert of width 1, on rows of 2.
class Fp8LayerApi : public testing::Test {
 protected:
  Result<void> Forward(const Layer& layer) const {
    std::vector<std::byte> workspace(layer.WorkspaceBytes(1).value());
    return layer.Forward(tensors_, workspace);
  }

  LayerOptions options_ = {
      .hidden = 2, .width = 1, .experts = 1, .top_k = 1, .quantisation = "fp8"};
  const Layer layer_ = Layer::Create(options_, ExactCpu()).value();
  std::array<float, 2> x_ = {7, 3.3F}, router_ = {1, 1}, y_ = {};
  std::array<float, 4> w_in_ = {0.875F, 0, 0.1F, -0.5F};
  std::array<float, 2> w_out_ = {1.75F, -1.1F};
  std::array<uint8_t, 4> in_codes_ = {};
  std::array<uint8_t, 2> out_codes_ = {};
  std::array<float, 2> scales_ = {};
  const TensorView wide_in_{w_in_.data(), kFloat32, {1, 2, 2}};
  const TensorView wide_out_{w_out_.data(), kFloat32, {1, 2, 1}};
  LayerTensors tensors_ = {.x = {x_.data(), kFloat32, {1, 2}},
                           .router = {router_.data(), kFloat32, {1, 2}},
                           .w_in = {in_codes_.data(), kFloat8E4M3, {1, 2, 2}},
                           .w_out = {out_codes_.data(), kFloat8E4M3, {1, 2, 1}},
                           .y = {y_.data(), kFloat32, {1, 2}},
                           .w_in_scales = {scales_.data(), kFloat32, {1, 1, 1}},
                           .w_out_scales = {&scales_[1], kFloat32, {1, 1, 1}}};
};

TEST_F(Fp8LayerApi, QuantisesAndComputesAsByHand) {
  layer_.QuantiseWeights(wide_in_, tensors_.w_in, tensors_.w_in_scales).value();
  layer_.QuantiseWeights(wide_out_, tensors_.w_out, tensors_.w_out_scales).value();
  EXPECT_THAT(scales_, testing::ElementsAre(1.0F / 512, 1.0F / 256));
  // 448, 0, 52 for 51.2, -256; and 448, -288 for -281.6.
  EXPECT_THAT(in_codes_, testing::ElementsAre(0x7E, 0, 0x65, 0xF8));
  EXPECT_THAT(out_codes_, testing::ElementsAre(0x7E, 0xF9));

  Forward(layer_).value();
  // 3.3 is 211.2 / 64, and becomes 208 / 64. The one hidden value is its block's largest, so exact.
  const double gate = 7 * 0.875, up = 7 * 52.0 / 512 - 0.5 * 208 / 64;
  const double hidden = up * gate / (1 + std::exp(-gate));
  EXPECT_NEAR(y_[0], hidden * 1.75, 1e-5);
  EXPECT_NEAR(y_[1], hidden * -288 / 256, 1e-5);
}

TEST_F(Fp8LayerApi, RefusesWhatDoesNotFit) {
  const TensorView codes = tensors_.w_in, scales = tensors_.w_in_scales;
  ExpectRefused(layer_.QuantiseWeights(tensors_.x, codes, scales), "expected w_in's [1, 2, 2]");
  ExpectRefused(layer_.QuantiseWeights(wide_out_, codes, scales), "codes is e4m3[1, 2, 2]");
  ExpectRefused(layer_.QuantiseWeights(wide_in_, codes, {w_in_.data(), kFloat32, {1, 1, 1}}),
                "scales overlaps weights");

  options_.trains = true;
  ExpectRefused(Layer::Create(options_, ExactCpu()), "cannot train", MOE_UNSUPPORTED);
  options_.quantisation = "nf4";
  ExpectRefused(Layer::Create(options_, ExactCpu()), "no quantisation 'nf4'", MOE_UNSUPPORTED);
  options_.quantisation = nullptr;
  const Layer plain = Layer::Create(options_, ExactCpu()).value();
  ExpectRefused(Forward(plain), "scales are given");
  ExpectRefused(plain.QuantiseWeights(wide_in_, codes, scales), "without a quantisation");

  tensors_.w_out_scales = {};
  ExpectRefused(Forward(layer_), "scales of w_out is missing");
  tensors_.w_in = wide_in_;
  ExpectRefused(Forward(layer_), "w_in is f32[1, 2, 2], expected e4m3");
}

TEST_F(Fp8LayerApi, IsWhatTheBenchmarkTimes) {
  auto bench = experimental::LayerBench::Create(options_, ExactCpu()).value();
  EXPECT_THAT(bench.Run(/*tokens=*/5, /*time_steps=*/true).value(), testing::HasSubstr("scaled_"));
}

TEST(QuantiseApi, NeedsExpertsAndAKnownScheme) {
  ExpectRefused(Granite().Quantise("nf4"), "no quantisation 'nf4', only fp8", MOE_UNSUPPORTED);
  ExpectRefused(Checkpoint::Open(Fixture("models/llama")).value().Quantise("fp8"),
                "no routed experts");
}

}  // namespace
}  // namespace moe::test
