#include "engine/cpp/gemm.h"

#include "tests/engine/api/fixture.h"

namespace moe::test {
namespace {

using testing::ElementsAre;
using Floats32 = std::vector<float>;

template <typename T>
TensorView FlatView(const std::vector<T>& values, DLDataType dtype = kFloat32) {
  return {values.data(), dtype, {std::ssize(values)}};
}

// Two groups of one and two rows, with room for a fourth.
class PublicGemm : public testing::Test {
 protected:
  GemmOptions options_{.groups = 2,
                       .m = GemmSize::Ragged(4),
                       .n = 1,
                       .k = 2,
                       .alpha = true,
                       .adds_c = true,
                       .trains = true};
  Gemm gemm_ = Gemm::Create(options_, ExactCpu()).value();
  std::vector<std::byte> workspace_{gemm_.WorkspaceBytes().value()};
  Floats32 a_ = {1, 2, 3, 4, 5, 6, 7, 8}, b_ = {1, 10, 2, -1}, c_ = {NAN, 1, 2, 3},
           d_ = {9, 9, 9, 9};
  Floats32 alpha_ = {2, 1}, beta_ = {0, 100};
  std::vector<int32_t> m_ = {1, 2};
  GemmTensors tensors_{.a = FlatView(a_),
                       .b = FlatView(b_),
                       .c = FlatView(c_),
                       .d = FlatView(d_),
                       .m = FlatView(m_, kInt32),
                       .alpha = FlatView(alpha_),
                       .beta = FlatView(beta_)};
};

TEST_F(PublicGemm, ComputesWhatIsWorkedOutByHand) {
  gemm_.Run(tensors_, workspace_).value();
  EXPECT_THAT(d_, ElementsAre(42, 102, 204, 9));

  const Floats32 dd = {1, 2, 3, NAN};
  Floats32 da(8, 9), db(4), dc(4, 9);
  gemm_.Backward(tensors_, {FlatView(dd), FlatView(da), FlatView(db), FlatView(dc)}, workspace_)
      .value();
  EXPECT_THAT(da, ElementsAre(2, 20, 4, -2, 6, -3, 9, 9));
  EXPECT_THAT(db, ElementsAre(2, 4, 21, 26));
  EXPECT_THAT(dc, ElementsAre(0, 200, 300, 9));
}

TEST_F(PublicGemm, TakesFp8ByItsDlpackCodes) {
  const Gemm gemm = Gemm::Create({.groups = 1,
                                  .m = 1,
                                  .n = 1,
                                  .k = 2,
                                  .a_type = kFloat8E4M3,
                                  .b_type = kFloat8E5M2,
                                  .a_scaling = Scaling::k1x128},
                                 ExactCpu())
                        .value();
  // 1 and 448 in E4M3; 2 and -0.5 in E5M2.
  const std::vector<uint8_t> a = {0x38, 0x7E}, b = {0x40, 0xB8};
  Floats32 scale = {0.5}, d = {0};
  std::vector<std::byte> workspace(gemm.WorkspaceBytes().value());
  gemm.Run({.a = FlatView(a, {10, 8, 1}),
            .b = FlatView(b, {12, 8, 1}),
            .d = FlatView(d),
            .a_scales = FlatView(scale)},
           workspace)
      .value();
  EXPECT_EQ(d[0], -111);
}

TEST_F(PublicGemm, RefusesBadOptions) {
  const auto refuses = [&](const GemmOptions& options, const std::string& text) {
    ExpectRefused(Gemm::Create(options, ExactCpu()), text);
  };
  refuses({.m = 1, .n = 1, .k = 1}, "groups is 0");
  refuses({.groups = 1, .m = 1, .n = -2, .k = 1}, "n is -2");
  refuses({.groups = 1, .m = 1, .n = 1, .k = GemmSize::Ragged(0)}, "total_k is 0");
  refuses({.groups = 1, .m = GemmSize::Ragged(1, -1), .n = 1, .k = 1}, "the average of m is -1");
  refuses({.groups = 9, .m = 1 << 28, .n = 1, .k = 1 << 28}, "has more than");
  refuses({.groups = 1, .m = 1, .n = 1, .k = 1, .a_type = kInt32}, "a_type has DLPack type code 0");
  refuses({.groups = 1, .m = 1, .n = 1, .k = 1, .d_type = kFloat8E4M3}, "f32, f16 or bf16 for d");
  refuses({.groups = 1, .m = 1, .n = 1, .k = 1, .a_type = kFloat16, .b_type = kBfloat16},
          "both f16 and bf16");
  refuses({.groups = 1, .m = 1, .n = 1, .k = 1, .b_scaling = Scaling::kGroup},
          "b has scales, but is not FP8");
  moe_gemm* none = nullptr;
  ExpectRefused(moe_gemm_create(nullptr, nullptr, &none), "moe_gemm_options is NULL");
  ExpectRefused(moe_gemm_run(gemm_.get(), nullptr), "moe_gemm_call is NULL");
}

TEST_F(PublicGemm, RefusesBadCallsAndWritesNothing) {
  const auto refuses = [&](TensorView GemmTensors::* which, const TensorView& view,
                           const std::string& text) {
    GemmTensors tensors = tensors_;
    tensors.*which = view;
    ExpectRefused(gemm_.Run(tensors, workspace_), text);
  };
  const Floats32 many(10);
  refuses(&GemmTensors::m, {}, "m is missing");
  refuses(&GemmTensors::k, tensors_.m, "k is given, but the options do not call for it");
  refuses(&GemmTensors::m, tensors_.alpha, "m is f32, expected i32");
  refuses(&GemmTensors::b, FlatView(many), "b is [10], expected 4 elements");
  refuses(&GemmTensors::a, FlatView(many), "the totals allow at most 8 elements");
  refuses(&GemmTensors::c, tensors_.alpha, "expected the 2 elements of c");
  refuses(&GemmTensors::d, tensors_.b, "d overlaps b");
  ExpectRefused(gemm_.Run(tensors_, std::span(workspace_).first(8)), "the workspace has 8 bytes");
  ExpectRefused(gemm_.Backward(tensors_, {}, workspace_), "the gradient of d is missing");
  options_.trains = false;
  ExpectRefused(Gemm::Create(options_, ExactCpu()).value().Backward(tensors_, {}, workspace_),
                "not made to train");
  EXPECT_THAT(d_, testing::Each(9));
}

// An MoE layer of linear experts, whose product is the experts' own op or the general one.
Checkpoint LinearExperts(bool general) {
  Graph g = Graph::Create().value();
  const Value x = g.Input("x", kFloat32, {kTokens, 8});
  const auto [ids, mix] = g.Apply<2>("route", {g.Linear("router", x, 3)}, {{"top_k", 2}});
  const auto [offsets, sources, places] = g.Apply<3>("ep_prepare", {ids}, {{"experts", 3}});
  const Value rows = g.Apply("ep_dispatch", {x, offsets, sources, places});
  const Value w = g.Parameter("w", {3, 5, 8});
  const Value products =
      general ? GroupedGemm(g, rows, w,
                            {.groups = 3, .m = offsets, .n = 5, .k = 8, .transpose_b = true})
              : g.Apply("grouped_gemm", {rows, w, offsets});
  g.Output("y", g.Apply("ep_combine", {products, mix, places}));
  return g.Finish({.deviation = 0.5}).value();
}

TEST(GraphGemm, TakesTheExpertsOffsetsAndSurvivesAFile) {
  const TempDir dir;
  LinearExperts(true).Save(dir / "model.moe").value();
  Floats32 x(7 * 8);
  for (size_t i = 0; i < x.size(); ++i) x[i] = std::sin(1.0F + i * i);
  const auto run = [&](const Checkpoint& checkpoint) {
    return Model::Load(checkpoint, ExactCpu())
        .value()
        .Run({{"x", {x.data(), kFloat32, {7, 8}}}})
        .value();
  };
  const Tensors got = run(Checkpoint::Open(dir / "model.moe").value());
  const Tensors wanted = run(LinearExperts(false));
  EXPECT_LT(RelativeError(got.Find("y")->values<float>(), wanted.Find("y")->values<float>()), 1e-6);
}

// The numbers are exact in bf16 too. Both x and w are read twice, so their gradients are sums.
TEST(GraphGemm, TrainsInEitherPrecision) {
  Graph g = Graph::Create().value();
  const Value x = g.Input("x", kFloat32, {kTokens, 2});
  const Value w = g.Parameter("w", {2, 2, 1}, Initialiser::Values(Floats32{1, 10, 2, -1}));
  GraphGemmOptions options{.groups = 2, .m = g.Input("sizes", kInt32, {2}), .n = 1, .k = 2};
  options.c = GroupedGemm(g, x, w, options);
  options.beta = g.Input("beta", kFloat32, {2});
  g.Output("y", GroupedGemm(g, x, w, options));
  const Checkpoint checkpoint = g.Finish().value();

  const Floats32 rows = {1, 2, 3, 4, 5, 6, 7, 8}, beta = {1, 2}, dy = {1, 2, 3, 4};
  const std::vector<int32_t> sizes = {1, 2};
  for (const Precision dtype : {Precision::kF32, Precision::kBf16}) {
    Trainer trainer = Trainer::Create(checkpoint, {.max_tokens = 8, .input_gradients = true},
                                      {.device = "cpu", .dtype = dtype})
                          .value();
    trainer
        .Forward({{"x", {rows.data(), kFloat32, {4, 2}}},
                  {"sizes", FlatView(sizes, kInt32)},
                  {"beta", FlatView(beta)}})
        .value();
    trainer.Backward({{"y", {dy.data(), kFloat32, {4, 1}}}}).value();
    const Tensors outputs = trainer.Outputs().value();
    EXPECT_THAT(outputs.Find("y")->values<float>(), ElementsAre(42, 6, 12, 0));
    EXPECT_THAT(outputs.Find("grad.x")->values<float>(), ElementsAre(2, 20, 12, -6, 18, -9, 0, 0));
    EXPECT_THAT(trainer.Gradient("w").value(), ElementsAre(2, 4, 63, 78));
  }
}

TEST(GraphGemm, NamesWhatDoesNotFit) {
  const auto refuses = [](GraphGemmOptions options, bool ragged_n, const std::string& text) {
    Graph g = Graph::Create().value();
    if (ragged_n) options.n = g.Input("sizes", kInt32, {2});
    g.Output("y", GroupedGemm(g, g.Input("a", kFloat32, {2, 3, 4}), g.Parameter("b", {2, 4, 5}),
                              options));
    ExpectRefused(g.Finish(), text);
  };
  refuses({.groups = 2, .m = 3, .n = 6, .k = 4}, false, "expected 2 matrices of 4 x 6");
  refuses({.groups = 2, .m = 3, .k = 4}, true, "shape does not follow from the operands");
  refuses({.groups = 2, .m = 3, .n = 5, .k = 4, .shape = {7}}, false, "the result is f32[7]");
}

}  // namespace
}  // namespace moe::test
