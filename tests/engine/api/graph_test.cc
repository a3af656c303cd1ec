#include <functional>
#include <numeric>
#include <thread>

#include "tests/engine/api/fixture.h"

namespace moe::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

std::vector<float> OutputOf(const Checkpoint& checkpoint, const NamedView& input,
                            const std::string& output, const Target& target = ExactCpu()) {
  const Tensors results = Model::Load(checkpoint, target).value().Run({input}).value();
  const std::span<const float> values = results.Find(output)->values<float>();
  return {values.begin(), values.end()};
}

Graph SmallLanguageModel(int64_t vocabulary) {
  Graph g = Graph::Create().value();
  const Value ids = g.Input("input_ids", kInt32, {kTokens});
  const Value positions = g.Input("positions", kInt32, {kTokens});
  Value x = g.Embedding("table", ids, vocabulary, 16);
  x = g.Add(x, g.Attention("attention", g.RmsNorm("norm", x), positions,
                           {.heads = 4, .kv_heads = 2, .window = 3, .qk_norm = true}));
  x = g.Add(x, g.Moe("moe", x, {.experts = 3, .top_k = 2, .width = 8, .shared_width = 4}));
  g.Output("logits", g.Apply("linear", {g.Add(x, g.Mlp("mlp", x, 8)), g.Find("table")}));
  return g;
}

TEST(OwnGraph, ComputesWhatIsWorkedOutByHand) {
  Graph g = Graph::Create().value();
  const Value x = g.Input("x", kFloat32, {kTokens, 2});
  const Value y = g.Linear("w", g.RmsNorm("norm", x, 0), 3, {.bias = true});
  g.Initialise(g.Find("w"), Initialiser::Values(std::vector<float>{1, 0, 0, 1, 1, 1}));
  g.Initialise(g.Find("w_bias"), Initialiser::Constant(0.5));
  g.Output("y", g.Apply("clamp", {g.Add(y, y, 9)}, {{"limit", 20}}));
  const auto [ids, weights] =
      g.Apply<2>("route", {g.Apply("linear", {x, g.Find("w"), {}})},
                 {{"top_k", 1}, {"score", "sigmoid"}, {"renormalise", false}});
  g.Output("weights", weights);
  EXPECT_EQ(g.Columns(y), 3);

  // The root of the mean square is 5, so y is 0.2, 1.4 and 1.6, plus the bias.
  const Checkpoint checkpoint = g.Finish().value();
  const std::vector<float> row = {1, 7};
  const NamedView input = {"x", {row.data(), kFloat32, {1, 2}}};
  EXPECT_THAT(OutputOf(checkpoint, input, "y"), Pointwise(FloatNear(1e-5F), {7.0F, 19.0F, 20.0F}));
  // In bf16, where a router's logits must stay f32.
  EXPECT_THAT(OutputOf(checkpoint, input, "weights", {.device = "cpu"}),
              ElementsAre(FloatNear(1 / (1 + std::exp(-8.0F)), 1e-6F)));
}

TEST(OwnGraph, ItsLayersAreThoseOfAFamily) {
  const TempDir dir;
  WriteFile(dir / "config.json", R"({"model_type": "qwen2_moe", "vocab_size": 50,
      "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 6,
      "num_key_value_heads": 1, "num_experts": 4, "num_experts_per_tok": 2, "rope_theta": 30,
      "moe_intermediate_size": 8, "shared_expert_intermediate_size": 12, "initializer_range": 0.4,
      "use_sliding_window": true, "sliding_window": 3})");
  Graph g = Graph::Create().value();
  const Value positions = g.Input("positions", kInt32, {kTokens});
  Value x = g.Embedding("embedding", g.Input("input_ids", kInt32, {kTokens}), 50, 16);
  const AttentionOptions attention = {
      .heads = 2, .kv_heads = 1, .head_size = 6, .window = 3, .rope_theta = 30, .qkv_bias = true};
  const MoeOptions moe = {.experts = 4,
                          .top_k = 2,
                          .width = 8,
                          .renormalise = false,
                          .shared_width = 12,
                          .shared_gate = true};
  x = g.Add(x, g.Attention("layers.0.attention", g.RmsNorm("norm1", x), positions, attention));
  x = g.Add(x, g.Moe("layers.0.moe", g.RmsNorm("norm2", x), moe));
  g.Output("logits", g.Linear("head", g.RmsNorm("norm3", x), 50));

  const std::vector<int32_t> ids = {3, 49, 7, 7, 20, 0};
  const NamedView input = {"input_ids", {ids.data(), kInt32, {1, 6}}};
  EXPECT_LT(
      RelativeError(OutputOf(g.Finish({.seed = 5, .deviation = 0.4}).value(), input, "logits"),
                    OutputOf(Checkpoint::FromConfig(dir.path(), 5).value(), input, "logits")),
      1e-6);
}

TEST(OwnGraph, IsALanguageModelOnAnyNumberOfRanks) {
  const TempDir dir;
  const Checkpoint built = SmallLanguageModel(40)
                               .Finish({.deviation = 0.3, .context_length = 9, .stop_tokens = {7}})
                               .value();
  built.Save(dir / "own.moe").value();
  const Checkpoint saved = Checkpoint::Open(dir / "own.moe").value();
  EXPECT_EQ(saved.info().vocabulary, 40);
  EXPECT_EQ(saved.info().context_length, 9);
  EXPECT_EQ(saved.info().experts, 3);
  EXPECT_THAT(saved.info().stop_tokens, ElementsAre(7));
  ExpectRefused(saved.Export(dir / "folder"), "of no family", MOE_UNSUPPORTED);

  const std::vector<int32_t> ids = {1, 2, 3, 4, 39, 38, 37, 36};
  const NamedView input = {"input_ids", {ids.data(), kInt32, {2, 4}}};
  const std::vector<float> alone = OutputOf(built, input, "logits");
  const auto groups = Group::CreateThreads(2).value();
  const auto run = [&](const Group& group) {
    Target target = ExactCpu();
    target.group = &group;
    EXPECT_LT(RelativeError(OutputOf(saved, input, "logits", target), alone), 1e-5);
  };
  const std::jthread other(run, std::cref(groups[1]));
  run(groups[0]);
}

TEST(OwnGraph, GetsATokenizerOfBytesOrTheOneGiven) {
  const Graph graph = SmallLanguageModel(300);
  const Tokenizer bytes = Tokenizer::Create(graph.Finish({.stop_tokens = {299}}).value()).value();
  EXPECT_THAT(bytes.Encode("a \n\x7Fí€<|endoftext|>", {.parse_special = true}).value(),
              ElementsAre(97, 32, 10, 127, 0xC3, 0xAD, 0xE2, 0x82, 0xAC, 299));
  const Checkpoint given =
      graph.Finish({.tokenizer = Fixture("models/granitemoe/tokenizer.json")}).value();
  EXPECT_EQ(Tokenizer::Create(given).value().Encode("in the").value(),
            Tokenizer::Create(Granite()).value().Encode("in the").value());
}

TEST(OwnGraph, ParametersStartAsTheyAreTold) {
  Graph g = Graph::Create().value();
  const Value table = g.Parameter("table", {1, 4096}, Initialiser::Normal(0.5, 3));
  g.Output("y", g.Apply("embedding", {g.Input("ids", kInt32, {kTokens}), table}));
  const int32_t id = 0;
  const NamedView input = {"ids", {&id, kInt32, {1}}};
  const std::vector<float> row = OutputOf(g.Finish().value(), input, "y");
  const double mean = std::accumulate(row.begin(), row.end(), 0.0) / 4096;
  EXPECT_NEAR(mean, 3, 0.03);
  EXPECT_NEAR(std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / 4096 - mean * mean,
              0.25, 0.03);
  EXPECT_NE(OutputOf(g.Finish({.seed = 1}).value(), input, "y"), row);
  g.Initialise(table, Initialiser::Constant(-2));
  EXPECT_THAT(OutputOf(g.Finish().value(), input, "y"), Each(-2));
}

TEST(OwnGraph, TheFirstErrorSticksAndNamesItsCause) {
  const auto expect = [](const std::function<void(Graph&, Value)>& mistake, const std::string& text,
                         moe_code code = MOE_INVALID_ARGUMENT) {
    Graph g = Graph::Create().value();
    const Value x = g.Input("x", kFloat32, {kTokens, 8});
    mistake(g, x);
    EXPECT_EQ(g.Mlp("later", x, -1), Value{});
    ExpectRefused(g.Finish(), text, code);
  };
  expect([](Graph& g, Value x) { g.Moe("m", x, {.experts = 2, .top_k = 3, .width = 4}); },
         "MoE layer 'm': route: top_k is 3, expected 1 to 2");
  expect([](Graph& g, Value x) { g.Mlp("m", x, INT64_MAX); }, "MLP 'm': width is");
  expect([](Graph& g, Value x) { g.Attention("a", x, x, {.heads = 3}); }, "3 heads do not divide");
  expect([](Graph& g, Value x) { g.Attention("a", x, x, {.heads = 2}); }, "positions");
  expect([](Graph& g, Value x) { g.Add(x, g.Linear("w", x, 3)); }, "add: a is f32[tokens, 8] but");
  expect([](Graph& g, Value x) { g.RmsNorm("x", x); }, "norm 'x': the name 'x' is taken");
  expect([](Graph& g, Value x) { g.RmsNorm("a b", x); }, "a name has letters");
  expect([](Graph& g, Value x) { g.Output("y", x); }, "output 'y': is the input 'x' already");
  expect([](Graph& g, Value) { g.Find("w"); }, "find 'w': no value");
  expect([](Graph& g, Value) { g.Input("h", kBfloat16, {1}); }, "precision is chosen at load");
  expect([](Graph& g, Value) { g.Parameter("w", {kTokens, 2}); }, "has an extent outside");
  expect([](Graph& g, Value) { g.Parameter("w", {2}, Initialiser::Values({})); }, "given 0 values");
  expect([](Graph& g, Value) { g.Parameter("w", {2}, Initialiser::Normal(NAN)); }, "deviation is");
  expect([](Graph& g, Value x) { g.Initialise(x, Initialiser::Constant(1)); }, "not a parameter");
  expect([](Graph& g, Value x) { g.Apply("slice", {x}, {{"end", 1.5}}); }, "end");
  expect([](Graph& g, Value x) { g.Apply("add", {x, x}, {{"scale", "big"}}); }, "scale");
  expect([](Graph& g, Value x) { g.Apply("swiglu", {x, x}); }, "swiglu");
  expect([](Graph& g, Value x) { g.Apply("swiglu_grad", {x}); }, "may hold add,", MOE_UNSUPPORTED);
  expect([](Graph& g, Value) { g.Mlp("m", Graph::Create()->Input("x", kFloat32, {1, 8}), 4); },
         "x is not a value of this graph");
  expect([](Graph& g, Value) { moe_graph_parameter(g.get(), nullptr, nullptr, 1); }, "NULL");
}

TEST(OwnGraph, FinishChecksTheWhole) {
  Graph g = Graph::Create().value();
  ExpectRefused(g.Finish(), "no output");
  g.Output("logits", g.Linear("head", g.Input("x", kFloat32, {kTokens, 8}), 4));
  EXPECT_EQ(g.Finish().value().info().vocabulary, 0);
  ExpectRefused(g.Finish({.context_length = 8}), "not a language model: its inputs are not");
  g = SmallLanguageModel(40);
  ExpectRefused(g.Finish({.context_length = -1}), "context_length");
  ExpectRefused(g.Finish({.stop_tokens = {40}}), "stop token 40 is outside");
  ExpectRefused(g.Finish({.tokenizer = "missing.json"}), "'missing.json'", MOE_NOT_FOUND);
  EXPECT_EQ(moe_graph_find(nullptr, "x"), 0);
  moe_checkpoint* none = nullptr;
  ExpectRefused(moe_graph_finish(nullptr, nullptr, &none), "graph is NULL");
}

TEST(Export, GivesAFolderWithTheSameLogits) {
  const TempDir dir;
  const Checkpoint granite = Granite();
  granite.Export(dir.path(), Precision::kF32).value();
  const Checkpoint exported = Checkpoint::Open(dir.path()).value();
  EXPECT_EQ(exported.info().stored_bytes, 4 * exported.info().parameters);
  const Tensors expected = Expected();
  EXPECT_LT(RelativeError(OutputOf(exported, {"input_ids", *expected.Find("input_ids")}, "logits"),
                          expected.Find("logits")->values<float>()),
            1e-4);
  ExpectRefused(moe_checkpoint_export(granite.get(), dir.path().c_str(), 3, nullptr, nullptr),
                "both");
}

}  // namespace
}  // namespace moe::test
