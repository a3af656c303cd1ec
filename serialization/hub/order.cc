#include "serialization/hub/order.h"

#include <algorithm>
#include <cstring>

#include "serialization/mapped_file.h"

namespace moe::hub {
namespace {

// One expert's part of a parameter. A bias has one column.
class MatrixOrder {
 public:
  MatrixOrder(const Dims& hub_dims, Order order)
      : order_(order),
        rows_(hub_dims[order.transposed ? 2 : 1]),
        columns_(hub_dims.Count(1) / rows_) {}

  int64_t elements() const { return rows_ * columns_; }
  // Between neighbours in one of our rows, in the checkpoint.
  int64_t step() const { return order_.transposed ? rows_ : 1; }

  // Cuts our elements from `begin` to `end` into runs within a row, and calls visit(our first, the
  // checkpoint's first, count). A transposed matrix goes in squares, which stay in the cache.
  template <typename Visit>
  void ForEachRun(int64_t begin, int64_t end, Visit visit) const {
    constexpr int64_t kSide = 64;
    const int64_t width = order_.transposed ? kSide : columns_;
    const int64_t end_row = CeilDiv(end, columns_);
    for (int64_t top = begin / columns_; top < end_row; top += kSide) {
      for (int64_t left = 0; left < columns_; left += width) {
        for (int64_t row = top; row < std::min(top + kSide, end_row); ++row) {
          const int64_t ours = row * columns_;
          const int64_t first = std::max(left, begin - ours);
          const int64_t last = std::min({left + width, columns_, end - ours});
          if (first < last) visit(ours + first, StartOf(row) + first * step(), last - first);
        }
      }
    }
  }

 private:
  int64_t StartOf(int64_t row) const {
    const int64_t half = rows_ / 2;
    const int64_t theirs = order_.interleaved ? 2 * (row % half) + row / half : row;
    return order_.transposed ? theirs : theirs * columns_;
  }

  Order order_;
  int64_t rows_, columns_;
};

// With a size that the compiler knows, an element is one move.
template <int64_t kSize>
void CopyApart(std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step,
               int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_step * kSize, from + i * from_step * kSize, kSize);
  }
}

// Only bf16, f16 and f32 are ever transposed.
void CopyRun(std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step,
             int64_t count, int64_t size) {
  if (to_step == 1 && from_step == 1) {
    std::memcpy(to, from, count * size);
  } else {
    (size == 2 ? CopyApart<2> : CopyApart<4>)(to, to_step, from, from_step, count);
  }
}

}  // namespace

StoredTensor InOurOrder(const NamedTensor& tensor, Order order) {
  if (order.plain()) return {{{tensor.dtype, tensor.bytes, /*mapped=*/true}}};
  const auto make = [matrix = MatrixOrder(tensor.dims, order), all = tensor.bytes,
                     size = int64_t{SizeOf(tensor.dtype)}](int64_t first,
                                                           std::span<std::byte> rest) {
    const int64_t each = matrix.elements();
    while (!rest.empty()) {
      const int64_t begin = first % each;
      const int64_t count = std::min<int64_t>(each - begin, std::ssize(rest) / size);
      const std::span<const std::byte> source = all.subspan((first - begin) * size, each * size);
      matrix.ForEachRun(begin, begin + count, [&](int64_t ours, int64_t theirs, int64_t length) {
        CopyRun(&rest[(ours - begin) * size], 1, &source[theirs * size], matrix.step(), length,
                size);
      });
      if (begin + count == each) DropPages(source);
      first += count;
      rest = rest.subspan(count * size);
    }
    return OkStatus();
  };
  return {.pieces = {{.dtype = tensor.dtype, .make = make, .count = tensor.dims.Count()}}};
}

HubOrderer::HubOrderer(const HubTensor& tensor, DType dtype)
    : tensor_(tensor),
      element_bytes_(SizeOf(dtype)),
      matrix_(tensor.dims.Count(1) * SizeOf(dtype)) {}

Status HubOrderer::Push(std::span<const std::byte> chunk,
                        const std::function<Status(int64_t, std::span<const std::byte>)>& sink) {
  const MatrixOrder matrix(tensor_.dims, tensor_.order);
  const int64_t each = matrix.elements();
  while (!chunk.empty()) {
    const int64_t begin = done_ % each;
    const int64_t count = std::min<int64_t>(each - begin, std::ssize(chunk) / element_bytes_);
    matrix.ForEachRun(begin, begin + count, [&](int64_t ours, int64_t theirs, int64_t length) {
      CopyRun(&matrix_[theirs * element_bytes_], matrix.step(),
              &chunk[(ours - begin) * element_bytes_], 1, length, element_bytes_);
    });
    done_ += count;
    chunk = chunk.subspan(count * element_bytes_);
    if (begin + count == each) MOE_RETURN_IF_ERROR(sink((done_ - each) * element_bytes_, matrix_));
  }
  return OkStatus();
}

}  // namespace moe::hub
