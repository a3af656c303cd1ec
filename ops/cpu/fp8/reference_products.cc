// The products of quantised matrices.

#include "ops/cpu/fp8/reference.h"

namespace moe::cpu::reference {
namespace {

using CodeTable = std::array<float, 256>;

constexpr CodeTable TableOf(DType format) {
  CodeTable values{};
  for (int code = 0; code < 256; ++code) values[code] = Fp8ToFloat(code, format);
  return values;
}

// `count` codes of each tensor, from the given elements on.
double DotOfCodes(const Tensor& a, int64_t a_first, const Tensor& b, int64_t b_first,
                  int64_t count) {
  static constexpr CodeTable kE4M3 = TableOf(DType::kE4M3), kE5M2 = TableOf(DType::kE5M2);
  const CodeTable& of_a = a.dtype == DType::kE4M3 ? kE4M3 : kE5M2;
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    sum += double{of_a[a.as<uint8_t>()[a_first + i]]} * kE4M3[b.as<uint8_t>()[b_first + i]];
  }
  return sum;
}

double RoundedTo(DType dtype, double value) {
  float stored = 0;
  const Matrix cell(Tensor{.data = &stored, .dtype = dtype}, 1);
  cell.Set(0, 0, value);
  return cell[0];
}

struct ScaledProduct {
  const Tensor& x;
  const Tensor& x_scales;
  const Tensor& weights;
  const Tensor& weight_scales;
  DType activation;

  double operator()(int64_t row, int64_t expert, int64_t output) const {
    const int64_t depth = weights.dims[2];
    double sum = 0;
    for (int64_t first = 0; first < depth; first += kScaleBlock) {
      const int64_t block = first / kScaleBlock;
      sum += Matrix(x_scales)(row, block) *
             Matrix(weight_scales)(expert, output / kScaleBlock * ScaleBlocks(depth) + block) *
             DotOfCodes(x, row * depth + first, weights,
                        (expert * weights.dims[1] + output) * depth + first,
                        std::min<int64_t>(kScaleBlock, depth - first));
    }
    return RoundedTo(activation, sum);
  }

  // The expert's quantised hidden layer for row `source`, into row `row` of the results.
  void Swiglu(int64_t source, int64_t expert, const Tensor& codes, const Tensor& scales,
              int64_t row) const {
    const int64_t width = codes.columns();
    for (int64_t first = 0; first < width; first += kScaleBlock) {
      const int64_t count = std::min<int64_t>(kScaleBlock, width - first);
      std::array<float, kScaleBlock> units{};
      for (int64_t i = 0; i < count; ++i) {
        units[i] = RoundedTo(activation, Gated((*this)(source, expert, first + i),
                                               (*this)(source, expert, width + first + i)));
      }
      const float scale = QuantiseBlock(
          count, [&](int64_t i) { return units[i]; }, 0, DType::kE4M3,
          codes.as<uint8_t>() + row * width + first);
      Matrix(scales).Set(row, first / kScaleBlock, scale);
    }
  }
};

// Quantised rows in a workspace.
struct ScratchRows {
  static int64_t Bytes(int64_t rows, int64_t columns) {
    return rows * ScaleBlocks(columns) * int64_t{sizeof(float) + kScaleBlock};
  }

  ScratchRows(std::byte* memory, int64_t rows, int64_t columns)
      : scales{memory, DType::kF32, {rows, ScaleBlocks(columns)}},
        codes{memory + scales.bytes(), DType::kE4M3, {rows, columns}} {}

  Tensor scales, codes;
};

}  // namespace

void ScaledGemm(const Launch& op) {
  const ScaledProduct product{op.in(0), op.in(3), op.in(1), op.in(4), op.activation};
  GenerateGrouped(op, op.in(2),
                  [&](int64_t expert, int64_t row, int64_t i) { return product(row, expert, i); });
}

void ScaledSwiglu(const Launch& op) {
  const ScaledProduct product{op.in(0), op.in(4), op.in(1), op.in(5), op.activation};
  const auto* offsets = op.in(2).as<const int32_t>();
  const auto* sources = op.in(3).as<const int32_t>();
  for (int64_t expert = 0; expert < op.in(1).dims[0]; ++expert) {
    op.ParallelFor(offsets[expert + 1] - offsets[expert], [&](int64_t index) {
      const int64_t row = offsets[expert] + index;
      product.Swiglu(sources ? sources[row] : row, expert, op.out(0), op.out(1), row);
    });
  }
}

void ScaledWeightGrad(const Launch& op) {
  const auto* offsets = op.in(2).as<const int32_t>();
  const int64_t outputs = op.out().dims[1], inputs = op.out().dims[2];
  const Matrix dy_scales(op.in(3)), x_scales(op.in(4));
  int64_t first = 0;
  for (int64_t expert = 0; expert < op.out().dims[0]; ++expert) {
    const int64_t end =
        std::min(first + ScaleBlocks(offsets[expert + 1] - offsets[expert]), op.in(0).dims[0]);
    op.ParallelFor(outputs, [&](int64_t n) {
      for (int64_t k = 0; k < inputs; ++k) {
        double sum = op.in(5).present() ? Matrix(op.in(5))(expert, n * inputs + k) : 0;
        for (int64_t block = first; block < end; ++block) {
          sum += dy_scales(block, n) * x_scales(block, k) *
                 DotOfCodes(op.in(0), (block * outputs + n) * kScaleBlock, op.in(1),
                            (block * inputs + k) * kScaleBlock, kScaleBlock);
        }
        Matrix(op.out()).Set(expert, n * inputs + k, sum);
      }
    });
    first = end;
  }
}

// One token, and the hidden layers of its experts.
int64_t ScaledRoutedExpertsWorkspace(const Problem& problem) {
  return ScratchRows::Bytes(1, problem.inputs[0].columns()) +
         ScratchRows::Bytes(problem.outputs[0].columns(), problem.inputs[2].dims[2]);
}

void ScaledRoutedExperts(const Launch& op) {
  RouteTokens(op, 3);

  const int64_t top_k = op.out(0).columns();
  const Matrix weights(op.out(1)), y(op.out(2));
  auto* const memory = static_cast<std::byte*>(op.call.workspace);
  const ScratchRows x(memory, 1, y.columns());
  const ScratchRows hidden(memory + ScratchRows::Bytes(1, y.columns()), top_k, op.in(2).dims[2]);
  const ScaledProduct expand{x.codes, x.scales, op.in(1), op.in(7), op.activation};
  const ScaledProduct contract{hidden.codes, hidden.scales, op.in(2), op.in(8), op.activation};

  for (int64_t token = 0; token < op.out(2).rows().Live(); ++token) {
    const int32_t* ids = op.out(0).as<const int32_t>() + token * top_k;
    QuantiseRow(op.in(0), token, x.codes, x.scales, 0);
    op.ParallelFor(top_k,
                   [&](int64_t k) { expand.Swiglu(0, ids[k], hidden.codes, hidden.scales, k); });
    op.ParallelFor(y.columns(), [&](int64_t i) {
      double sum = 0;
      for (int64_t k = 0; k < top_k; ++k) sum += weights(token, k) * contract(k, ids[k], i);
      y.Set(token, i, sum);
    });
  }
}

}  // namespace moe::cpu::reference
