// The sampler. Rounding changes a draw about once in a million, and the cases hold a few hundred.

#include <cmath>

#include "ops/defs/sampling.h"
#include "ops/select/probe/builders.h"
#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

Operand Logits(Operand values) { return By(Symbol::kOutputs, std::move(values)); }

// Draws many times from one row, and expects each token's share within five standard deviations.
void ExpectShares(Suite& suite, std::string name, SamplingSettings settings,
                  const std::vector<double>& shares) {
  constexpr int64_t kDraws = 4000;
  std::vector<float> logits;
  for (int64_t draw = 0; draw < kDraws; ++draw) {
    for (const float odds : {2.F, 8.F, 1.F, 4.F, 0.F, 2.F, 3.F}) logits.push_back(std::log(odds));
  }
  const auto check = [&](const Results& results) -> std::string {
    for (int token = 0; token < shares.size(); ++token) {
      const double drawn = std::ranges::count(results[0].ints, token);
      const double mean = kDraws * shares[token];
      if (std::abs(drawn - mean) <= 5 * std::sqrt(mean * (1 - shares[token]))) continue;
      return Cat("token ", token, " was drawn ", drawn, " times, expected about ", mean);
    }
    return "";
  };
  suite.run({.name = std::move(name),
             .inputs = {Logits(Floats({kDraws, 7}, logits)), SamplingRows(kDraws, {settings})},
             .check = check});
}

void Sample(Suite& suite) {
  constexpr float kInf = INFINITY;
  const Operand awkward = Logits(Floats({4, 4}, {NAN, NAN, NAN, NAN,          //
                                                 -kInf, -kInf, -kInf, -kInf,  //
                                                 1, kInf, NAN, kInf,          //
                                                 NAN, -kInf, -3, NAN}));
  for (const float temperature : {0.F, 1.F}) {
    suite.run({.name = Cat("non_finite_at_", temperature),
               .inputs = {awkward, SamplingRows(4, {{.temperature = temperature, .top_p = 0.9}})},
               .expected = {Ints({4}, {kNoSample, kNoSample, kNoSample, 2})}});
  }
  Operand tied = Filled({2, 5000}, -1);
  tied.floats[4999] = tied.floats[1500] = tied.floats[2600] = 3;
  suite.run({.name = "ties_go_to_the_lower_id",
             .inputs = {Logits(tied), SamplingRows(2, {{}})},
             .expected = {Ints({2}, {1500, 0})}});

  ExpectShares(suite, "shares", {.temperature = 1}, {0.1, 0.4, 0.05, 0.2, 0, 0.1, 0.15});
  ExpectShares(suite, "shares_when_cold", {.temperature = 0.5},
               {4 / 98., 64 / 98., 1 / 98., 16 / 98., 0, 4 / 98., 9 / 98.});
  ExpectShares(suite, "top_k_keeps_a_tie", {.temperature = 1, .top_k = 4},
               {2 / 19., 8 / 19., 0, 4 / 19., 0, 2 / 19., 3 / 19.});
  ExpectShares(suite, "top_p", {.temperature = 1, .top_p = 0.7},
               {0, 8 / 15., 0, 4 / 15., 0, 0, 3 / 15.});
  ExpectShares(suite, "top_p_after_top_k", {.temperature = 1, .top_p = 0.7, .top_k = 3},
               {0, 8 / 12., 0, 4 / 12., 0, 0, 0});

  const std::vector<SamplingSettings> kinds = {{.temperature = 0.8, .top_p = 0.9, .top_k = 50},
                                               {.temperature = 0},
                                               {.temperature = 1},
                                               {.temperature = 3, .top_k = 5},
                                               {.temperature = 1.5, .top_p = 0.3},
                                               {.temperature = 0.7, .top_p = 0.95},
                                               {.temperature = 2, .top_k = 1},
                                               {.temperature = 2, .top_p = 1e-6},
                                               {.temperature = 4, .top_p = 0.6, .top_k = 3000},
                                               {.temperature = 1, .top_k = 1 << 30},
                                               {.temperature = 1e-4}};
  struct Shape {
    int64_t rows, vocabulary;
  };
  for (const auto [rows, vocabulary] :
       {Shape{0, 100}, {11, 1}, {44, 37}, {110, 1001}, {1, 50000}, {22, 50000}, {5, 151937}}) {
    suite.run({.name = Cat(rows, "x", vocabulary),
               .inputs = {Logits(suite.random.Values({rows, vocabulary}, 3, -2)),
                          SamplingRows(rows, kinds)},
               .heavy = rows * vocabulary > 200000});
  }
  Operand coarse = suite.random.Values({33, 900}, 2);
  for (float& logit : coarse.floats) logit = logit < -3 ? NAN : std::round(logit);
  suite.run({"many_ties", {Logits(coarse), SamplingRows(33, kinds)}});
}

}  // namespace

CaseList SampleCases() { return {{"sample", Sample}}; }

}  // namespace moe::conformance
