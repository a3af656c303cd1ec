#include <cstring>

#include "ops/cpu/tensor/kernels.h"

namespace moe::cpu::reference {
namespace {

// The operands that shard_norm and its gradient share.
struct Normed {
  explicit Normed(const Launch& op)
      : x(op.in(0)),
        weight(op.in(1)),
        squares(op.in(2)),
        length(static_cast<double>(op.attributes.Int("length"))),
        epsilon(op.attributes.Float("epsilon")) {}

  double Factor(int64_t row) const { return 1 / std::sqrt(squares[row] / length + epsilon); }

  Matrix x, weight, squares;
  double length, epsilon;
};

}  // namespace

void JoinBlocks(const Launch& op) {
  const Tensor& y = op.out();
  const int64_t row_bytes = y.dims[1] * SizeOf(y.dtype);
  const int64_t block_bytes = op.in(0).dims[1] * SizeOf(y.dtype);
  op.ParallelFor(y.rows().Live(), [&](int64_t row) {
    for (int64_t done = 0, from = row; done < row_bytes; done += block_bytes, from += y.dims[0]) {
      std::memcpy(y.as<char>() + row * row_bytes + done, op.in(0).as<char>() + from * block_bytes,
                  std::min(block_bytes, row_bytes - done));
    }
  });
}

void SplitBlocks(const Launch& op) {
  const Matrix x(op.in(0));
  const Rows rows = op.in(0).rows();
  op.Generate(op.out(), [&](int64_t row, int64_t i) {
    const int64_t column = row / rows.bound * op.out().dims[1] + i;
    row %= rows.bound;
    return row < rows.Live() && column < x.columns() ? x(row, column) : 0;
  });
}

void BiasedSum(const Launch& op) {
  const Matrix x(op.in(0)), bias(op.in(1), x.columns());
  const int64_t runs = op.in(1).dims[0] / x.columns();
  const int64_t first_run = op.attributes.Int("first_run");
  op.Generate(op.out(), [&](int64_t row, int64_t i) {
    double sum = bias((first_run + row) % runs, i);
    for (; row < op.in(0).dims[0]; row += op.out().dims[0]) sum += x(row, i);
    return sum;
  });
}

void OwnIds(const Launch& op) {
  const int64_t first = op.attributes.Int("first");
  const int64_t count = op.attributes.Int("count");
  for (int64_t row = 0; row < op.in(0).rows().Live(); ++row) {
    const int64_t id = op.in(0).as<const int32_t>()[row] - first;
    op.out().as<int32_t>()[row] = id >= 0 && id < count ? static_cast<int32_t>(id) : -1;
  }
}

void JoinLosses(const Launch& op) {
  const Matrix shards(op.in(1)), log_sums(op.out(1));
  const int64_t width = op.attributes.Int("width");
  const int64_t vocabulary = op.attributes.Int("vocabulary");
  double sum = 0;
  for (int64_t row = 0; row < op.in(1).rows().Live(); ++row) {
    const int32_t target = op.in(2).as<const int32_t>()[row];
    double log_sum = 0;
    if (target >= 0 && target < vocabulary) {
      double largest = -INFINITY, total = 0;
      for (int64_t i = 0; i < shards.columns(); ++i) largest = std::max(largest, shards(row, i));
      for (int64_t i = 0; i < shards.columns(); ++i) total += std::exp(shards(row, i) - largest);
      log_sum = largest + std::log(total);
      sum += log_sum - shards(row, target / width);
    }
    log_sums.Set(row, 0, log_sum);
  }
  const int32_t count = std::max(*op.in(3).as<const int32_t>(), 1);
  Matrix(op.out(0)).Set(0, 0, Matrix(op.in(0))[0] + sum / count);
}

void RowSquares(const Launch& op) {
  const Matrix x(op.in(0));
  op.Generate(op.out(), [&](int64_t row, int64_t) { return Dot(x, row, x, row); });
}

void RowSquaresGrad(const Launch& op) {
  const Matrix x(op.in(0)), dsquares(op.in(1));
  op.Generate(op.out(), [&](int64_t row, int64_t i) { return 2 * dsquares[row] * x(row, i); });
}

void ShardNorm(const Launch& op) {
  const Normed n(op);
  op.Generate(op.out(),
              [&](int64_t row, int64_t i) { return n.x(row, i) * n.Factor(row) * n.weight[i]; });
}

void ShardNormGrad(const Launch& op) {
  const Normed n(op);
  const Matrix dy(op.in(3));
  op.Generate(op.out(0),
              [&](int64_t row, int64_t i) { return dy(row, i) * n.Factor(row) * n.weight[i]; });
  op.Generate(op.out(1), [&](int64_t row, int64_t) {
    double sum = 0;
    for (int64_t i = 0; i < dy.columns(); ++i) sum += dy(row, i) * n.x(row, i) * n.weight[i];
    return -std::pow(n.Factor(row), 3) / (2 * n.length) * sum;
  });
  op.Generate(op.out(2),
              [&](int64_t row, int64_t i) { return dy(row, i) * n.x(row, i) * n.Factor(row); });
}

}  // namespace moe::cpu::reference
