#include <algorithm>
#include <cmath>

#include "tests/engine/api/fixture.h"
#include "tests/packed/decode.h"

namespace moe::test {
namespace {

constexpr int64_t kSide = 32;

// The matrices of one expert, with room for their codes and scales.
struct PackableMatrix {
  PackableMatrix(const std::string& scheme, int64_t rows)
      : weights(rows * kSide),
        code_bytes(rows * (scheme == "int8" ? kSide : kSide / 2), 0),
        scale_bytes(rows * (scheme == "mxfp4" ? 1 : 2), 0),
        wide(weights.data(), kFloat32, {1, rows, kSide}),
        codes(code_bytes.data(), kUint8, {1, rows, std::ssize(code_bytes) / rows}),
        scales(scale_bytes.data(), scheme == "mxfp4" ? kUint8 : kBfloat16, {1, rows, 1}) {
    for (int i = 0; float& weight : weights)
      weight = 0.2F * std::sin(static_cast<float>(++i * rows));
  }

  std::vector<float> weights;
  std::string code_bytes, scale_bytes;
  TensorView wide, codes, scales;
};

LayerOptions OneExpert(const char* scheme) {
  return {.hidden = kSide, .width = kSide, .experts = 1, .top_k = 1, .quantisation = scheme};
}

TEST(PackedLayerApi, PacksWeightsAndComputesWithThem) {
  for (const char* scheme : {"int8", "int4", "mxfp4"}) {
    const Layer layer = Layer::Create(OneExpert(scheme), ExactCpu()).value();
    PackableMatrix in(scheme, 2 * kSide), out(scheme, kSide);
    for (PackableMatrix* matrix : {&in, &out}) {
      layer.QuantiseWeights(matrix->wide, matrix->codes, matrix->scales).value();
      const auto decoded = DecodeWeights(scheme, matrix->code_bytes, matrix->scale_bytes);
      EXPECT_THAT(decoded, testing::Pointwise(testing::FloatNear(0.04F), matrix->weights));
      std::ranges::copy(decoded, matrix->weights.begin());
    }

    std::vector<float> x(kSide), got(kSide), want(kSide);
    for (int i = 0; float& value : x) value = std::cos(static_cast<float>(++i));
    const auto forward = [](const Layer& which, const LayerTensors& tensors) {
      std::vector<std::byte> workspace(which.WorkspaceBytes(1).value());
      which.Forward(tensors, workspace).value();
    };
    const auto row = [](std::vector<float>& data) {
      return TensorView(data.data(), kFloat32, {1, kSide});
    };
    forward(layer, {.x = row(x),
                    .router = row(x),
                    .w_in = in.codes,
                    .w_out = out.codes,
                    .y = row(got),
                    .w_in_scales = in.scales,
                    .w_out_scales = out.scales});
    forward(Layer::Create(OneExpert(nullptr), ExactCpu()).value(),
            {.x = row(x), .router = row(x), .w_in = in.wide, .w_out = out.wide, .y = row(want)});
    EXPECT_THAT(got, testing::Pointwise(testing::FloatNear(1e-5F), want)) << scheme;
    EXPECT_GT(std::ranges::max(want), 0.01) << scheme;
  }
}

TEST(PackedLayerApi, RefusesWhatDoesNotFit) {
  LayerOptions options = OneExpert("int4");
  const Layer layer = Layer::Create(options, ExactCpu()).value();
  const PackableMatrix right("int4", kSide), bytes("int8", kSide), powers("mxfp4", kSide);
  ExpectRefused(layer.QuantiseWeights(right.wide, bytes.codes, right.scales),
                "codes is u8[1, 32, 32], expected u8[1, 32, 16]");
  ExpectRefused(layer.QuantiseWeights(right.wide, right.codes, powers.scales),
                "scales is u8[1, 32, 1], expected bf16");
  options.trains = true;
  ExpectRefused(Layer::Create(options, ExactCpu()), "cannot train", MOE_UNSUPPORTED);
  options.trains = false;
  options.width = 48;
  ExpectRefused(Layer::Create(options, ExactCpu()), "int4 needs rows that are a multiple of 32");
}

}  // namespace
}  // namespace moe::test
