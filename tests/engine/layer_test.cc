// The MoE layer as a graph of its own and as a direct call, against its formula in double.

#include "engine/layer.h"

#include <numeric>
#include <random>

#include "serialization/hub/random_checkpoint.h"
#include "serialization/moe_writer.h"
#include "tests/engine/fixture_model.h"

namespace moe {
namespace {

using test::Must;
using test::RelativeError;

constexpr int64_t kHidden = 72;

std::vector<float> FloatsOf(const StoredTensor& tensor) {
  std::vector<float> all;
  Must(tensor.Read(DType::kF32, [&](std::span<const std::byte> chunk) {
    std::ranges::copy(test::ElementsOf<float>(chunk), back_inserter(all));
    return OkStatus();
  }));
  return all;
}

class Formula {
 public:
  Formula(const Checkpoint& checkpoint, MoeConfig config) : config_(std::move(config)) {
    for (const auto& [name, tensor] : checkpoint.tensors) weights_[name] = FloatsOf(tensor);
  }

  std::vector<float> operator()(const std::vector<float>& x) const {
    std::vector<float> y;
    for (auto token = x.begin(); token != x.end(); token += kHidden) {
      std::ranges::copy(Token({token, token + kHidden}), back_inserter(y));
    }
    return y;
  }

 private:
  using Vector = std::vector<double>;

  Vector Times(const std::string& name, int64_t matrix, int64_t rows, const Vector& x) const {
    Vector y(rows);
    for (int64_t row = 0; row < rows; ++row) {
      y[row] = std::inner_product(x.begin(), x.end(),
                                  &weights_.at(name)[(matrix * rows + row) * x.size()], 0.0);
    }
    return y;
  }

  void AddExpert(const std::string& prefix, int64_t expert, int64_t width, double weight,
                 const Vector& x, Vector& y) const {
    Vector h = Times(prefix + "w_in", expert, 2 * width, x);
    for (int64_t i = 0; i < width; ++i) h[i] = h[i] / (1 + std::exp(-h[i])) * h[width + i];
    h.resize(width);
    const Vector out = Times(prefix + "w_out", expert, kHidden, h);
    for (int64_t i = 0; i < kHidden; ++i) y[i] += weight * out[i];
  }

  Vector Token(const Vector& x) const {
    const Vector logits = Times("router", 0, config_.experts, x);
    std::vector<int> chosen(config_.experts);
    std::iota(chosen.begin(), chosen.end(), 0);
    std::ranges::stable_sort(chosen, std::greater{}, [&](int e) { return logits[e]; });
    chosen.resize(config_.top_k);
    double total = 0;
    for (const int e : chosen) total += std::exp(logits[e]);
    Vector y(kHidden);
    for (const int e : chosen)
      AddExpert("", e, config_.width, config_.scale * std::exp(logits[e]) / total, x, y);
    if (config_.shared_width > 0) AddExpert("shared.", 0, config_.shared_width, 1, x, y);
    return y;
  }

  MoeConfig config_;
  std::map<std::string, std::vector<float>> weights_;
};

// Values that bf16 holds exactly.
std::vector<float> RandomTokens(int64_t tokens, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<float> x(tokens * kHidden);
  for (float& value : x)
    value = Bf16ToFloat(FloatToBf16(std::normal_distribution<float>()(random)));
  return x;
}

class MoeLayer : public test::OnEachDevice {
 protected:
  MoeConfig config_{.experts = 20, .top_k = 3, .width = 40, .scale = 2.5};
};

TEST_P(MoeLayer, AStoredGraphScalesTheRoutedExpertsOnceOnEveryPath) {
  config_.shared_width = 24;
  const test::TempDir folder;
  Must(WriteMoe(Must(RandomWeights(Must(BuildMoeLayer(kHidden, config_)), 1)), folder / "layer.moe",
                {}));
  const auto checkpoint = std::make_shared<Checkpoint>(Must(OpenCheckpoint(folder / "layer.moe")));
  const Formula formula(*checkpoint, config_);
  for (const char* kernels : {"auto", "portable"}) {
    for (const DType dtype : {DType::kF32, DType::kBF16}) {
      const auto model =
          Must(Model::Load(checkpoint, Must(Target::Open({GetParam(), dtype, kernels}))));
      for (const int64_t tokens : {1, 3, 100}) {
        std::vector<float> x = RandomTokens(tokens, tokens);
        const NamedResults results =
            Must(RunModel(model, {{"x", {x.data(), DType::kF32, {tokens, kHidden}}}}));
        EXPECT_LT(RelativeError(test::ElementsOf<float>(results.at("y").bytes), formula(x)),
                  dtype == DType::kF32 ? 1e-5 : 1e-2)
            << kernels << " " << dtype << " " << tokens;
      }
    }
  }
}

TEST_P(MoeLayer, AGraphRecordsAndReplaysRoutingAndNamesBadInputs) {
  const auto checkpoint =
      std::make_shared<Checkpoint>(Must(RandomWeights(Must(BuildMoeLayer(kHidden, config_)), 1)));
  const auto model = Must(Model::Load(checkpoint, Must(Target::Open({GetParam()}))));
  std::vector<float> values = RandomTokens(2, 1);
  const Tensor x{values.data(), DType::kF32, {2, kHidden}};
  const NamedResults recorded = Must(RunModel(model, {{"x", x}}, {.record_routing = true}));
  std::vector<int32_t> ids = test::ElementsOf<int32_t>(recorded.at("routing.0").bytes);
  const NamedViews replay = {{"x", x}, {"routing.0", {ids.data(), DType::kI32, {2, 3}}}};
  EXPECT_EQ(Must(RunModel(model, replay)).at("y").bytes, recorded.at("y").bytes);
  for (int32_t& id : ids) id = (id + 1) % 20;
  EXPECT_NE(Must(RunModel(model, replay)).at("y").bytes, recorded.at("y").bytes);

  ids[4] = 20;
  EXPECT_ERROR(RunModel(model, replay), "expert 20 (element 4 of routing.0)");
  EXPECT_ERROR(RunModel(model, {}), "the input x (bf16[tokens, 72]) is missing");
  EXPECT_ERROR(RunModel(model, {{"x", x}, {"z", x}}), "no input 'z'");
  EXPECT_ERROR(RunModel(model, {{"x", {x.data, DType::kF32, {4, 36}}}}), "x is f32[4, 36]");
}

// A layer with its tensors on the device, and a dirty workspace.
class DirectCall {
 public:
  DirectCall(const std::string& device, const MoeConfig& config, int64_t tokens)
      : checkpoint_(Must(RandomWeights(Must(BuildMoeLayer(kHidden, config)), 2))),
        layer(Must(
            Layer::Create(Must(Target::Open({device})), kHidden, config, {.max_tokens = 1000}))),
        stream(Must(layer->target().device->CreateStream(Priority::kNormal))),
        formula(checkpoint_, config) {
    const auto weights = [&](const std::string& name) {
      const Tensor tensor = Make(checkpoint_.graph.values[checkpoint_.graph.Find(name)].type.dims);
      Upload(tensor, FloatsOf(checkpoint_.tensors.at(name)));
      return tensor;
    };
    tensors = {Make({tokens, kHidden}), weights("router"), weights("w_in"), weights("w_out"),
               Make({tokens, kHidden})};
    const Tensor scratch = Make({Must(layer->WorkspaceBytes(tokens)) / 2});
    workspace = {scratch.as<std::byte>(), static_cast<size_t>(scratch.bytes())};
  }

  Status Forward() const { return layer->Forward(tensors, workspace, *stream); }

  void Upload(const Tensor& tensor, const std::vector<float>& values) const {
    std::vector<uint16_t> bits(values.size());
    std::ranges::transform(values, bits.begin(), FloatToBf16);
    Must(stream->Copy(tensor.data, bits.data(), tensor.bytes()));
    Must(stream->Synchronize());
  }

  std::vector<float> Result() const {
    std::vector<uint16_t> bits(tensors.y.dims.Count());
    Must(stream->Copy(bits.data(), tensors.y.data, tensors.y.bytes()));
    Must(stream->Synchronize());
    std::vector<float> values(bits.size());
    std::ranges::transform(bits, values.begin(), Bf16ToFloat);
    return values;
  }

 private:
  Tensor Make(const Dims& dims) {
    const int64_t bytes = 2 * dims.Count();
    void* data = buffers_.emplace_back(Must(layer->target().Allocate(bytes, "a test"))).get();
    Must(stream->Fill(data, 0xFF, bytes));
    Must(stream->Synchronize());
    return {data, DType::kBF16, dims};
  }

  Checkpoint checkpoint_;

 public:
  std::unique_ptr<Layer> layer;
  std::unique_ptr<Stream> stream;
  Formula formula;
  LayerTensors tensors;
  std::span<std::byte> workspace;

 private:
  std::vector<Buffer> buffers_;
};

TEST_P(MoeLayer, ADirectCallRepeatsItsBits) {
  config_.top_k = 8;
  const DirectCall call(GetParam(), config_, 256);
  const std::vector<float> x = RandomTokens(256, 3);
  call.Upload(call.tensors.x, x);
  ASSERT_OK(call.Forward());
  const std::vector<float> first = call.Result();
  EXPECT_LT(RelativeError(first, call.formula(x)), 1e-2);
  for (int repeat = 0; repeat < 100; ++repeat) {
    ASSERT_OK(call.Forward());
    ASSERT_EQ(call.Result(), first);
  }
}

TEST_P(MoeLayer, ADirectCallFollowsNewRoutingWhenCapturedOrNot) {
  for (const int64_t tokens : {1, 2, 5, 8, 37, 700}) {
    const DirectCall call(GetParam(), config_, tokens);
    std::unique_ptr<Recording> recording;
    if (call.layer->target().device->info().can_capture)
      recording = Must(call.stream->Capture([&] { return call.Forward(); }));
    for (uint32_t seed = 0; seed < 3; ++seed) {
      const std::vector<float> x = RandomTokens(tokens, seed);
      call.Upload(call.tensors.x, x);
      ASSERT_OK(recording ? call.stream->Replay(*recording) : call.Forward());
      EXPECT_LT(RelativeError(call.Result(), call.formula(x)), 1e-2) << tokens << " tokens";
    }
  }
}

TEST_P(MoeLayer, ADirectCallRefusesWhatDoesNotFit) {
  const DirectCall call(GetParam(), config_, 16);
  const auto changed = [&](auto change) {
    LayerTensors tensors = call.tensors;
    change(tensors);
    return call.layer->Forward(tensors, call.workspace, *call.stream);
  };
  EXPECT_ERROR(changed([](LayerTensors& t) { t.w_out = t.w_in; }),
               "w_out is bf16[20, 80, 72], expected bf16[20, 72, 40]");
  EXPECT_ERROR(changed([](LayerTensors& t) { t.x.dtype = DType::kF32; }), "x is f32");
  EXPECT_ERROR(changed([](LayerTensors& t) { t.y = t.x; }), "y overlaps x");
  EXPECT_ERROR(changed([](LayerTensors& t) { t.x.data = t.x.as<char>() + 1; }), "aligned");
  EXPECT_ERROR(changed([](LayerTensors& t) { t.x.dims[0] = 1001; }),
               "outside the layer's 0 to 1000");
  EXPECT_ERROR(call.layer->Forward(call.tensors, call.workspace.first(300), *call.stream),
               "the workspace has 300 bytes");
  EXPECT_OK(changed([](LayerTensors& t) { t.x.dims[0] = t.y.dims[0] = 0; }));
}

MOE_RUN_ON_EACH_DEVICE(MoeLayer);

}  // namespace
}  // namespace moe
