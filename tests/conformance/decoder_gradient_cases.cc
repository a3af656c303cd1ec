// The loss, and the gradients of what surrounds a decoder's experts.

#include <cmath>
#include <numbers>

#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

struct Shape {
  int64_t rows;
  int64_t columns;
  std::string name() const { return Cat(rows, "x", columns); }
};
// Odd widths, widths that vector loads can take, and more rows than a sum has parts or threads.
constexpr Shape kShapes[] = {{0, 64},   {1, 2048}, {3, 7},    {17, 130},
                             {3, 9000}, {70, 256}, {1100, 24}};

const float kLog3 = std::log(3.F);
const float kLog4 = std::log(4.F);

Operand Rows(Suite& suite, Shape shape, float deviation = 1) {
  return ByToken(suite.random.Values({shape.rows, shape.columns}, deviation));
}

// Calls run(name, shape, length) for norms of whole rows and of heads.
template <typename Run>
void ForNorms(Run run) {
  for (const Shape shape : kShapes) run(shape.name(), shape, shape.columns);
  for (const int64_t head : {5, 24, 128}) run(Cat("heads_of_", head), Shape{50, 6 * head}, head);
}

// A fifth of them lie past the vocabulary, and so do not count.
Operand Targets(Suite& suite, Shape shape) {
  return ByToken(suite.random.Indices({shape.rows}, shape.columns * 5 / 4));
}

void Accumulate(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {Floats({2}, {1, 2}), Floats({2}, {0x1p-20, -8})},
             .expected = {Floats({2}, {1 + 0x1p-20, -6})},
             .exact = true});
  for (const Dims& dims : {Dims{45}, Dims{13, 7}, Dims{3, 16, 24}}) {
    suite.run({Cat(dims), {suite.random.Values(dims), suite.random.Values(dims)}});
  }
  for (const Shape shape : kShapes)
    suite.run({shape.name(), {Rows(suite, shape), Rows(suite, shape)}});
}

void ClampGrad(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({1, 5}, {INFINITY, 2, 3, 4, 5})),
                        ByToken(Floats({1, 5}, {-3, -1.5, 0.5, 1.5, NAN}))},
             .attributes = {{"limit", 1.5}},
             .expected = {Floats({1, 5}, {0, 2, 3, 4, 0})}});
  for (const Shape shape : kShapes) {
    suite.run({.name = shape.name(),
               .inputs = {Rows(suite, shape), Rows(suite, shape)},
               .attributes = {{"limit", 0.75}},
               .exact = true});
  }
}

void CrossEntropy(Suite& suite) {
  const Operand logits = ByToken(Floats({3, 2}, {0, kLog3, NAN, NAN, 200, -INFINITY}));
  suite.run({.name = "by_hand",
             .inputs = {logits, ByToken(Ints({3}, {0, -100, 0})), Ints({1}, {2})},
             .expected = {Floats({1}, {kLog4 / 2}), Floats({3, 1}, {kLog4, 0, 200})}});
  suite.run({.name = "none_counts",
             .inputs = {logits, ByToken(Ints({3}, {-100, -1, 2})), Ints({1}, {0})},
             .expected = {Filled({1}, 0), Filled({3, 1}, 0)}});
  for (const Shape shape : kShapes) {
    suite.run({shape.name(), {Rows(suite, shape, 3), Targets(suite, shape), Ints({1}, {37})}});
  }
}

void CrossEntropyGrad(Suite& suite) {
  const auto inputs = [](int32_t target, int32_t count) {
    return std::vector{Floats({1}, {8}), ByToken(Floats({2, 1}, {kLog4, 0})),
                       ByToken(Floats({2, 2}, {0, kLog3, NAN, NAN})),
                       ByToken(Ints({2}, {target, -100})), Ints({1}, {count})};
  };
  suite.run(
      {.name = "by_hand", .inputs = inputs(0, 2), .expected = {Floats({2, 2}, {-3, 3, 0, 0})}});
  suite.run({.name = "none_counts", .inputs = inputs(2, 0), .expected = {Filled({2, 2}, 0)}});
  for (const Shape shape : kShapes) {
    suite.run({shape.name(),
               {Floats({1}, {1.7}), ByToken(suite.random.Values({shape.rows, 1}, 0.3, 6)),
                Rows(suite, shape), Targets(suite, shape), Ints({1}, {37})}});
  }
}

void EmbeddingGrad(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({5, 1}, {1, NAN, 2, 4, NAN})),
                        ByToken(Ints({5}, {2, -1, 0, 2, 3}))},
             .attributes = {{"rows", 3}, {"scale", 12.0}},
             .expected = {Floats({3, 1}, {24, 0, 60})}});
  for (const Shape shape : kShapes) {
    suite.run({shape.name(),
               {Rows(suite, shape), ByToken(suite.random.Indices({shape.rows}, 41))},
               {{"rows", 37}, {"scale", 1.7}}});
  }
  suite.run({"few_common_ids",
             {Rows(suite, {2500, 16}), ByToken(suite.random.Indices({2500}, 2))},
             {{"rows", 3}}});
}

// The operands (x, weight, targets, count) of a head whose logits are 0 and log(3) in the first
// row, at a scale of log(3) / 2.
std::vector<Operand> HeadByHand(int32_t target, int32_t count) {
  return {ByToken(Floats({2, 2}, {1, 2, 5, 7})), Floats({2, 2}, {2, -1, 4, -1}),
          ByToken(Ints({2}, {target, -100})), Ints({1}, {count})};
}

// Calls run(name, heavy, operands) with sizes that leave each kind of edge in a kernel's tiles.
template <typename Run>
void ForHeads(Suite& suite, Run run) {
  const auto head = [&](Shape logits, int64_t hidden) {
    run(Cat(logits.name(), "_from_", hidden), logits.rows * logits.columns > 100'000,
        std::vector{Rows(suite, {logits.rows, hidden}, 3),
                    suite.random.Weights({logits.columns, hidden}), Targets(suite, logits),
                    Ints({1}, {37})});
  };
  head({0, 64}, 16);
  head({1, 5}, 8);
  head({17, 131}, 13);
  head({70, 96}, 72);
  head({3, 4099}, 8);
  if (!suite.large) return;
  head({300, 16411}, 8);
  head({20, 8192}, 24);
  head({20, 8069}, 520);
  head({16500, 19}, 16);
  head({8200, 4107}, 8);
}

// Makes the weight the second shard of a vocabulary, which ends two rows before it does.
Attributes AsLastShard(const Operand& weight) {
  const int64_t first = weight.dims[0] / 3;
  return {{"scale", 0.7}, {"first_id", first}, {"vocabulary", first + weight.dims[0] - 2}};
}

void HeadLoss(Suite& suite) {
  const Attributes scale = {{"scale", kLog3 / 2.0}};
  suite.run(
      {"by_hand", HeadByHand(0, 2), scale, {Floats({1}, {kLog4 / 2}), Floats({2, 1}, {kLog4, 0})}});
  suite.run({"none_counts", HeadByHand(2, 0), scale, {Filled({1}, 0), Filled({2, 1}, 0)}});
  ForHeads(suite, [&](const std::string& name, bool heavy, const std::vector<Operand>& inputs) {
    suite.run({.name = name, .inputs = inputs, .attributes = {{"scale", 0.7}}, .heavy = heavy});
    if (!heavy) suite.run({name + "_shard", inputs, AsLastShard(inputs[1])});
  });
}

void HeadLossGrad(Suite& suite) {
  const auto after = [](const Operand& log_sums, std::vector<Operand> head) {
    head.insert(head.begin(), {Floats({1}, {8}), ByToken(log_sums)});
    return head;
  };
  // The logits' gradient is (-3, 3).
  const Operand log_sums = Floats({2, 1}, {kLog4, 0});
  const Attributes scale = {{"scale", kLog3 / 2.0}};
  const float step = 1.5F * kLog3;
  suite.run(
      {"by_hand",
       after(log_sums, HeadByHand(0, 2)),
       scale,
       {Floats({2, 2}, {2 * step, 0, 0, 0}), Floats({2, 2}, {-step, -2 * step, step, 2 * step})}});
  suite.run({"none_counts",
             after(log_sums, HeadByHand(2, 0)),
             scale,
             {Filled({2, 2}, 0), Filled({2, 2}, 0)}});
  ForHeads(suite, [&](const std::string& name, bool heavy, const std::vector<Operand>& head) {
    const float typical = 2 + std::log(static_cast<float>(head[1].dims[0]));
    const auto inputs = after(suite.random.Values({head[0].dims[0], 1}, 0.3, typical), head);
    suite.run({.name = name, .inputs = inputs, .attributes = {{"scale", 0.7}}, .heavy = heavy});
    if (!heavy) suite.run({name + "_frozen", inputs, {{"frozen", true}}});
    if (!heavy) suite.run({name + "_shard", inputs, AsLastShard(head[1])});
  });
}

void LinearBiasGrad(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({2, 2}, {1, 2, 4, -8}))},
             .expected = {Floats({2}, {5, -6})}});
  for (const Shape shape : kShapes) {
    Operand dy = Rows(suite, shape);
    suite.run({shape.name(), {dy}});
    dy.dtype = DType::kF32;
    suite.run({shape.name() + "_f32", {dy}});
  }
}

void RmsNormGrad(Suite& suite) {
  // As in the two cases below.
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({1, 2}, {2, 3})), ByToken(Floats({1, 2}, {3, 5})),
                        Floats({2}, {2, 4}), ByToken(Floats({1, 2}, {1, -1})),
                        ByToken(Floats({1, 2}, {3, -2}))},
             .attributes = {{"epsilon", 8.0}, {"branch_scale", 0.5}},
             .expected = {Floats({1, 2}, {2.4, -1.2}), Floats({2}, {3, 1}),
                          Floats({1, 2}, {1.2, -0.6})}});
  for (const Shape shape : {Shape{0, 64}, {3, 7}, {2, 8192}, {9, 1032}, {4200, 8}}) {
    std::vector inputs = {Rows(suite, shape), Rows(suite, shape, 3),
                          suite.random.Values({shape.columns}, 0.3, 1)};
    suite.run({shape.name(), inputs, {{"epsilon", 0.3}}});
    inputs.insert(inputs.end(), {Rows(suite, shape), Rows(suite, shape)});
    suite.run({shape.name() + "_with_sums", inputs, {{"epsilon", 0.3}, {"branch_scale", 0.22}}});
  }
}

void RmsNormInputGrad(Suite& suite) {
  // r is 1/5, and mean(g * x) is 25.
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({1, 2}, {5, 1})), ByToken(Floats({1, 2}, {3, 5})),
                        Floats({2}, {2, 4})},
             .attributes = {{"epsilon", 8.0}},
             .expected = {Floats({1, 2}, {1.4, -0.2})}});
  ForNorms([&](const std::string& name, Shape shape, int64_t length) {
    suite.run({name,
               {Rows(suite, shape), Rows(suite, shape, 3), suite.random.Values({length}, 0.3, 1)},
               {{"epsilon", 0.3}}});
  });
}

void RmsNormWeightGrad(Suite& suite) {
  suite.run(
      {.name = "by_hand",
       .inputs = {ByToken(Floats({1, 4}, {3, 6, 5, 1})), ByToken(Floats({1, 4}, {1, -1, 3, 5}))},
       .attributes = {{"length", 2}, {"epsilon", 8.0}},
       .expected = {Floats({2}, {4, -1})}});
  ForNorms([&](const std::string& name, Shape shape, int64_t length) {
    suite.run({name,
               {Rows(suite, shape), Rows(suite, shape, 3)},
               {{"length", length}, {"epsilon", 0.3}}});
  });
}

void RopeGrad(Suite& suite) {
  suite.run({.name = "quarter_turn",
             .inputs = {ByToken(Floats({1, 4}, {1, 2, 3, 4})), ByToken(Ints({1}, {2})),
                        Floats({2}, {std::numbers::pi / 4, 0})},
             .attributes = {{"scale", 2.0}},
             .expected = {Floats({1, 4}, {6, 4, -2, 8})}});
  for (const int64_t size : {2, 24, 128}) {
    for (const int64_t rows : {0, 70}) {
      const Shape shape{rows, 3 * size};
      suite.run({shape.name(),
                 {Rows(suite, shape), ByToken(suite.random.Indices({rows}, 130000)),
                  suite.random.Values({size / 2}, 0.1, 0.5)},
                 {{"scale", 1.1}}});
    }
  }
}

void SliceGrad(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({2, 2}, {1, 2, 3, 4}))},
             .attributes = {{"begin", 1}, {"columns", 4}},
             .expected = {Floats({2, 4}, {0, 1, 2, 0, 0, 3, 4, 0})}});
  for (const Shape shape : kShapes) {
    for (const int begin : {0, 3, 16}) {
      suite.run({.name = Cat(shape.name(), "_from_", begin),
                 .inputs = {Rows(suite, shape)},
                 .attributes = {{"begin", begin}, {"columns", shape.columns + 16}},
                 .exact = true});
    }
  }
}

// Calls run(name, operands, attributes, kv_columns) with the operands of split_heads.
template <typename Run>
void ForSplitHeads(Suite& suite, Run run) {
  struct Heads {
    int64_t rows, size, q, kv;
    int64_t rotated = size;
  };
  std::vector<Heads> sizes = {{0, 16, 2, 1},  {5, 6, 3, 1},       {9, 16, 3, 2},
                              {3, 128, 6, 2}, {4, 128, 3, 1, 64}, {3, 10, 2, 2, 4}};
  if (suite.large)
    sizes.insert(sizes.end(), {{4200, 16, 1, 1}, {140, 64, 64, 16}, {2, 256, 48, 8}});
  for (const auto [rows, size, q, kv, rotated] : sizes) {
    for (const std::string_view norm : {"none", "each_head", "all_heads"}) {
      std::vector inputs = {Rows(suite, {rows, (q + 2 * kv) * size}, 2),
                            ByToken(suite.random.Indices({rows}, 130000)),
                            suite.random.Values({rotated / 2}, 0.1, 0.5)};
      for (const int64_t heads : {q, kv}) {
        if (norm == "none") continue;
        inputs.push_back(suite.random.Values({norm == "each_head" ? size : heads * size}, 0.3, 1));
      }
      for (const double limit : {0.0, 1.5}) {
        // Among millions of values, rounding would put some on the other side of the limit.
        if (limit != 0 && norm != "none" && rows > 100) continue;
        run(Cat(rows, "x", q, "_and_", kv, "_heads_of_", size, "_norm_", norm, "_limit_", limit),
            inputs,
            Attributes{{"epsilon", 0.3},
                       {"limit", limit},
                       {"rope_scale", 1.1},
                       {"head_size", rotated == size ? 0 : size}},
            kv * size);
      }
    }
  }
}

// Heads of two that make a quarter turn. Both norms divide by 5, and q's second column is clamped.
std::vector<Operand> HeadsByHand() {
  return {ByToken(Floats({1, 6}, {3, 5, 5, 3, -9, 1})), ByToken(Ints({1}, {2})),
          Floats({1}, {std::numbers::pi / 4}), Floats({2}, {5, 8}), Floats({2}, {1, 5})};
}

void SplitHeads(Suite& suite) {
  suite.run({"by_hand",
             HeadsByHand(),
             {{"kv_columns", 2}, {"epsilon", 8.0}, {"limit", 4.0}, {"rope_scale", 2.0}},
             {Floats({1, 2}, {-8, 6}), Floats({1, 2}, {-6, 2}), Floats({1, 2}, {-4, 1})}});
  ForSplitHeads(suite, [&](const std::string& name, const std::vector<Operand>& inputs,
                           Attributes attributes, int64_t kv_columns) {
    attributes["kv_columns"] = kv_columns;
    suite.run({name, inputs, attributes});
  });
}

void SplitHeadsGrad(Suite& suite) {
  // The norms' results get (10, 0) and (10, -2), so mean(g * x) is 75 and 10.
  std::vector by_hand = HeadsByHand();
  by_hand.insert(by_hand.begin(), {ByToken(Floats({1, 2}, {7, 5})), ByToken(Floats({1, 2}, {1, 5})),
                                   ByToken(Floats({1, 2}, {3, 4}))});
  suite.run({"by_hand",
             by_hand,
             {{"epsilon", 8.0}, {"limit", 4.0}, {"rope_scale", 2.0}},
             {Floats({1, 6}, {8.2, -3, 1.6, -2.24, 0, 4}), Floats({2}, {6, 0}),
              Floats({2}, {10, -1.2})}});
  ForSplitHeads(suite, [&](const std::string& name, std::vector<Operand> inputs,
                           const Attributes& attributes, int64_t kv_columns) {
    const Shape kv{inputs[0].dims[0], kv_columns};
    const Shape q{kv.rows, inputs[0].dims[1] - 2 * kv_columns};
    if (inputs.size() == 3 && attributes.Float("limit") == 0) inputs[0] = kAbsent;
    inputs.insert(inputs.begin(), {Rows(suite, q), Rows(suite, kv), Rows(suite, kv)});
    suite.run({name, inputs, attributes});
  });
}

}  // namespace

CaseList DecoderGradientCases() {
  return {{"accumulate", Accumulate},
          {"clamp_grad", ClampGrad},
          {"cross_entropy", CrossEntropy},
          {"cross_entropy_grad", CrossEntropyGrad},
          {"embedding_grad", EmbeddingGrad},
          {"head_loss", HeadLoss},
          {"head_loss_grad", HeadLossGrad},
          {"linear_bias_grad", LinearBiasGrad},
          {"rms_norm_grad", RmsNormGrad},
          {"rms_norm_input_grad", RmsNormInputGrad},
          {"rms_norm_weight_grad", RmsNormWeightGrad},
          {"rope_grad", RopeGrad},
          {"slice_grad", SliceGrad},
          {"split_heads", SplitHeads},
          {"split_heads_grad", SplitHeadsGrad}};
}

}  // namespace moe::conformance
