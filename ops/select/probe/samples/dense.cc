// linear and its gradients.

#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

struct DenseSize {
  int64_t rows, out, in;
  bool with_options;  // A bias, a scale, and f32 logits or their gradient.

  std::string name() const { return Cat(rows, "x", in, "_to_", out); }
  double scale() const { return with_options ? 0.3 : 1.0; }
};

// Few rows and many, since kernels have a form for each.
std::vector<DenseSize> DenseSizes(const Samples& samples) {
  return samples.Among<DenseSize>(
      {{3, 27, 72, true}, {19, 16, 264, false}, {14, 11, 13, true}},
      {{3, 40, 2056, false}, {21, 264, 264, false}, {270, 72, 72, false}, {70, 136, 72, true}});
}

// Tensor cores round an f32 gradient to the other operand's type, which leaves this one as it is.
Operand OutputGradient(Samples& samples, const DenseSize& size) {
  Operand dy = samples.Rows(size.rows, size.out);
  if (!size.with_options) return dy;
  dy.dtype = DType::kF32;
  return Signs(std::move(dy));
}

void OfLinear(Samples& samples) {
  Random& random = samples.random();
  for (const DenseSize& size : DenseSizes(samples)) {
    samples.Add({size.name(),
                 {samples.Rows(size.rows, size.in), random.Weights({size.out, size.in}),
                  size.with_options ? random.Values({size.out}) : kAbsent},
                 {{"scale", size.scale()}, {"f32_output", size.with_options}}});
  }
}

void OfNormedLinear(Samples& samples) {
  Random& random = samples.random();
  for (const DenseSize& size :
       samples.Among<DenseSize>({{1, 27, 72, true}, {3, 9, 13, false}}, {{1, 40, 2056, false}})) {
    samples.Add({size.name(),
                 {samples.Rows(size.rows, size.in, 2), samples.Rows(size.rows, size.in),
                  samples.NormWeight(size.in), random.Weights({size.out, size.in}),
                  size.with_options ? random.Values({size.out}) : kAbsent},
                 {{"branch_scale", 0.22},
                  {"epsilon", 0.3},
                  {"scale", size.scale()},
                  {"f32_output", size.with_options}}});
  }
}

void OfLinearInputGrad(Samples& samples) {
  for (const DenseSize& size : DenseSizes(samples)) {
    samples.Add({size.name(),
                 {OutputGradient(samples, size), samples.random().Weights({size.out, size.in})},
                 {{"scale", size.scale()}}});
  }
}

void OfLinearWeightGrad(Samples& samples) {
  for (const DenseSize& size : DenseSizes(samples)) {
    samples.Add({size.name(),
                 {OutputGradient(samples, size), samples.Rows(size.rows, size.in)},
                 {{"scale", size.scale()}, {"f32_output", size.rows % 2 == 1}}});
  }
}

}  // namespace

SampleList DenseSamples() {
  return {{"linear", OfLinear},
          {"linear_input_grad", OfLinearInputGrad},
          {"linear_weight_grad", OfLinearWeightGrad},
          {"normed_linear", OfNormedLinear}};
}

}  // namespace moe::probe
