// The products that a team shares, on one rank. tests/ops/tiles/ has the teams.

#include "ops/defs/team/products.h"
#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

void TeamProduct(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({1, 2}, {3, -1})), Floats({2, 2}, {1, 2, 4, 8}),
                        Floats({2}, {10, 20})},
             .attributes = {{"scale", 2.0}},
             .expected = {Floats({1, 2}, {12, 28})}});
  struct Size {
    int64_t rows, out, in;
  };
  std::vector<Size> sizes = {{0, 8, 8}, {1, 8, 8}, {5, 7, 13}, {17, 136, 72}, {70, 24, 200}};
  if (suite.large) sizes.insert(sizes.end(), {{130, 392, 520}, {200, 128, 64}, {777, 2056, 136}});
  for (const auto [rows, out, in] : sizes) {
    for (const int options : {0, 1, 2}) {
      suite.run(
          {.name = Cat(rows, "x", in, "_to_", out, "_options_", options),
           .inputs = {ByToken(suite.random.Values({rows, in})), suite.random.Weights({out, in}),
                      options > 0 ? suite.random.Values({out}) : kAbsent},
           .attributes = {{"scale", options > 0 ? 0.3 : 1.0}, {"f32_output", options == 2}}});
    }
  }
}

}  // namespace

CaseList TeamCases() {
  CaseList cases;
  for (const std::string_view op : kTeamProducts) cases[op] = TeamProduct;
  return cases;
}

}  // namespace moe::conformance
