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

  // Unit i of an expert's hidden layer.
  double Unit(const Glu& glu, int64_t expert, int64_t row, int64_t i) const {
    return Gated(glu, (*this)(expert, row, i), (*this)(expert, row, codes_.dims[1] / 2 + i));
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
    return product.Unit(glu, expert, sources ? sources[row] : row, i);
  });
}

// The hidden layers of one token's experts.
int64_t PackedRoutedExpertsWorkspace(const Problem& problem) {
  return problem.outputs[0].columns() * (problem.inputs[1].dims[1] / 2) * int64_t{sizeof(float)};
}

void PackedRoutedExperts(const Launch& op) {
  const Call routing{.inputs = {op.in(3), op.in(4), op.in(5), op.in(6)},
                     .outputs = op.call.outputs};
  Route({routing, op.attributes, op.pool});

  const int64_t top_k = op.out(0).columns();
  const Matrix weights(op.out(1)), y(op.out(2));
  const Matrix hidden(Tensor{.data = op.call.workspace}, op.in(1).dims[1] / 2);
  const PackedProduct first(op, Matrix(op.in(0)), 1, 7, 9), second(op, hidden, 2, 8, 10);
  const Glu glu = GluOf(op.attributes);

  for (int64_t token = 0; token < op.out(2).rows().Live(); ++token) {
    const int32_t* ids = op.out(0).as<const int32_t>() + token * top_k;
    op.ParallelFor(hidden.columns(), [&](int64_t i) {
      for (int64_t k = 0; k < top_k; ++k) hidden.Set(k, i, first.Unit(glu, ids[k], token, i));
    });
    op.ParallelFor(y.columns(), [&](int64_t i) {
      double sum = 0;
      for (int64_t k = 0; k < top_k; ++k) sum += weights(token, k) * second(ids[k], k, i);
      y.Set(token, i, sum);
    });
  }
}

}  // namespace moe::cpu::reference
