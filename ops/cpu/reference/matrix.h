#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ops/base/float16.h"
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

  double operator[](int64_t index) const {
    return WithReader([&](auto read) { return read(index); });
  }
  double operator()(int64_t row, int64_t column) const { return (*this)[row * columns_ + column]; }
  void Set(int64_t row, int64_t column, double value) const;

  // The product of two rows of the same length.
  friend double Dot(const Matrix& a, int64_t a_row, const Matrix& b, int64_t b_row);

 private:
  template <typename T>
  T Load(int64_t index) const {
    T value;
    std::memcpy(&value, data_ + index * sizeof(T), sizeof(T));
    return value;
  }

  // Calls function(read), where read(index) is an element, so that a loop asks for the type once.
  template <typename Function>
  double WithReader(Function function) const {
    if (dtype_ == DType::kBF16) {
      return function([this](int64_t i) -> double { return Bf16ToFloat(Load<uint16_t>(i)); });
    }
    if (dtype_ == DType::kF16) {
      return function([this](int64_t i) { return static_cast<double>(Load<Float16>(i)); });
    }
    return function([this](int64_t i) -> double { return Load<float>(i); });
  }

  std::byte* data_;
  DType dtype_;
  int64_t columns_;
};

}  // namespace moe::cpu::reference
