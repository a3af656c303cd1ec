#include "ops/cpu/reference/matrix.h"

#include <cstring>

#include "ops/base/float16.h"

namespace moe::cpu::reference {
namespace {

template <typename T>
struct Reader {
  double operator()(const std::byte* data, int64_t index) const {
    T value;
    std::memcpy(&value, data + index * sizeof(T), sizeof(T));
    if constexpr (std::is_same_v<T, uint16_t>) return Bf16ToFloat(value);
    return static_cast<double>(value);
  }
};

template <typename Function>
double WithReader(DType dtype, Function function) {
  if (dtype == DType::kBF16) return function(Reader<uint16_t>());
  if (dtype == DType::kF16) return function(Reader<Float16>());
  return function(Reader<float>());
}

}  // namespace

double Matrix::operator[](int64_t index) const {
  return WithReader(dtype_, [&](auto read) { return read(data_, index); });
}

void Matrix::Set(int64_t row, int64_t column, double value) const {
  const auto single = static_cast<float>(value);
  Convert(DType::kF32, &single, dtype_, data_ + (row * columns_ + column) * SizeOf(dtype_), 1);
}

double Dot(const Matrix& a, int64_t a_row, const Matrix& b, int64_t b_row) {
  const int64_t length = a.columns_;
  return WithReader(a.dtype_, [&](auto read_a) {
    return WithReader(b.dtype_, [&](auto read_b) {
      double sum = 0;
      for (int64_t i = 0; i < length; ++i) {
        sum += read_a(a.data_, a_row * length + i) * read_b(b.data_, b_row * length + i);
      }
      return sum;
    });
  });
}

}  // namespace moe::cpu::reference
