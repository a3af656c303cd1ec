// The ops that take each row by itself.

#include <cmath>

#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

struct Shape {
  int64_t rows;
  int64_t columns;
  std::string name() const { return Cat(rows, "x", columns); }
};
// Odd widths, widths that vector loads can take, and one beyond what a block holds in registers.
constexpr Shape kShapes[] = {{0, 64},   {1, 1},    {1, 2048}, {3, 7},     {5, 72},
                             {17, 130}, {2, 2880}, {3, 9000}, {300, 200}, {70, 1024}};

Operand Rows(Suite& suite, Shape shape, float deviation = 1) {
  return ByToken(suite.random.Values({shape.rows, shape.columns}, deviation));
}

Operand NormWeight(Suite& suite, int64_t length) { return suite.random.Values({length}, 0.3, 1); }

// A row that is live but not in use may hold anything, and must not disturb its neighbours.
Operand WithNanRow(Operand operand, int64_t row) {
  const int64_t columns = operand.dims[1];
  std::fill_n(operand.floats.begin() + row * columns, columns, NAN);
  return operand;
}

void Add(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({1, 2}, {1, 2})), ByToken(Floats({1, 2}, {4, -8}))},
             .attributes = {{"scale", 0.25}},
             .expected = {Floats({1, 2}, {2, 0})}});
  // In bf16 these sums fall below, on and above the midpoint between two numbers, odd and even.
  Operand a = Filled({1, 40}, 0), b = Filled({1, 40}, 0);
  for (int i = 0; i < 40; ++i) {
    a.floats[i] = 1 + (i % 2) * 0x1p-7F;
    b.floats[i] = (i % 5 - 1) * 0x1p-9F;
  }
  suite.run({.name = "rounds_to_nearest_even", .inputs = {ByToken(a), ByToken(b)}, .exact = true});
  for (const Shape shape : kShapes) {
    suite.run({shape.name(), {Rows(suite, shape), Rows(suite, shape)}, {{"scale", 0.22}}});
  }
}

void RmsNorm(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({1, 4}, {1, -1, 3, 5})), Floats({2}, {2, 3})},
             .attributes = {{"epsilon", 8.0}},
             .expected = {Floats({1, 4}, {2 / 3.F, -1, 1.2, 3})}});
  for (const Shape shape : kShapes) {
    suite.run({shape.name(), {Rows(suite, shape, 3), NormWeight(suite, shape.columns)}});
  }
  for (const int64_t head : {5, 24, 64, 128}) {
    suite.run({Cat("heads_of_", head), {Rows(suite, {19, 6 * head}), NormWeight(suite, head)}});
  }
  suite.run(
      {"near_epsilon", {Rows(suite, {4, 96}, 3e-3), NormWeight(suite, 96)}, {{"epsilon", 1e-5}}});
  suite.run({"zeros", {ByToken(Filled({2, 64}, 0)), NormWeight(suite, 64)}});
  suite.run({"nan_row", {WithNanRow(Rows(suite, {5, 72}), 2), NormWeight(suite, 72)}});
}

void AddRmsNorm(Suite& suite) {
  for (const Shape shape : kShapes) {
    suite.run({shape.name(),
               {Rows(suite, shape, 2), Rows(suite, shape), NormWeight(suite, shape.columns)},
               {{"scale", 0.22}, {"epsilon", 0.3}}});
  }
}

void Clamp(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({1, 6}, {-3, 0.5, 2, NAN, INFINITY, -INFINITY}))},
             .attributes = {{"limit", 1.5}},
             .expected = {Floats({1, 6}, {-1.5, 0.5, 1.5, NAN, 1.5, -1.5})}});
  for (const Shape shape : kShapes) {
    suite.run({.name = shape.name(),
               .inputs = {Rows(suite, shape)},
               .attributes = {{"limit", 0.75}},
               .exact = true});
  }
}

void Embedding(Suite& suite) {
  suite.run({.name = "ids_outside_the_table",
             .inputs = {ByToken(Ints({4}, {1, -1, 2, 0})), Floats({2, 2}, {1, 2, 3, 4})},
             .attributes = {{"scale", 12.0}},
             .expected = {Floats({4, 2}, {36, 48, 0, 0, 0, 0, 12, 24})}});
  for (const Shape shape : kShapes) {
    // Some ids are past the table.
    suite.run({shape.name(),
               {ByToken(suite.random.Indices({shape.rows}, 41)),
                suite.random.Values({37, shape.columns})},
               {{"scale", 1.7}}});
  }
}

void SigmoidGate(Suite& suite) {
  suite.run(
      {.name = "by_hand",
       .inputs = {ByToken(Filled({3, 1}, 8)), ByToken(Floats({3, 1}, {std::log(3.F), -200, 200}))},
       .expected = {Floats({3, 1}, {6, 0, 8})}});
  for (const Shape shape : kShapes) {
    suite.run({shape.name(), {Rows(suite, shape), Rows(suite, {shape.rows, 1}, 2)}});
  }
}

void Slice(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({2, 3}, {1, 2, 3, 4, 5, 6}))},
             .attributes = {{"begin", 1}, {"end", 3}},
             .expected = {Floats({2, 2}, {2, 3, 5, 6})}});
  for (const Shape shape : kShapes) {
    suite.run(
        {.name = shape.name(),
         .inputs = {Rows(suite, shape)},
         .attributes = {{"begin", shape.columns / 4}, {"end", shape.columns - shape.columns / 8}},
         .exact = true});
  }
}

void Swiglu(Suite& suite) {
  const float log3 = std::log(3.F);
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({2, 4}, {log3, 0, 4, 7, -200, 200, 1, 0.125}))},
             .expected = {Floats({2, 2}, {3 * log3, 0, 0, 25})}});
  for (const Shape shape : kShapes) {
    suite.run({shape.name(), {Rows(suite, {shape.rows, 2 * shape.columns}, 2)}});
  }
  suite.run({"eight_rows_a_token", {ByToken(suite.random.Values({24, 80}), 8)}});
  suite.run({"nan_row", {WithNanRow(Rows(suite, {5, 144}), 3)}});
}

void TakeRows(Suite& suite) {
  suite.run(
      {.name = "by_hand",
       .inputs = {ByToken(Floats({3, 1}, {5, 6, 7})), By(Symbol::kOutputs, Ints({2}, {2, 0}))},
       .expected = {Floats({2, 1}, {7, 5})}});
  for (const Shape shape : kShapes) {
    suite.run({.name = shape.name(),
               .inputs = {Rows(suite, {9, shape.columns}),
                          By(Symbol::kOutputs, suite.random.Indices({shape.rows}, 9))},
               .exact = true});
  }
}

}  // namespace

CaseList RowCases() {
  return {{"add", Add},           {"add_rms_norm", AddRmsNorm},
          {"clamp", Clamp},       {"embedding", Embedding},
          {"rms_norm", RmsNorm},  {"sigmoid_gate", SigmoidGate},
          {"slice", Slice},       {"swiglu", Swiglu},
          {"take_rows", TakeRows}};
}

}  // namespace moe::conformance
