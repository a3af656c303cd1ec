#pragma once

// Attention of a few neighbouring rows to one key head, by an online softmax over blocks of keys.

#include <span>

#include "absl/functional/function_ref.h"
#include "ops/cpu/highway/kernels.h"

namespace moe::cpu::highway {

// From the head that is being moved to the one that is being prefetched.
inline constexpr int64_t kHeadsAhead = 6;

struct AttentionShape {
  int64_t head_size;
  int64_t group;  // Query heads for each key head.
  float scale;
  int64_t value_size = head_size;  // At most that.

  // The most rows of a tile.
  int64_t TileRows() const;
  int64_t ScratchFloats() const;
};

// Keys and values of consecutive positions, an even distance apart. Values may be their keys'
// start.
struct KeyRun {
  const std::byte* keys;
  const std::byte* values;
  int64_t stride;  // In elements.
  int64_t count;   // At least 1.
  int64_t value_stride = stride;
};

struct VisibleKeys {
  int32_t first, last;
};

// Rows of one sequence, laid out as in the operand `sequences`.
struct RowSpan {
  int32_t first, rows;
};

struct AttentionTile {
  int64_t first_row, rows;
  int64_t key_head;
  absl::FunctionRef<VisibleKeys(int64_t row)> visible_from;
  // Asked only for positions within the span of what the rows see.
  absl::FunctionRef<KeyRun(int32_t position)> run_at;
  const Tensor* sinks = nullptr;  // The op's operand, which may be absent.
};

// Reads the queries from op.in(0), and writes op.out() and, if it is present, the log-sums in
// op.out(1). Keys and values have the same type.
void Attend(const Launch& op, const AttentionShape& shape, const AttentionTile& tile,
            float* scratch);

// Calls body(span, key head, lane) for each tile of the `sequences`. It needs a RowSpan of
// op.shared() for each row.
void ForTiles(const Launch& op, const AttentionShape& shape, std::span<const RowSpan> sequences,
              absl::FunctionRef<void(RowSpan span, int64_t key_head, int lane)> body);

// The operand `sequences` of a paged op.
inline std::span<const RowSpan> SequencesOf(const Launch& op) {
  return {op.in(5).as<const RowSpan>(), static_cast<size_t>(op.in(5).rows().Live())};
}

}  // namespace moe::cpu::highway
