// One FP8 layer: its lowering, its fusions, and its kernels against the CPU's references.

#include "engine/layer.h"

#include <iostream>
#include <random>

#include "graph/passes/fp8.h"
#include "graph/passes/fuse.h"
#include "graph/passes/shard.h"
#include "tests/engine/fixture_model.h"

namespace moe::test {
namespace {

using testing::ElementsAre;

Graph Fp8Layer(int64_t hidden, const MoeConfig& config, bool fp8 = true) {
  return Must(ForwardGraphOfLayer(hidden, config, DType::kBF16, {.fp8 = fp8}));
}

// Lowered, and with every fusion but the one named.
Graph FusedWithout(Graph graph, std::string_view unwanted) {
  Must(LowerToFp8(graph));
  Fuse(graph, [&](const Node& fused) { return !fused.Is(unwanted); });
  return graph;
}

std::vector<std::string> OpsOf(const Graph& graph) {
  std::vector<std::string> ops;
  ops.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    ops.push_back(Cat(node.op->collective ? "*" : "", node.op->name));
  }
  return ops;
}

const MoeConfig kSmall = {.experts = 4, .top_k = 2, .width = 136};

TEST(Fp8Lowering, LeavesNoPassThatOnlyQuantises) {
  const Graph graph = Fp8Layer(200, kSmall);
  EXPECT_THAT(OpsOf(FusedWithout(graph, "")), ElementsAre("linear", "scaled_routed_experts"));
  EXPECT_THAT(OpsOf(FusedWithout(graph, "scaled_routed_experts")),
              ElementsAre("linear", "route_quantise", "ep_prepare", "scaled_swiglu", "scaled_gemm",
                          "ep_combine"));
}

TEST(Fp8Lowering, QuantisesTokensOnceAndSendsThemSo) {
  Graph graph = Fp8Layer(200, kSmall);
  Must(Shard(graph, {.ranks = 2, .keep_own = true}));
  const std::vector<std::string> ops = OpsOf(FusedWithout(graph, ""));
  for (const char* op : {"route_quantise", "scaled_scatter_rows", "*scaled_dispatch"}) {
    EXPECT_EQ(std::ranges::count(ops, op), 1) << op;
  }
  for (const char* op : {"quantise_rows", "scatter_rows", "*ep_dispatch", "ep_dispatch"}) {
    EXPECT_EQ(std::ranges::count(ops, op), 0) << op;
  }
}

TEST(Fp8Lowering, KeepsAGatherThatAPlainProductReadsToo) {
  GraphBuilder b;
  const ValueId x = b.Input("x", {DType::kF32, {1, 8}, Symbol::kTokens});
  const ValueId ids = b.Input("ids", {DType::kI32, {1, 2}, Symbol::kTokens});
  const auto handle = b.ApplyAll("ep_prepare", {ids}, {{"experts", int64_t{3}}});
  const ValueId rows = b.Apply("ep_dispatch", {x, handle[0], handle[1], handle[2]});
  for (const std::string name : {"a", "b"}) {
    b.Output("y" + name, b.Apply("grouped_gemm", {rows, b.Parameter(name, {3, 4, 8}), handle[0]}));
  }
  Graph graph = Must(std::move(b).Finish());
  MakeFp8(graph, graph.Find("a"));
  Must(LowerToFp8(graph));
  EXPECT_THAT(OpsOf(graph), ElementsAre("ep_prepare", "quantise_rows", "scaled_dispatch",
                                        "ep_dispatch", "scaled_gemm", "grouped_gemm"));
}

TEST(Fp8Lowering, NearlyHalvesTheBytesThatGoToTheExperts) {
  const Target target = Must(Target::Open({.device = "cpu"})).Imagine(8, {1e11, 1e-5});
  const auto dispatched = [&](bool fp8) {
    Graph graph = Fp8Layer(2048, {.experts = 128, .top_k = 8, .width = 768}, fp8);
    Sizes bucket;
    bucket[Symbol::kTokens] = 4096;
    double bytes = 0;
    for (const Step& step : Must(target.MakePlan(graph, bucket)).steps) {
      if (step.name.ends_with("_dispatch")) bytes += step.cost.sent_bytes;
    }
    return bytes;
  };
  EXPECT_EQ(dispatched(false), 7.0 * 4096 * 2048 * 2);
  EXPECT_EQ(dispatched(true), 7.0 * 4096 * (2048 + 16 * 4));
}

// An FP8 layer with random weights. Any two of the same sizes draw the same numbers.
class RandomFp8Layer {
 public:
  RandomFp8Layer(const TargetOptions& options, int64_t hidden, const MoeConfig& config)
      : hidden_(hidden),
        target_(Must(Target::Open(options))),
        layer_(Must(Layer::Create(target_, hidden, config, {.max_tokens = 512, .fp8 = true}))),
        stream_(Must(target_.device->CreateStream(Priority::kNormal))) {
    const Graph graph = Fp8Layer(hidden, config);
    const auto empty = [&](const std::string& name) {
      return Empty(graph.values[graph.Find(name)].type);
    };
    const auto draw = [&](const std::string& name, Tensor& codes, Tensor& scales) {
      codes = empty(name);
      scales = empty("scales of " + name);
      Must(layer_->QuantiseWeights(Draw(codes.dims, 0.06F), codes, scales, *stream_));
    };
    tensors_.router = Draw({config.experts, hidden}, 0.1F);
    draw("w_in", tensors_.w_in, tensors_.w_in_scales);
    draw("w_out", tensors_.w_out, tensors_.w_out_scales);
  }

  void DrawTokens(int64_t tokens) {
    tensors_.x = Draw({tokens, hidden_}, 1);
    tensors_.y = Empty({DType::kBF16, {tokens, hidden_}});
  }

  std::vector<float> Forward() {
    Must(layer_->Forward(tensors_, Workspace(*layer_), *stream_));
    return Result();
  }

  // Through `graph` in place of the layer's own.
  std::vector<float> Forward(const Graph& graph) {
    static constexpr std::array<std::string_view, 7> kNames = {
        "x", "router", "w_in", "w_out", "scales of w_in", "scales of w_out", "y"};
    const LayerTensors& t = tensors_;
    const DirectCall call = Must(DirectCall::Create(target_, graph, kNames, {}, t.x.dims[0]));
    const std::array operands = {&t.x,           &t.router,       &t.w_in, &t.w_out,
                                 &t.w_in_scales, &t.w_out_scales, &t.y};
    Must(call.Run(operands, {Workspace(call)}, *stream_));
    return Result();
  }

 private:
  Tensor Empty(const TensorType& type) {
    void* data = buffers_.emplace_back(Must(target_.Allocate(type.Bytes(), "a test"))).get();
    Must(stream_->Fill(data, 0xFF, type.Bytes()));
    return {data, type.dtype, type.dims};
  }

  Tensor Draw(const Dims& dims, float deviation) {
    std::uniform_real_distribution<float> uniform(-2 * deviation, 2 * deviation);
    std::vector<uint16_t> elements(dims.Count());
    for (uint16_t& element : elements) element = FloatToBf16(uniform(random_));
    const Tensor tensor = Empty({DType::kBF16, dims});
    Must(stream_->Copy(tensor.data, elements.data(), tensor.bytes()));
    Must(stream_->Synchronize());
    return tensor;
  }

  template <typename Callable>
  std::span<std::byte> Workspace(const Callable& callable) {
    const int64_t bytes = Must(callable.WorkspaceBytes(tensors_.x.dims[0]));
    return {Empty({DType::kE4M3, {bytes}}).as<std::byte>(), static_cast<size_t>(bytes)};
  }

  std::vector<float> Result() {
    std::vector<uint16_t> bits(tensors_.y.dims.Count());
    Must(stream_->Copy(bits.data(), tensors_.y.data, tensors_.y.bytes()));
    Must(stream_->Synchronize());
    std::vector<float> y(bits.size());
    std::ranges::transform(bits, y.begin(), Bf16ToFloat);
    return y;
  }

  int64_t hidden_;
  Target target_;
  std::unique_ptr<Layer> layer_;
  std::vector<Buffer> buffers_;
  std::unique_ptr<Stream> stream_;
  std::mt19937 random_;
  LayerTensors tensors_;
};

TEST(Fp8Fusion, ChangesNoBit) {
  RandomFp8Layer layer({.device = "cpu", .kernels = "portable"}, 200, kSmall);
  layer.DrawTokens(9);
  const std::vector<float> unfused = layer.Forward();
  for (const char* unwanted : {"", "scaled_routed_experts"}) {
    EXPECT_EQ(layer.Forward(FusedWithout(Fp8Layer(200, kSmall), unwanted)), unfused) << unwanted;
  }
}

using Fp8Layers = OnEachDevice;

TEST_P(Fp8Layers, TunedKernelsAgreeWithTheReferences) {
  const MoeConfig config = {.experts = 8, .top_k = 2, .width = 128};
  RandomFp8Layer tuned({.device = GetParam()}, 256, config);
  RandomFp8Layer plain({.device = "cpu", .kernels = "portable"}, 256, config);
  for (const int64_t tokens : {1, 2, 19, 300}) {
    tuned.DrawTokens(tokens);
    plain.DrawTokens(tokens);
    const double error = RelativeError(tuned.Forward(), plain.Forward());
    // A fused SwiGLU does not round its operands, so about 3% of its codes differ by one step,
    // which makes 0.015. Quantising the rows at all moves y by 0.04 or more.
    EXPECT_LT(error, 0.025) << tokens;
  }
}

MOE_RUN_ON_EACH_DEVICE(Fp8Layers);

}  // namespace
}  // namespace moe::test
