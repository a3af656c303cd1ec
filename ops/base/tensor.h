#pragma once

#include <cstdint>

#include "ops/base/dtype.h"
#include "ops/base/rows.h"
#include "ops/base/shape.h"

namespace moe {

// A view of a dense row-major tensor on some device. An absent operand has rank 0 and null data.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::kF32;
  Dims dims;
  // When set, only the first *live_count * rows_per_count rows hold data. A kernel writes none of
  // the other rows, and what they contain never reaches a live one.
  const int32_t* live_count = nullptr;
  int64_t rows_per_count = 1;

  bool present() const { return dims.rank() > 0; }
  Rows rows() const { return {dims[0], live_count, rows_per_count}; }
  int64_t columns() const { return dims.Count(1); }
  int64_t bytes() const { return present() ? dims.Count() * SizeOf(dtype) : 0; }

  template <typename T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

}  // namespace moe
