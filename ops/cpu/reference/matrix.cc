#include "ops/cpu/reference/matrix.h"

#include <array>
#include <numeric>

namespace moe::cpu::reference {

void Matrix::Set(int64_t row, int64_t column, double value) const {
  const auto single = static_cast<float>(value);
  Convert(DType::kF32, &single, dtype_, data_ + (row * columns_ + column) * SizeOf(dtype_), 1);
}

double Dot(const Matrix& a, int64_t a_row, const Matrix& b, int64_t b_row) {
  constexpr int kSums = 8;  // With one, each addition would wait for the last.
  const int64_t length = a.columns_;
  return a.WithReader([&](auto read_a) {
    return b.WithReader([&](auto read_b) {
      const auto term = [&](int64_t i) {
        return read_a(a_row * length + i) * read_b(b_row * length + i);
      };
      std::array<double, kSums> sums{};
      int64_t i = 0;
      for (; i + kSums <= length; i += kSums) {
#pragma GCC unroll 8
        for (int j = 0; j < kSums; ++j) sums[j] += term(i + j);
      }
      double rest = 0;
      for (; i < length; ++i) rest += term(i);
      return std::accumulate(sums.begin(), sums.end(), rest);
    });
  });
}

}  // namespace moe::cpu::reference
