#include "tests/support/team_problem.h"

#include <cstring>
#include <numeric>
#include <random>

#include "ops/defs/team/products.h"

namespace moe::test {
namespace {

using enum TeamProductKind;

HostMatrix Encoded(const std::vector<float>& values, DType dtype, const Dims& dims) {
  HostMatrix matrix{dtype, dims, std::vector<std::byte>(values.size() * SizeOf(dtype))};
  Convert(DType::kF32, values.data(), dtype, matrix.bytes.data(), std::ssize(values));
  return matrix;
}

float Decoded(const std::byte* data, DType dtype, int64_t index) {
  float value = 0;
  Convert(dtype, data + index * SizeOf(dtype), DType::kF32, &value, 1);
  return value;
}

// The operands of all ranks.
class TeamOperands {
 public:
  TeamOperands(const TeamProblem& problem, int size)
      : weight_dims{problem.columns * (problem.kind == kReduceScatter ? size : 1),
                    problem.depth * (problem.kind == kGatherInput ? size : 1)},
        problem_(problem),
        size_(size) {
    std::minstd_rand random(1 + problem.seed);
    const auto draw = [&](int64_t count, int most) {
      std::vector<float> values(count);
      for (float& value : values) value = static_cast<int>(random() % (2 * most + 1)) - most;
      return values;
    };
    for (int rank = 0; rank < size; ++rank) {
      x.push_back(draw(problem.rows * problem.depth, 7));
      weight.push_back(draw(weight_dims.Count(), 7));
      bias.push_back(rank > 0 && problem.kind == kAllReduce
                         ? bias.front()
                         : draw(problem.columns, problem.biased ? 100 : 0));
    }
  }

  float Result(int rank, int64_t row, int64_t column) const {
    const int64_t n = problem_.columns;
    if (problem_.kind == kGatherResult) {
      const auto source = static_cast<int>(column / n);
      return Product(source, row, source, column % n, 0) + bias[source][column % n];
    }
    float sum = 0;
    for (int peer = 0; peer < size_; ++peer) {
      sum += problem_.kind == kGatherInput
                 ? Product(peer, row, rank, column, peer * problem_.depth)
                 : Rounded(Product(peer, row, peer,
                                   column + (problem_.kind == kReduceScatter ? rank * n : 0), 0));
    }
    return sum + bias[rank][column];
  }

  Dims weight_dims;
  std::vector<std::vector<float>> x, weight, bias;

 private:
  // Of a row of one rank's x with a row of one rank's weight, from its column `first` on.
  float Product(int x_rank, int64_t x_row, int w_rank, int64_t w_row, int64_t first) const {
    const float* a = x[x_rank].data() + x_row * problem_.depth;
    const float* b = weight[w_rank].data() + w_row * weight_dims[1] + first;
    return problem_.scale * std::transform_reduce(a, a + problem_.depth, b, 0.0F);
  }

  // As it travels. A rank that is alone computes linear, which rounds only once.
  float Rounded(float value) const {
    if (size_ == 1) return value;
    alignas(float) std::byte narrow[sizeof(float)];
    Convert(DType::kF32, &value, problem_.result, narrow, 1);
    return Decoded(narrow, problem_.result, 0);
  }

  TeamProblem problem_;
  int size_;
};

}  // namespace

std::string TeamProblem::Name() const {
  return Cat(NameOf(kind), " of ", rows, "x", depth, " to ", columns, " in ", result);
}

std::vector<TeamProblem> TeamProblem::OfEachKind() const {
  std::vector<TeamProblem> problems;
  for (const TeamProductKind other : kTeamProductKinds) problems.emplace_back(*this).kind = other;
  return problems;
}

TeamShare::TeamShare(const TeamProblem& problem, int index, int size) {
  const TeamOperands all(problem, size);
  x = Encoded(all.x[index], problem.operands, {problem.rows, problem.depth});
  weight = Encoded(all.weight[index], problem.operands, all.weight_dims);
  if (problem.biased) bias = Encoded(all.bias[index], DType::kF32, {problem.columns});
  const int64_t columns = problem.columns * (problem.kind == kGatherResult ? size : 1);
  std::vector<float> results(problem.rows * columns);
  for (int64_t i = 0; i < std::ssize(results); ++i)
    results[i] = all.Result(index, i / columns, i % columns);
  y = Encoded(results, problem.result, {problem.rows, columns});
}

std::string TeamShare::Difference(const std::byte* got) const {
  if (std::memcmp(got, y.bytes.data(), y.bytes.size()) == 0) return "";
  // Zeros of two signs are equal here.
  for (int64_t i = 0; i < y.dims.Count(); ++i) {
    const float value = Decoded(got, y.dtype, i), wanted = Decoded(y.bytes.data(), y.dtype, i);
    if (value != wanted)
      return Cat("y[", i / y.dims[1], ", ", i % y.dims[1], "] is ", value, ", expected ", wanted);
  }
  return "";
}

}  // namespace moe::test
