// Einsum through the public interface: the direct call, and graphs.

#include "engine/cpp/einsum.h"

#include <cstdlib>

#include "tests/engine/api/fixture.h"
#include "tests/engine/einsum/exact_einsum.h"

namespace moe::test {
namespace {

using testing::ElementsAre;

class PublicEinsum : public testing::Test {
 protected:
  EinsumOptions options_{"ECM,EMH->CEH", {2, 1, 2}, {2, 2, 1}, /*trains=*/true};
  Einsum einsum_ = Einsum::Create(options_, ExactCpu()).value();
  std::vector<std::byte> workspace_{einsum_.WorkspaceBytes().value()};
  std::vector<float> a_ = {1, 2, 7, -14}, b_ = {1, 10, 2, -1}, d_ = {9, 9}, dd_ = {2, 3};
  std::vector<float> da_ = {9, 9, 9, 9}, db_ = da_;
  EinsumTensors tensors_{.a = {a_.data(), kFloat32, {2, 1, 2}},
                         .b = {b_.data(), kFloat32, {2, 2, 1}},
                         .d = {d_.data(), kFloat32, {1, 2, 1}}};
  EinsumGradients gradients_{.d = {dd_.data(), kFloat32, {1, 2, 1}},
                             .a = {da_.data(), kFloat32, {2, 1, 2}},
                             .b = {db_.data(), kFloat32, {2, 2, 1}}};
};

TEST_F(PublicEinsum, ComputesWhatIsWorkedOutByHand) {
  EXPECT_THAT(einsum_.d_shape(), ElementsAre(1, 2, 1));
  EXPECT_TRUE(einsum_.amax_history_shape().empty());
  einsum_.Run(tensors_, workspace_).value();
  EXPECT_THAT(d_, ElementsAre(21, 28));
  einsum_.Backward(tensors_, gradients_, workspace_).value();
  EXPECT_THAT(da_, ElementsAre(2, 20, 6, -3));
  EXPECT_THAT(db_, ElementsAre(2, 4, 21, -42));
}

TEST_F(PublicEinsum, WritesAScalar) {
  const Einsum dot = Einsum::Create({"i,i", {4}, {4}}, ExactCpu()).value();
  std::vector<std::byte> workspace(dot.WorkspaceBytes().value());
  dot.Run({{a_.data(), kFloat32, {4}}, {b_.data(), kFloat32, {4}}, {d_.data(), kFloat32, {}}},
          workspace)
      .value();
  EXPECT_THAT(d_, ElementsAre(49, 9));
}

TEST_F(PublicEinsum, KeepsTheDelayedStateInTheCallersTensor) {
  options_.fp8 = Fp8Recipe::kDelayed;
  options_.amax_history = 1;
  const Einsum delayed = Einsum::Create(options_, ExactCpu()).value();
  EXPECT_THAT(delayed.amax_history_shape(), ElementsAre(2, 2, 2));
  std::vector<std::byte> workspace(delayed.WorkspaceBytes().value());
  ExpectRefused(delayed.Run(tensors_, workspace), "amax_history is missing");

  // The second expert's past is 7, so its -14 saturates.
  std::vector<float> history = {0, 0, 0, 0, 0, 7, 0, 0};
  tensors_.amax_history = {history.data(), kFloat32, {2, 2, 2}};
  delayed.Run(tensors_, workspace).value();
  EXPECT_NEAR(d_[1], 21, 1e-4);
  delayed.Backward(tensors_, gradients_, workspace).value();
  EXPECT_THAT(history, ElementsAre(2, 14, 2, 3, 0, 7, 0, 0));
  delayed.Advance(tensors_.amax_history, workspace).value();
  EXPECT_THAT(history, ElementsAre(0, 0, 0, 0, 2, 14, 2, 3));

  ExpectRefused(delayed.Advance(tensors_.a, workspace), "expected f32[2, 2, 2]");
  ExpectRefused(einsum_.Run(tensors_, workspace_), "only the delayed recipe has one");
  tensors_.a = {history.data(), kFloat32, {2, 1, 2}};
  ExpectRefused(delayed.Run(tensors_, workspace), "amax_history overlaps a");
}

TEST_F(PublicEinsum, RefusesBadOptions) {
  const auto refuses = [](const EinsumOptions& options, const std::string& text,
                          moe_code code = MOE_INVALID_ARGUMENT) {
    ExpectRefused(Einsum::Create(options, ExactCpu()), text, code);
  };
  refuses({"ij,jk", {2, 3}, {4, 5}}, "the label j is 3 in a but 4 in b");
  refuses({"ii,i", {2, 2}, {2}}, "diagonals are not supported", MOE_UNSUPPORTED);
  refuses({"i,i", {2}, {}}, "b_rank is 0");
  refuses({"i,i", {-1}, {-1}}, "has an extent outside");
  refuses({"i,i", {2}, {2}, false, static_cast<Fp8Recipe>(4)}, "fp8 is 4");
  refuses({"i,i", {2}, {2}, false, Fp8Recipe::kDelayed, 1025}, "amax_history is 1025");
  refuses({"i,i", {2}, {2}, false, Fp8Recipe::kBlock, 4}, "only the delayed recipe has one");
  moe_einsum* none = nullptr;
  const moe_einsum_options blank{.struct_size = sizeof blank};
  ExpectRefused(moe_einsum_create(nullptr, nullptr, &none), "moe_einsum_options is NULL");
  ExpectRefused(moe_einsum_create(&blank, nullptr, &none), "the equation is NULL");
  ExpectRefused(moe_einsum_run(einsum_.get(), nullptr), "moe_einsum_call is NULL");
}

TEST_F(PublicEinsum, RefusesBadCallsAndWritesNothing) {
  const auto& [a, b, d, history] = tensors_;
  ExpectRefused(einsum_.Run({.a = a, .b = b}, workspace_), "d is missing");
  ExpectRefused(einsum_.Run({b, b, d}, workspace_), "a is f32[2, 2, 1], expected f32[2, 1, 2]");
  ExpectRefused(einsum_.Run({a, b, {b_.data(), kFloat32, {1, 2, 1}}}, workspace_), "d overlaps b");
  ExpectRefused(einsum_.Run(tensors_, std::span(workspace_).first(8)), "the workspace has 8 bytes");
  ExpectRefused(einsum_.Backward(tensors_, {gradients_.d}, workspace_), "neither grad.a nor");
  ExpectRefused(einsum_.Backward(tensors_, {gradients_.d, gradients_.a, b}, workspace_),
                "grad.b overlaps b");
  ExpectRefused(einsum_.Advance(a, workspace_), "only the delayed recipe has a history");
  options_.trains = false;
  ExpectRefused(
      Einsum::Create(options_, ExactCpu()).value().Backward(tensors_, gradients_, workspace_),
      "not made to train");
  EXPECT_THAT(d_, testing::Each(9));
  EXPECT_THAT(da_, testing::Each(9));
}

// A host tensor of any rank.
struct ShapedFloats {
  TensorView view() {
    return DLTensor{values.data(), kHost, static_cast<int>(shape.size()), kFloat32, shape.data(),
                    nullptr,       0};
  }

  std::vector<float> values;
  std::vector<int64_t> shape;
};

class EinsumInAGraph : public testing::TestWithParam<std::tuple<std::string, Precision>> {
 protected:
  void SetUp() override {
    const auto& [device, dtype] = GetParam();
    target_ = {.device = device, .dtype = dtype};
    const Result<Einsum> opened = Einsum::Create({"i,i", {1}, {1}}, target_);
    if (opened.ok()) return;
    const char* required = std::getenv("ENGINE_REQUIRE_GPU");
    ASSERT_TRUE(device == "cuda" && (required == nullptr || required[0] != '1'))
        << opened.error().what();
    GTEST_SKIP() << opened.error().what();
  }

  void Expect(std::span<const float> got, const Labelled& product, bool rounded) const {
    const double of_value = rounded && target_.dtype == Precision::kBf16 ? 0x1p-8 : 0;
    EXPECT_EQ(ExactEinsum::Fault(got, product, of_value, 0x1p-17), "");
  }

  // An operand that begins with T is an input with open tokens, and any other is a parameter. One
  // that begins with B is an input of a fixed shape.
  void Check(const std::string& equation, int64_t tokens) {
    SCOPED_TRACE(equation);
    ExactEinsum e(equation, {{'T', tokens}, {'B', 2}, {'E', 3}, {'C', 5}, {'M', 16}, {'H', 24}});
    const std::map<std::string, Labelled> operands = {{"a", e.Draw(e.a)}, {"b", e.Draw(e.b)}};
    const Labelled dd = e.Draw(e.d);
    Graph g = Graph::Create().value();
    std::map<std::string, ShapedFloats> inputs;
    for (const auto& [name, x] : operands) {
      std::vector<int64_t> shape = e.ShapeOf(x.labels);
      if (x.labels[0] != 'T' && x.labels[0] != 'B') {
        g.Parameter(name, shape, Initialiser::Values(x.floats()));
        continue;
      }
      inputs[name] = {x.floats(), shape};
      if (x.labels[0] == 'T') shape[0] = kTokens;
      g.Input(name, kFloat32, shape);
    }
    g.Output("d", GraphEinsum(g, equation, g.Find("a"), g.Find("b")));
    // A trainer needs a parameter, even where both operands are inputs.
    const Value spare = g.Parameter("spare", {1});
    g.Output("square", GraphEinsum(g, "i,i", spare, spare));
    const TempDir dir;
    g.Finish().value().Save(dir / "model.moe").value();
    const Checkpoint checkpoint = Checkpoint::Open(dir / "model.moe").value();

    std::vector<NamedView> views;
    views.reserve(inputs.size());
    for (auto& [name, input] : inputs) views.push_back({name, input.view()});
    const Labelled d = e.Product(operands.at("a"), operands.at("b"), e.d);
    const Tensors served = Model::Load(checkpoint, target_).value().Run(views).value();
    EXPECT_THAT(served.Find("d")->shape(), testing::ElementsAreArray(e.ShapeOf(e.d)));
    Expect(served.Find("d")->values<float>(), d, /*rounded=*/true);

    Trainer trainer =
        Trainer::Create(checkpoint, {.max_tokens = 48, .input_gradients = true}, target_).value();
    trainer.Forward(views).value();
    ShapedFloats given{dd.floats(), e.ShapeOf(e.d)}, one{{1}, {1}};
    trainer.Backward({{"d", given.view()}, {"square", one.view()}}).value();
    const Tensors outputs = trainer.Outputs().value();
    Expect(outputs.Find("d")->values<float>(), d, /*rounded=*/true);
    for (const auto& [name, x] : operands) {
      const Labelled wanted = e.Product(dd, operands.at(name == "a" ? "b" : "a"), x.labels);
      if (inputs.contains(name)) {
        Expect(outputs.Find("grad." + name)->values<float>(), wanted, /*rounded=*/true);
      } else {
        Expect(trainer.Gradient(name).value(), wanted, /*rounded=*/false);
      }
    }
  }

  Target target_;
};

TEST_P(EinsumInAGraph, SurvivesAFileAndHasBothGradients) {
  for (const char* equation :
       {"BECM,EMH->BECH", "BEM,MEH->HBE", "TM,MH->TH", "TM,EMH->TEH", "TEM,EHM->TEH",
        "MEH,TCEM->THCE", "TEM,EMH->TH", "TM,TH->HM", "TEM,THE->MEH", "TM,TM->"}) {
    Check(equation, /*tokens=*/37);
  }
  Check("TEM,EHM->TEH", /*tokens=*/1);
}

// Three linear experts that all tokens pass through learn the identity.
TEST_P(EinsumInAGraph, LearnsAndResumesBitForBit) {
  Graph g = Graph::Create().value();
  const Value x = g.Input("x", kFloat32, {kTokens, 8}), w = g.Parameter("w", {8, 3, 4});
  const Value mixed = GraphEinsum(g, "teh,ehn->ten", GraphEinsum(g, "tm,meh->teh", x, w),
                                  g.Parameter("v", {3, 4, 4}));
  g.Output("y", GraphEinsum(g, "ten,mne->tm", mixed, g.Parameter("u", {8, 4, 3})));
  const Checkpoint start = g.Finish({.deviation = 0.3}).value();

  ExactEinsum numbers("tm,m->t", {{'t', 32}, {'m', 8}});
  ShapedFloats rows{numbers.Draw("tm").floats(), {32, 8}};
  // Gives the squared distance of y from x.
  const auto step = [&](Trainer& trainer) {
    trainer.Forward({{"x", rows.view()}}).value();
    const Tensors outputs = trainer.Outputs().value();
    ShapedFloats dy = rows;
    double loss = 0;
    for (size_t i = 0; const float y : outputs.Find("y")->values<float>()) {
      dy.values[i] = y - rows.values[i];
      loss += std::pow(dy.values[i++], 2);
    }
    trainer.Backward({{"y", dy.view()}}).value();
    trainer.Update().value();
    return loss;
  };
  Trainer trainer =
      Trainer::Create(start, {.max_tokens = 32, .optimiser = Optimiser{.learning_rate = 0.03}},
                      target_)
          .value();
  const double first = step(trainer);
  for (int i = 0; i < 60; ++i) step(trainer);
  const TempDir dir;
  trainer.Save(dir / "trained.moe").value();
  Trainer resumed = Trainer::Create(Checkpoint::Open(dir / "trained.moe").value(),
                                    {.max_tokens = 32, .resume = true}, target_)
                        .value();
  for (int i = 0; i < 2; ++i) {
    const double loss = step(trainer);
    EXPECT_LT(loss, 0.05 * first);
    EXPECT_EQ(step(resumed), loss);
  }
}

// A GPU decodes at a bucket's size, so there the einsums follow a count that only it knows.
TEST_P(EinsumInAGraph, DecodesInALanguageModel) {
  Graph g = Graph::Create().value();
  g.Input("positions", kInt32, {kTokens});
  const Value x = g.Embedding("table", g.Input("input_ids", kInt32, {kTokens}), 40, 16);
  const Value up = GraphEinsum(g, "tm,emh->teh", x, g.Parameter("up", {3, 16, 8}));
  const Value mixed = GraphEinsum(g, "teh,enh->ten", up, g.Parameter("mix", {3, 8, 8}));
  const Value down = GraphEinsum(g, "ten,enm->tm", mixed, g.Parameter("down", {3, 8, 16}));
  g.Output("logits", g.Linear("head", down, 40));
  const Model model = Model::Load(g.Finish({.deviation = 0.3}).value(), target_).value();

  Context context = Context::Create(model, {.max_sequences = 4, .max_length = 8}).value();
  for (const std::vector<int32_t>& ids : {std::vector{7, 39, 0}, {1, 2, 3, 4}, {5, 5, 21}}) {
    std::vector<Extension> extensions;
    extensions.reserve(ids.size());
    for (int32_t i = 0; i < std::ssize(ids); ++i) extensions.push_back({i, {&ids[i], 1}});
    std::vector<float> logits(ids.size() * 40);
    context.Step(extensions, {.logits = logits}).value();
    // Without attention, a token's logits depend on no other.
    const Tensors whole =
        model.Run({{"input_ids", {ids.data(), kInt32, {1, std::ssize(ids)}}}}).value();
    EXPECT_LT(RelativeError(logits, whole.Find("logits")->values<float>()),
              target_.dtype == Precision::kF32 ? 1e-5 : 2e-2);
  }
}

INSTANTIATE_TEST_SUITE_P(Einsum, EinsumInAGraph,
                         testing::Combine(testing::Values("cpu", "cuda"),
                                          testing::Values(Precision::kF32, Precision::kBf16)),
                         [](const auto& info) {
                           const bool f32 = std::get<1>(info.param) == Precision::kF32;
                           return std::get<0>(info.param) + (f32 ? "_f32" : "_bf16");
                         });

// One use copies the parameter and the other does not. The numbers are exact in bf16 too.
TEST(GraphEinsum, SumsTheGradientsOfATiedParameter) {
  Graph g = Graph::Create().value();
  const Value x = g.Input("x", kFloat32, {kTokens, 2, 2});
  const Value w = g.Parameter("w", {2, 2}, Initialiser::Values(std::vector<float>{1, 2, 3, 4}));
  g.Output("y", g.Add(GraphEinsum(g, "tij,ji->t", x, w), GraphEinsum(g, "tij,ij->t", x, w)));
  Trainer trainer = Trainer::Create(g.Finish().value(), {.max_tokens = 4, .input_gradients = true},
                                    {.device = "cpu", .dtype = Precision::kBf16})
                        .value();
  const std::vector<float> rows = {1, 2, 5, 7}, dy = {2};
  trainer.Forward({{"x", {rows.data(), kFloat32, {1, 2, 2}}}}).value();
  trainer.Backward({{"y", {dy.data(), kFloat32, {1}}}}).value();
  const Tensors outputs = trainer.Outputs().value();
  EXPECT_THAT(outputs.Find("y")->values<float>(), ElementsAre(93));
  EXPECT_THAT(outputs.Find("grad.x")->values<float>(), ElementsAre(4, 10, 10, 16));
  EXPECT_THAT(trainer.Gradient("w").value(), ElementsAre(4, 14, 14, 28));
}

TEST(GraphEinsum, NamesWhatDoesNotFit) {
  Graph g = Graph::Create().value();
  g.Output("y", GraphEinsum(g, "th,hm->tm", g.Input("x", kFloat32, {kTokens, 3}),
                            g.Parameter("w", {4, 5})));
  ExpectRefused(g.Finish(), "einsum: the label h is 3 in a but 4 in b");
}

}  // namespace
}  // namespace moe::test
