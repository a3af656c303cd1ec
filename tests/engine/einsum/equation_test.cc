#include "graph/einsum/lowering.h"
#include "tests/support/status.h"

namespace moe::einsum {
namespace {

using test::Must;

// The results are those that numpy.einsum gives.
TEST(Equation, ReadsSpacesAndImplicitResultsAsNumPyDoes) {
  const std::vector<std::pair<std::string, Equation>> cases = {
      {" E BC M , EMH -> EB CH ", {"EBCM", "EMH", "EBCH"}},
      {"ij,jk", {"ij", "jk", "ik"}},
      {"kj,ji", {"kj", "ji", "ik"}},
      {"aj,jB", {"aj", "jB", "Ba"}},
      {"emk,ekn", {"emk", "ekn", "mn"}},
      {"i,i", {"i", "i", ""}},
      {"ij,ji->", {"ij", "ji", ""}},
  };
  for (const auto& [text, wanted] : cases) EXPECT_EQ(Must(Equation::Parse(text)), wanted) << text;
}

TEST(Equation, IsRefusedWithTheReason) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "it has 1 operand, expected 2"},
      {"ij->ji", "it has 1 operand, expected 2"},
      {"ij,jk,kl->il", "it has 3 operands"},
      {"ii,ij->j", "a repeats the label i"},
      {"ij,jkk->ik", "b repeats the label k"},
      {"ij,jk->ikk", "the result repeats the label k"},
      {"ij,jk->il", "label l is in neither operand"},
      {"ij,jk->k", "the label i is summed in the operand a alone"},
      {"ij,jk->i", "the label k is summed in the operand b alone"},
      {"...j,jk->...k", "an ellipsis is not supported"},
      {",ij->ij", "a has no label"},
      {"i1,jk", "a has '1', expected letters"},
      {"ij,jk-ik", "b has '-'"},
      {"ij,jk->i,k", "the result has ','"},
      {"ij,jk->ik->ik", "the result has '-'"},
      {"abcdefg,g", "a has 7 labels, expected at most 6"},
      {"abcd,efg", "the result has 7 labels"},
      {"ij,jk" + std::string(252, ' '), "has 257 bytes, expected at most 256"},
  };
  for (const auto& [text, reason] : cases) EXPECT_ERROR(Equation::Parse(text), reason) << text;
}

TensorType Fixed(const Dims& dims) { return {DType::kF32, dims}; }
TensorType OfTokens(const Dims& dims) { return {DType::kF32, dims, Symbol::kTokens}; }

TEST(Contraction, RefusesOperandsThatDoNotFit) {
  const auto of = Contraction::Of;
  EXPECT_ERROR(of("ij,jk", Fixed({2, 3}), Fixed({4, 5})), "the label j is 3 in a but 4 in b");
  EXPECT_ERROR(of("ij,jk", Fixed({2, 1}), Fixed({4, 5})), "the label j is 1 in a but 4 in b");
  EXPECT_ERROR(of("ij,jk", Fixed({2, 3}), Fixed({3})), "an axis for each of the labels jk");
  EXPECT_ERROR(of("ij,jk", Fixed({0, 3}), Fixed({3, 2})), "a: f32[0, 3] has an extent outside");
  EXPECT_ERROR(of("i,i", Fixed({3}), {DType::kI32, {3}}), "b is i32[3], expected floats");
  EXPECT_ERROR(of("ij,kl", Fixed({1 << 19, 1 << 19}), Fixed({1 << 19, 1 << 19})), "has more than");
  EXPECT_ERROR(of("ef,ef->ef", Fixed({256, 257}), Fixed({256, 257})), "make 65792 groups");

  EXPECT_ERROR(of("th,tm->hm", OfTokens({1, 3}), Fixed({1, 4})), "t is tokens in a but 1 in b");
  EXPECT_ERROR(of("th,hm->mt", OfTokens({1, 3}), Fixed({3, 4})), "only its first axis can be");
  EXPECT_ERROR(of("th,sh->ts", OfTokens({1, 3}), OfTokens({1, 3})), "is open in ts");
  EXPECT_ERROR(of("te,tem->tm", OfTokens({1, 3}), OfTokens({1, 3, 2})), "in all three terms");
}

// The label u has an extent of 1.
std::string OpsOf(const std::string& text) {
  const Equation e = Must(Equation::Parse(text));
  const auto type = [](const std::string& labels) {
    std::vector<int64_t> extents;
    for (const char label : labels) extents.push_back(label == 'u' ? 1 : 2 + label % 7);
    return Fixed(Dims(extents));
  };
  GraphBuilder builder;
  const Term a{builder.Input("a", type(e.a)), e.a}, b{builder.Input("b", type(e.b)), e.b};
  const Contraction contraction = Must(Contraction::Of(text, type(e.a), type(e.b)));
  builder.Output("d", Lowering(builder, contraction).Multiply(a, b, e.d));
  const Graph graph = Must(std::move(builder).Finish());
  std::string ops;
  for (const Node& node : graph.nodes) {
    ops += node.Is("permute") ? Cat("(", graph.values[node.inputs[0]].name, ")") : "x";
  }
  return ops;
}

TEST(Lowering, CopiesOnlyWhatNoTransposeAbsorbs) {
  for (const char* text : {"EBCM,EMH->EBCH", "EMBC,EHM->EHBC", "GECM,GEMH->GECH", "ijk,jkl->li",
                           "uECM,EMH->ECuH", "i,j->ji", "ij,ij->ij"}) {
    EXPECT_EQ(OpsOf(text), "x") << text;
  }
  EXPECT_EQ(OpsOf("BECM,EMH->EBCH"), "(a)x");
  EXPECT_EQ(OpsOf("EBCM,MEH->EBCH"), "(b)x");
  EXPECT_EQ(OpsOf("EBCM,EMH->BECH"), "x()");
  // Either operand could be copied, and the smaller is.
  EXPECT_EQ(OpsOf("abjk,kj->ab"), "(b)x");
  EXPECT_EQ(OpsOf("kj,abjk->ab"), "(a)x");
}

}  // namespace
}  // namespace moe::einsum
