// The general grouped product.

#include "ops/select/probe/matmul_case.h"
#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

void OfGroupedMatmul(Samples& samples) {
  using Block = std::vector<int64_t>;
  constexpr DType kE4M3 = DType::kE4M3, kE5M2 = DType::kE5M2;
  const auto add = [&](const char* name, const MatmulSpec& spec) {
    samples.Add(MatmulCase(samples.random(), name, spec));
  };
  add("ragged", {.m = {3, 0, 7}, .n = {9, 4, 5}, .k = {6, 3, 37}, .alpha = true, .adds_c = true});
  add("transposed", {.m = {5}, .n = {7}, .k = {9, 0, 4}, .a = {true}, .b = {true}});
  add("scaled", {.m = {2, 0, 3},
                 .n = {8},
                 .k = {144},
                 .a = {false, kE4M3, Block{1, 128}},
                 .b = {true, kE4M3, Block{128, 128}}});
  if (!samples.tiled()) return;

  // Each of Hopper's kernels, and the copies before the one for FP8.
  for (const bool blended : {false, true}) {
    add("rows", {.m = {17, 0, 260}, .n = {136}, .k = {8}, .b = {true}, .adds_c = blended});
    add("rows by columns", {.m = {17, 0, 3}, .n = {136}, .k = {72}, .alpha = blended});
    add("along rows", {.m = {16}, .n = {136}, .k = {5, 0, 70}, .a = {true}, .adds_c = blended});
  }
  add("along rows in f32", {.m = {16}, .n = {24}, .k = {5, 0, 9}, .a = {true}, .f32_output = true});
  add("turned FP8", {.m = {5},
                     .n = {72},
                     .k = {80},
                     .a = {true, kE5M2, Block{}},
                     .b = {false, kE4M3, Block{}},
                     .alpha = true});
}

}  // namespace

SampleList MatmulSamples() { return {{"grouped_matmul", OfGroupedMatmul}}; }

}  // namespace moe::probe
