#include <gtest/gtest.h>

#include "graph/builder.h"
#include "graph/passes/differentiate.h"
#include "graph/passes/precision.h"
#include "graph/passes/shard.h"
#include "tests/support/status.h"

namespace moe::test {
namespace {

// x times w, twice over. With `ragged` the rows are tokens.
Graph TwoGroupedProducts(bool ragged) {
  GraphBuilder b;
  const ValueId x = b.Input("x", ragged ? TensorType{DType::kF32, {1, 4}, Symbol::kTokens}
                                        : TensorType{DType::kF32, {2, 3, 4}});
  const ValueId w = b.Parameter("w", {2, 4, 5});
  const ValueId m = ragged ? b.Input("m", {DType::kI32, {2}}) : kAbsent;
  const Attributes sizes = {{"groups", int64_t{2}},
                            {"m", int64_t{ragged ? -1 : 3}},
                            {"n", int64_t{5}},
                            {"k", int64_t{4}}};
  const auto product = [&] {
    return b.Apply("grouped_matmul", {x, w, kAbsent, kAbsent, kAbsent, m}, sizes);
  };
  b.Output("y", b.Apply("add", {product(), product()}));
  return Must(std::move(b).Finish());
}

TEST(MatmulInAGraph, KeepsAParametersGradientInF32) {
  Graph graph = TwoGroupedProducts(/*ragged=*/false);
  ASSERT_OK(Differentiate(graph));
  ASSERT_OK(SetPrecision(graph, DType::kBF16, [](const Value&) { return DType::kBF16; }));
  const auto type = [&](std::string_view name) { return Cat(graph.values[graph.Find(name)].type); };
  EXPECT_EQ(type("w"), "bf16[2, 4, 5]");
  EXPECT_EQ(type("grad.w"), "f32[2, 4, 5]");
  EXPECT_EQ(type("grad.x"), "bf16[2, 3, 4]");
}

TEST(MatmulInAGraph, RefusesToTrainAlpha) {
  GraphBuilder b;
  const ValueId x = b.Input("x", {DType::kF32, {1}});
  const Attributes ones = {{"m", int64_t{1}}, {"n", int64_t{1}}, {"k", int64_t{1}}};
  b.Output("y", b.Apply("grouped_matmul", {x, x, kAbsent, b.Parameter("alpha", {1})}, ones));
  Graph graph = Must(std::move(b).Finish());
  EXPECT_ERROR(Differentiate(graph), "alpha, beta and the scales have no gradient");
}

TEST(MatmulInAGraph, IsNotShardedWhereItGroupsTokens) {
  Graph fixed = TwoGroupedProducts(/*ragged=*/false), ragged = TwoGroupedProducts(/*ragged=*/true);
  EXPECT_OK(Shard(fixed, {.ranks = 2}));
  EXPECT_ERROR(Shard(ragged, {.ranks = 2}), "runs on one rank only");
}

}  // namespace
}  // namespace moe::test
