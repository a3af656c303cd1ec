#include "serialization/checkpoint.h"

#include <algorithm>

#include "serialization/mapped_file.h"

namespace moe {
namespace {

constexpr size_t kChunkBytes = size_t{4} << 20;

std::span<const std::byte> Front(std::span<const std::byte> bytes, size_t at_most) {
  return bytes.first(std::min(bytes.size(), at_most));
}

Piece PartOf(Piece piece, int64_t first, int64_t count) {
  const int64_t size = SizeOf(piece.dtype);
  if (!piece.make) piece.bytes = piece.bytes.subspan(first * size, count * size);
  piece.first += first;
  piece.count = count;
  return piece;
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
  for (const Piece& piece : pieces) count += piece.elements();
  return count;
}

StoredTensor StoredTensor::Part(int64_t first, int64_t count) const {
  StoredTensor part;
  for (const Piece& piece : pieces) {
    const int64_t skipped = std::clamp<int64_t>(first, 0, piece.elements());
    const int64_t taken = std::min(count, piece.elements() - skipped);
    if (taken > 0) part.pieces.push_back(PartOf(piece, skipped, taken));
    first -= skipped;
    count -= taken;
  }
  return part;
}

Status StoredTensor::Read(DType as,
                          const std::function<Status(std::span<const std::byte>)>& sink) const {
  std::vector<std::byte> made;
  std::vector<std::byte> converted;
  for (const Piece& piece : pieces) {
    MOE_REQUIRE(IsFloat(piece.dtype) == IsFloat(as), piece.dtype, " data cannot be read as ", as);
    const int64_t size = SizeOf(piece.dtype);
    for (int64_t done = 0; done < piece.elements(); done += kChunkBytes / size) {
      const int64_t count = std::min<int64_t>(kChunkBytes / size, piece.elements() - done);
      if (piece.make) {
        made.resize(count * size);
        MOE_RETURN_IF_ERROR(piece.make(piece.first + done, made));
      }
      const std::span<const std::byte> rest = piece.make ? made : piece.bytes.subspan(done * size);
      // The disk reads the next chunk while the sink takes this one.
      if (piece.mapped) Prefetch(Front(rest, 2 * kChunkBytes));
      const std::span<const std::byte> chunk = rest.first(count * size);
      if (piece.dtype != as) {
        converted.resize(count * SizeOf(as));
        Convert(piece.dtype, chunk.data(), as, converted.data(), count);
      }
      MOE_RETURN_IF_ERROR(sink(piece.dtype == as ? chunk : converted));
      if (piece.mapped) DropPages(chunk);
    }
  }
  return OkStatus();
}

}  // namespace moe
