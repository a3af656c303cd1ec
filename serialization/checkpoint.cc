#include "serialization/checkpoint.h"

#include <algorithm>

#include "serialization/mapped_file.h"

namespace moe {
namespace {

constexpr size_t kChunkBytes = size_t{4} << 20;
// Pieces shorter than this are joined, since each call of a sink may wait for a device.
constexpr size_t kSmallBytes = size_t{64} << 10;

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

// Hands pieces to a sink, in one type and in chunks of a useful size.
class Reader {
 public:
  using Sink = std::function<Status(std::span<const std::byte>)>;

  Reader(DType as, const Sink& sink) : as_(as), sink_(sink) {}

  Status Stream(const Piece& piece) {
    MOE_RETURN_IF_ERROR(Flush());
    const int64_t size = SizeOf(piece.dtype);
    for (int64_t done = 0; done < piece.elements(); done += kChunkBytes / size) {
      const int64_t count = std::min<int64_t>(kChunkBytes / size, piece.elements() - done);
      // The disk reads the next chunk while the sink takes this one.
      if (piece.mapped) Prefetch(Front(piece.bytes.subspan(done * size), 2 * kChunkBytes));
      MOE_ASSIGN_OR_RETURN(const auto chunk, Fetch(piece, done, count));
      MOE_RETURN_IF_ERROR(sink_(Converted(piece.dtype, chunk)));
      if (piece.mapped) DropPages(chunk);
    }
    return OkStatus();
  }

  Status Join(const Piece& piece) {
    if (piece.elements() == 0) return OkStatus();
    MOE_ASSIGN_OR_RETURN(const auto whole, Fetch(piece, 0, piece.elements()));
    const std::span<const std::byte> bytes = Converted(piece.dtype, whole);
    joined_.insert(joined_.end(), bytes.begin(), bytes.end());
    if (piece.mapped) dropper_.Drop(whole);
    return joined_.size() < kSmallBytes ? OkStatus() : Flush();
  }

  Status Flush() {
    if (!joined_.empty()) MOE_RETURN_IF_ERROR(sink_(joined_));
    joined_.clear();
    return OkStatus();
  }

 private:
  StatusOr<std::span<const std::byte>> Fetch(const Piece& piece, int64_t first, int64_t count) {
    const int64_t size = SizeOf(piece.dtype);
    if (!piece.make) return piece.bytes.subspan(first * size, count * size);
    made_.resize(count * size);
    MOE_RETURN_IF_ERROR(piece.make(piece.first + first, made_));
    return made_;
  }

  std::span<const std::byte> Converted(DType from, std::span<const std::byte> bytes) {
    if (from == as_) return bytes;
    const int64_t count = std::ssize(bytes) / SizeOf(from);
    converted_.resize(count * SizeOf(as_));
    Convert(from, bytes.data(), as_, converted_.data(), count);
    return converted_;
  }

  const DType as_;
  const Sink& sink_;
  std::vector<std::byte> made_;
  std::vector<std::byte> converted_;
  std::vector<std::byte> joined_;
  PageDropper dropper_;
};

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
  Reader reader(as, sink);
  for (const Piece& piece : pieces) {
    MOE_REQUIRE(IsFloat(piece.dtype) == IsFloat(as), piece.dtype, " data cannot be read as ", as);
    const bool small = piece.elements() * SizeOf(piece.dtype) < kSmallBytes;
    MOE_RETURN_IF_ERROR(small && pieces.size() > 1 ? reader.Join(piece) : reader.Stream(piece));
  }
  return reader.Flush();
}

}  // namespace moe
