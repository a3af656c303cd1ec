#include <functional>
#include <numeric>
#include <random>

#include "tests/engine/api/fixture.h"

namespace moe::test {
namespace {

constexpr int64_t kRows = 5;
constexpr int64_t kHidden = 24;
constexpr int64_t kWidth = 10;
constexpr int64_t kExperts = 6;
constexpr LayerOptions kSizes = {
    .hidden = kHidden, .width = kWidth, .experts = kExperts, .top_k = 2};

class LayerTest : public testing::Test {
 protected:
  std::vector<float> Draw(int64_t count) {
    std::normal_distribution<float> normal(0, 0.4);
    std::vector<float> values(count);
    for (float& value : values) value = normal(random_);
    return values;
  }

  Result<void> Forward(const TensorView& x, const LayerOptions& options = kSizes) {
    const Layer layer = Layer::Create(options, ExactCpu()).value();
    std::vector<std::byte> workspace(layer.WorkspaceBytes(kRows).value(), std::byte{0xFF});
    return layer.Forward({x,
                          {router_.data(), kFloat32, {kExperts, kHidden}},
                          {w_in_.data(), kFloat32, {kExperts, 2 * kWidth, kHidden}},
                          {w_out_.data(), kFloat32, {kExperts, kHidden, kWidth}},
                          {y_.data(), kFloat32, {kRows, kHidden}}},
                         workspace);
  }

  // `mix` gives the weight of an expert from its logit and that of the other one chosen.
  std::vector<float> Reference(const std::function<float(float, float)>& mix) const {
    std::vector<float> y(kRows * kHidden);
    for (int64_t row = 0; row < kRows; ++row) {
      const auto times_x = [&](const std::vector<float>& matrix, int64_t index) {
        const float* x = &x_[row * kHidden];
        return std::inner_product(x, x + kHidden, &matrix[index * kHidden], 0.0F);
      };
      std::vector<std::pair<float, int64_t>> ranked(kExperts);
      for (int64_t e = 0; e < kExperts; ++e) ranked[e] = {times_x(router_, e), e};
      std::ranges::sort(ranked, std::greater());
      for (const int slot : {0, 1}) {
        const auto [logit, e] = ranked[slot];
        for (int64_t unit = 0; unit < kWidth; ++unit) {
          const float gate = times_x(w_in_, 2 * e * kWidth + unit);
          const float up = times_x(w_in_, (2 * e + 1) * kWidth + unit);
          const float share =
              mix(logit, ranked[1 - slot].first) * up * gate / (1 + std::exp(-gate));
          for (int64_t h = 0; h < kHidden; ++h) {
            y[row * kHidden + h] += share * w_out_[(e * kHidden + h) * kWidth + unit];
          }
        }
      }
    }
    return y;
  }

  static float Softmax(float own, float other) { return 1 / (1 + std::exp(other - own)); }

  std::mt19937 random_;
  std::vector<float> x_ = Draw(kRows * kHidden);
  std::vector<float> router_ = Draw(kExperts * kHidden);
  std::vector<float> w_in_ = Draw(kExperts * 2 * kWidth * kHidden);
  std::vector<float> w_out_ = Draw(kExperts * kHidden * kWidth);
  std::vector<float> y_ = std::vector<float>(kRows * kHidden, NAN);
  TensorView x_view_{x_.data(), kFloat32, {kRows, kHidden}};
};

TEST_F(LayerTest, GradientsAgreeWithFiniteDifferences) {
  LayerOptions options = kSizes;
  options.trains = true;
  const Layer layer = Layer::Create(options, ExactCpu()).value();
  const TrainingBytes bytes = layer.BytesForTraining(kRows).value();
  std::vector<std::byte> workspace(bytes.workspace, std::byte{0xFF});
  std::vector<std::byte> saved(bytes.saved, std::byte{0xFF});
  const auto views = [](const std::array<std::vector<float>*, 5>& of) {
    return LayerTensors{{of[0]->data(), kFloat32, {kRows, kHidden}},
                        {of[1]->data(), kFloat32, {kExperts, kHidden}},
                        {of[2]->data(), kFloat32, {kExperts, 2 * kWidth, kHidden}},
                        {of[3]->data(), kFloat32, {kExperts, kHidden, kWidth}},
                        {of[4]->data(), kFloat32, {kRows, kHidden}}};
  };
  const std::array values = {&x_, &router_, &w_in_, &w_out_, &y_};
  std::array<std::vector<float>, 5> d;
  for (size_t i = 0; i < d.size(); ++i) d[i] = Draw(std::ssize(*values[i]));
  const LayerTensors gradients = views({&d[0], &d[1], &d[2], &d[3], &d[4]});
  layer.Forward(views(values), workspace, nullptr, saved).value();
  std::ranges::fill(workspace, std::byte{0xFF});
  layer.Backward(views(values), gradients, workspace, nullptr, saved).value();

  // Along one random direction for each tensor.
  for (size_t i = 0; i < 4; ++i) {
    const std::vector<float> start = *values[i];
    const std::vector<float> direction = Draw(std::ssize(start));
    const auto loss = [&](float step) {
      for (size_t j = 0; j < start.size(); ++j) (*values[i])[j] = start[j] + step * direction[j];
      const std::vector<float> y = Reference(Softmax);
      return std::inner_product(y.begin(), y.end(), d[4].begin(), 0.0);
    };
    const double want = (loss(1e-3) - loss(-1e-3)) / 2e-3;
    *values[i] = start;
    EXPECT_NEAR(std::inner_product(d[i].begin(), d[i].end(), direction.begin(), 0.0), want, 2e-3)
        << i;
  }

  ExpectRefused(layer.Backward(views(values), gradients, workspace, nullptr, {}),
                "the saved memory has 0 bytes");
  ExpectRefused(layer.Backward(views(values), views(values), workspace, nullptr, saved),
                "grad.x overlaps x");
  ExpectRefused(Layer::Create(kSizes, ExactCpu())->BytesForTraining(kRows), "not made to train");
}

TEST_F(LayerTest, MixesByRenormalisedSoftmax) {
  Forward(x_view_).value();
  EXPECT_LT(RelativeError(y_, Reference(Softmax)), 1e-5);
}

TEST_F(LayerTest, MixesByScaledRawSigmoid) {
  LayerOptions options = kSizes;
  options.score = Score::kSigmoid;
  options.renormalise = false;
  options.scale = 2.5;
  Forward(x_view_, options).value();
  const auto mix = [](float own, float /*other*/) { return 2.5F / (1 + std::exp(-own)); };
  EXPECT_LT(RelativeError(y_, Reference(mix)), 1e-5);
}

TEST_F(LayerTest, FollowsAByteOffsetAndDenseStrides) {
  std::vector<float> padded(3, NAN);
  padded.insert(padded.end(), x_.begin(), x_.end());
  std::array<int64_t, 2> strides = {kHidden, 1};
  DLTensor x = x_view_.dlpack();
  x.data = padded.data();
  x.byte_offset = 3 * sizeof(float);
  x.strides = strides.data();
  Forward(x).value();
  EXPECT_LT(RelativeError(y_, Reference(Softmax)), 1e-5);
}

TEST_F(LayerTest, RefusesBadTensorsAndWritesNothing) {
  std::array<int64_t, 2> transposed = {1, kRows};
  std::array<int64_t, 2> negative = {-kRows, kHidden};
  std::array<int64_t, 2> huge = {int64_t{1} << 40, int64_t{1} << 40};
  const std::vector<std::pair<std::string, std::function<void(DLTensor&)>>> faults = {
      {"stride", [&](DLTensor& x) { x.strides = transposed.data(); }},
      {"lanes", [](DLTensor& x) { x.dtype.lanes = 4; }},
      {"64 bits", [](DLTensor& x) { x.dtype.bits = 64; }},
      {"expected f32", [](DLTensor& x) { x.dtype = kBfloat16; }},
      {"expected the CPU", [](DLTensor& x) { x.device.device_type = kDLCUDA; }},
      {"aligned", [](DLTensor& x) { x.byte_offset = 1; }},
      {"byte_offset", [](DLTensor& x) { x.byte_offset = UINT64_MAX; }},
      {"rank -1", [](DLTensor& x) { x.ndim = -1; }},
      {"rank 7", [](DLTensor& x) { x.ndim = 7; }},
      {"x is f32[5]", [](DLTensor& x) { x.ndim = 1; }},
      {"negative", [&](DLTensor& x) { x.shape = negative.data(); }},
      {"too large", [&](DLTensor& x) { x.shape = huge.data(); }},
      {"NULL shape", [](DLTensor& x) { x.shape = nullptr; }},
      {"NULL data", [](DLTensor& x) { x.data = nullptr; }},
      {"overlaps", [&](DLTensor& x) { x.data = y_.data(); }}};
  for (const auto& [text, spoil] : faults) {
    DLTensor x = x_view_.dlpack();
    spoil(x);
    ExpectRefused(Forward(x), text);
  }
  EXPECT_THAT(y_, testing::Each(testing::IsNan()));
}

TEST_F(LayerTest, RefusesImpossibleSizes) {
  ExpectRefused(Layer::Create({.hidden = 8, .width = 8, .experts = 2, .top_k = 3}, ExactCpu()),
                "top_k");
  ExpectRefused(Layer::Create({}, ExactCpu()), "width");
  ExpectRefused(Layer::Create(kSizes, ExactCpu())->WorkspaceBytes(-1), "tokens");
}

}  // namespace
}  // namespace moe::test
