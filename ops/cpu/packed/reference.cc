#include "ops/cpu/packed/reference.h"

#include <bit>

#include "ops/defs/packed/packing.h"

namespace moe::cpu::reference {
namespace {

// The product of `x` with the experts' weights, and its bias.
class PackedProduct {
 public:
  // The last three are indices of operands.
  PackedProduct(const Launch& op, const Matrix& x, int codes, int scales, int bias)
      : packing_(PackingOf(op.attributes)),
        x_(x),
        codes_(op.in(codes)),
        scales_(op.in(scales)),
        bias_(op.in(bias)) {}

  double operator()(int64_t expert, int64_t row, int64_t i) const {
    const int64_t output = expert * codes_.dims[1] + i, groups = scales_.dims[2];
    const uint8_t* codes = codes_.as<uint8_t>() + output * codes_.dims[2];
    double sum = OrZero(bias_, output);
    for (int64_t group = 0; group < groups; ++group) {
      const double scale = std::bit_cast<float>(
          BitsOfScale(packing_, scales_.as<uint8_t>(), output * groups + group));
      for (int64_t k = group * kPackedGroup; k < (group + 1) * kPackedGroup; ++k) {
        sum += x_(row, k) * (ValueOfCode(packing_, codes, k) * scale);
      }
    }
    return sum;
  }

 private:
  Packing packing_;
  Matrix x_;
  const Tensor& codes_;
  const Tensor& scales_;
  const Tensor& bias_;
};

}  // namespace

void PackedGemm(const Launch& op) {
  GenerateGrouped(op, op.in(2), PackedProduct(op, Matrix(op.in(0)), 1, 3, 4));
}

void PackedSwiglu(const Launch& op) {
  const PackedProduct product(op, Matrix(op.in(0)), 1, 4, 5);
  const Glu glu = GluOf(op.attributes);
  const auto* sources = op.in(3).as<const int32_t>();
  GenerateGrouped(op, op.in(2), [&](int64_t expert, int64_t row, int64_t i) {
    return HiddenUnit(glu, product, op.out().dims[1], expert, sources ? sources[row] : row, i);
  });
}

// The hidden layers of one token's experts.
int64_t PackedRoutedExpertsWorkspace(const Problem& problem) {
  return problem.outputs[0].columns() * (problem.inputs[1].dims[1] / 2) * int64_t{sizeof(float)};
}

void PackedRoutedExperts(const Launch& op) {
  const Matrix hidden(Tensor{.data = op.call.workspace}, op.in(1).dims[1] / 2);
  RunRoutedExperts(op, PackedProduct(op, Matrix(op.in(0)), 1, 7, 9), hidden,
                   PackedProduct(op, hidden, 2, 8, 10));
}

}  // namespace moe::cpu::reference
