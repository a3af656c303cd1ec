#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <span>
#include <string_view>

#include "ops/base/dtype.h"

namespace moe {

inline constexpr int kMaxRank = 6;

// The extents of a dense row-major tensor, held inline.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<int64_t> extents) : Dims(std::span(extents.begin(), extents.end())) {}
  // `extents` has at most kMaxRank entries.
  explicit Dims(std::span<const int64_t> extents) : rank_(static_cast<int>(extents.size())) {
    std::ranges::copy(extents, extents_.begin());
  }

  int rank() const { return rank_; }
  int64_t operator[](int axis) const { return extents_[axis]; }
  int64_t& operator[](int axis) { return extents_[axis]; }
  const int64_t* begin() const { return extents_.data(); }
  const int64_t* end() const { return extents_.data() + rank_; }

  // The product of the extents from `first_axis` on.
  int64_t Count(int first_axis = 0) const {
    int64_t count = 1;
    for (int axis = first_axis; axis < rank_; ++axis) count *= extents_[axis];
    return count;
  }

  friend bool operator==(const Dims&, const Dims&) = default;

 private:
  std::array<int64_t, kMaxRank> extents_{};
  int rank_ = 0;
};

// A size that a graph leaves open.
enum class Symbol : uint8_t {
  kNone,
  kTokens,        // Rows of a step.
  kSequences,     // Sequences that those rows belong to.
  kOutputs,       // Rows whose logits are wanted.
  kPages,         // Pages of the KV cache.
  kTableEntries,  // Entries of the page table.
  // Rows set aside for each rank in an exchange: the bound on a chunk's tokens, which all ranks
  // share. Alone among the symbols it has no live count.
  kCapacity,
  kFirstChunk,  // The tokens of each chunk, when a plan splits them.
};
inline constexpr int kMaxChunks = 8;
inline constexpr int kSymbolCount = static_cast<int>(Symbol::kFirstChunk) + kMaxChunks;

constexpr Symbol ChunkSymbol(int chunk) {
  return static_cast<Symbol>(static_cast<int>(Symbol::kFirstChunk) + chunk);
}

std::string_view NameOf(Symbol symbol);
std::optional<Symbol> ParseSymbol(std::string_view name);

// A value for each symbol. All start at 1, which kNone must keep.
class Sizes {
 public:
  Sizes() { values_.fill(1); }
  int64_t operator[](Symbol symbol) const { return values_[static_cast<int>(symbol)]; }
  int64_t& operator[](Symbol symbol) { return values_[static_cast<int>(symbol)]; }

 private:
  std::array<int64_t, kSymbolCount> values_;
};

// The type of a graph's value. Only the leading axis can be open: its extent is dims[0] times the
// size of `symbol`. So the rows of eight experts a token are {f32, {8, width}, kTokens}.
struct TensorType {
  DType dtype = DType::kF32;
  Dims dims;
  Symbol symbol = Symbol::kNone;

  Dims Resolve(const Sizes& sizes) const {
    Dims resolved = dims;
    resolved[0] *= sizes[symbol];
    return resolved;
  }
  int64_t Bytes(const Sizes& sizes = {}) const { return Resolve(sizes).Count() * SizeOf(dtype); }

  bool SameRows(const TensorType& other) const {
    return symbol == other.symbol && dims[0] == other.dims[0];
  }
  // A matrix with these rows.
  TensorType WithColumns(DType element, int64_t columns) const {
    return {element, {dims[0], columns}, symbol};
  }

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

// "[4, 64]" and "bf16[8*tokens, 64]"
std::ostream& operator<<(std::ostream& out, const Dims& dims);
std::ostream& operator<<(std::ostream& out, const TensorType& type);

}  // namespace moe
