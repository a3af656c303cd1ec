// What an einsum needs beside the grouped product.

#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

void OfEvenOffsets(Samples& samples) {
  samples.Add({.name = "three groups",
               .inputs = {samples.Rows(5, 12)},
               .attributes = {{"groups", int64_t{3}}, {"columns", int64_t{2}}}});
}

void OfPermute(Samples& samples) {
  using Axes = std::vector<int64_t>;
  const auto add = [&](const char* name, int64_t columns, const Axes& view, const Axes& order) {
    samples.Add({.name = name,
                 .inputs = {samples.Rows(5, columns)},
                 .attributes = {{"view", view}, {"order", order}, {"shape", Axes{1, columns}}},
                 .exact = true});
  };
  add("whole lines", 24, {-1, 3, 8}, {1, 0, 2});
  add("squares", 9 * 35, {-1, 9, 35}, {2, 0, 1});
  add("short axes", 6, {2, -1, 3}, {2, 1, 0});
}

}  // namespace

SampleList EinsumSamples() { return {{"even_offsets", OfEvenOffsets}, {"permute", OfPermute}}; }

}  // namespace moe::probe
