#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/base/tensor.h"

namespace moe::cpu::reference {

// A tensor of any float type and any alignment, read and written as doubles.
class Matrix {
 public:
  explicit Matrix(const Tensor& tensor) : Matrix(tensor, tensor.columns()) {}
  // The same elements in rows of another length.
  Matrix(const Tensor& tensor, int64_t columns)
      : data_(tensor.as<std::byte>()), dtype_(tensor.dtype), columns_(columns) {}

  int64_t columns() const { return columns_; }

  double operator[](int64_t index) const;
  double operator()(int64_t row, int64_t column) const { return (*this)[row * columns_ + column]; }
  void Set(int64_t row, int64_t column, double value) const;

  // The product of two rows of the same length.
  friend double Dot(const Matrix& a, int64_t a_row, const Matrix& b, int64_t b_row);

 private:
  std::byte* data_;
  DType dtype_;
  int64_t columns_;
};

}  // namespace moe::cpu::reference
