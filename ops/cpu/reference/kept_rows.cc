// Keeping the experts' rows for the backward pass, up to a capacity.

#include <cstring>

#include "ops/cpu/reference/kernels.h"

namespace moe::cpu::reference {
namespace {

int64_t RowsInUse(const Tensor& offsets) {
  return offsets.as<const int32_t>()[offsets.dims[0] - 1];
}

void CopyRowRange(const Tensor& from, const Tensor& to, int64_t begin, int64_t end) {
  if (begin >= end) return;
  const int64_t row_bytes = from.columns() * SizeOf(from.dtype);
  std::memmove(to.as<std::byte>() + begin * row_bytes,
               from.as<const std::byte>() + begin * row_bytes, (end - begin) * row_bytes);
}

}  // namespace

void KeepRows(const Launch& op) {
  CopyRowRange(op.in(0), op.out(), 0,
               std::min<int64_t>(RowsInUse(op.in(1)), op.out().rows().Live()));
}

void LaterOffsets(const Launch& op) {
  const auto capacity = static_cast<int32_t>(op.in(0).rows().Live());
  const auto* offsets = op.in(1).as<const int32_t>();
  auto* later = op.out().as<int32_t>();
  for (int64_t e = 0; e < op.in(1).dims[0]; ++e) later[e] = std::max(offsets[e], capacity);
}

void RestoreRows(const Launch& op) {
  const int64_t in_use = RowsInUse(op.in(1));
  const int64_t kept = std::min<int64_t>(in_use, op.in(0).rows().Live());
  CopyRowRange(op.in(0), op.out(), 0, kept);
  CopyRowRange(op.in(2), op.out(), kept, in_use);
}

}  // namespace moe::cpu::reference
