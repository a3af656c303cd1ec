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
}

void LinearBiasGrad(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({2, 2}, {1, 2, 4, -8}))},
             .expected = {Floats({2}, {5, -6})}});
  for (const Shape shape : kShapes) {
    Operand dy = Rows(suite, shape);
    suite.run({shape.name(), {dy}});
    dy.stays_f32 = true;
    suite.run({shape.name() + "_f32", {dy}});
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

}  // namespace

CaseList DecoderGradientCases() {
  return {{"accumulate", Accumulate},
          {"clamp_grad", ClampGrad},
          {"cross_entropy", CrossEntropy},
          {"cross_entropy_grad", CrossEntropyGrad},
          {"embedding_grad", EmbeddingGrad},
          {"linear_bias_grad", LinearBiasGrad},
          {"rms_norm_input_grad", RmsNormInputGrad},
          {"rms_norm_weight_grad", RmsNormWeightGrad},
          {"rope_grad", RopeGrad},
          {"slice_grad", SliceGrad}};
}

}  // namespace moe::conformance
