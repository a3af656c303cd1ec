// The products that a team shares, as a team of one runs them.

#include "ops/defs/team/products.h"
#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

struct TeamSize {
  int64_t rows, out, in;
  bool with_options;  // A bias and a scale.
  bool f32_output = false;
};

void OfTeamProduct(Samples& samples) {
  Random& random = samples.random();
  for (const TeamSize& size :
       samples.Among<TeamSize>({{3, 24, 72, true}, {14, 16, 24, true, true}},
                               {{21, 264, 520, false}, {270, 136, 72, true}})) {
    samples.Add({Cat(size.rows, "x", size.in, "_to_", size.out),
                 {samples.Rows(size.rows, size.in), random.Weights({size.out, size.in}),
                  size.with_options ? random.Values({size.out}) : kAbsent},
                 {{"scale", size.with_options ? 0.3 : 1.0}, {"f32_output", size.f32_output}}});
  }
}

}  // namespace

SampleList TeamSamples() {
  SampleList list;
  for (const std::string_view op : kTeamProducts) list.emplace_back(op, OfTeamProduct);
  return list;
}

}  // namespace moe::probe
