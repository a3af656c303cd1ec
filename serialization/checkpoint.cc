#include "serialization/checkpoint.h"

#include <algorithm>

#include "serialization/mapped_file.h"

namespace moe {
namespace {

constexpr size_t kChunkBytes = size_t{4} << 20;

std::span<const std::byte> Front(std::span<const std::byte> bytes, size_t at_most) {
  return bytes.first(std::min(bytes.size(), at_most));
}

}  // namespace

DType StoredTensor::dtype() const {
  if (pieces.empty()) return DType::kF32;
  const DType first = pieces.front().dtype;
  if (std::ranges::all_of(pieces, [&](const Piece& piece) { return piece.dtype == first; })) {
    return first;
  }
  return IsFloat(first) ? DType::kF32 : DType::kI64;
}

int64_t StoredTensor::elements() const {
  int64_t count = 0;
  for (const Piece& piece : pieces) count += std::ssize(piece.bytes) / SizeOf(piece.dtype);
  return count;
}

Status StoredTensor::Read(DType as,
                          const std::function<Status(std::span<const std::byte>)>& sink) const {
  std::vector<std::byte> converted;
  for (const Piece& piece : pieces) {
    MOE_REQUIRE(IsFloat(piece.dtype) == IsFloat(as), piece.dtype, " data cannot be read as ", as);
    for (std::span<const std::byte> rest = piece.bytes; !rest.empty();) {
      // The disk reads the next chunk while the sink takes this one.
      if (piece.mapped) Prefetch(Front(rest, 2 * kChunkBytes));
      const std::span<const std::byte> chunk = Front(rest, kChunkBytes);
      if (piece.dtype == as) {
        MOE_RETURN_IF_ERROR(sink(chunk));
      } else {
        const int64_t count = std::ssize(chunk) / SizeOf(piece.dtype);
        converted.resize(count * SizeOf(as));
        Convert(piece.dtype, chunk.data(), as, converted.data(), count);
        MOE_RETURN_IF_ERROR(sink(converted));
      }
      if (piece.mapped) DropPages(chunk);
      rest = rest.subspan(chunk.size());
    }
  }
  return OkStatus();
}

}  // namespace moe
