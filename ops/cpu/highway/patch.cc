#include "ops/cpu/highway/patch.h"

#include <algorithm>

#include "ops/cpu/highway/kernels.h"

namespace moe::cpu::highway {
namespace {

// Both factors are widened to f32 in slabs of the depth.
constexpr int64_t kPatchSlab = 256;
// Padded against clashes in the cache.
constexpr int64_t kPatchStride = kPatchSlab + kMaxLanes;
static_assert(Patch::kMaxColumns <= kPatchSlab && Patch::kStripRows <= kMaxPanel);

struct alignas(64) PatchBuffers {
  float packed[Patch::kMaxColumns * (kPatchSlab + 1)];  // [panel][step][column of the panel]
  float unturned[kPatchSlab * Patch::kStripRows];       // [step][line]
  float lines[kMaxPanel * kPatchStride];                // [line][step]
  float sums[Patch::kMaxRows * kPatchStride];           // [row][column]
};

// Some columns of one row of a factor, as it is stored.
struct Piece {
  const std::byte* data;
  int64_t row;
  Range columns;
};

// Calls body(i, piece) for each of the `rows`, and fetches later ones meanwhile.
template <typename Body>
void ForPieces(const PatchFactor& factor, Range rows, Range columns, Body body) {
  constexpr int64_t kBytesAhead = 3072;
  const auto start = [&](int64_t i) {
    const int64_t row = factor.sources ? factor.sources[rows.first + i] : rows.first + i;
    return factor.matrix.data +
           (row * factor.matrix.columns + columns.first) * factor.matrix.element_bytes;
  };
  const int64_t bytes = columns.count * factor.matrix.element_bytes;
  const int64_t ahead = std::min(rows.count, CeilDiv(kBytesAhead, bytes));
  for (int64_t i = -ahead; i < rows.count; ++i) {
    if (i + ahead < rows.count) PrefetchBytes(start(i + ahead), bytes);
    if (i >= 0) body(i, Piece{start(i), rows.first + i, columns});
  }
}

// With its scales, if it has any.
void WidenPiece(const Simd& simd, const matmul::Factor& f, const Piece& piece, float* target) {
  const auto [first, count] = piece.columns;
  WidenAny(simd, piece.data, f.dtype, target, count);
  if (f.scales == nullptr) return;
  const int64_t block = f.scaling.blocked ? int64_t{1} << f.scaling.column_shift : f.columns;
  for (int64_t i = 0; i < count;) {
    const int64_t run = std::min(count - i, block - (first + i) % block);
    const float scale =
        matmul::Factor::FloatAt(f.scales, f.scaling.Index(piece.row, first + i, f.columns));
    for (const int64_t end = i + run; i < end; ++i) target[i] *= scale;
  }
}

// Into buffers.lines.
void LoadLines(const Simd& simd, const PatchFactor& factor, Range lines, Range slab,
               PatchBuffers& buffers) {
  if (factor.matrix.lines_are_rows) {
    ForPieces(factor, lines, slab, [&](int64_t i, const Piece& piece) {
      WidenPiece(simd, factor.matrix, piece, buffers.lines + i * kPatchStride);
    });
    return;
  }
  ForPieces(factor, slab, lines, [&](int64_t k, const Piece& piece) {
    WidenPiece(simd, factor.matrix, piece, buffers.unturned + k * Patch::kStripRows);
  });
  simd.transpose(buffers.unturned, Patch::kStripRows, buffers.lines, kPatchStride, slab.count,
                 lines.count);
}

int64_t PanelFloats(const Simd& simd) { return simd.panel * (kPatchSlab + 1); }

// Into buffers.packed.
void PackSlab(const Simd& simd, const PatchFactor& b, Range columns, Range slab,
              PatchBuffers& buffers) {
  if (!b.matrix.lines_are_rows) {
    const bool direct = b.matrix.dtype == DType::kF32 || b.matrix.dtype == DType::kBF16;
    ForPieces(b, slab, columns, [&](int64_t k, const Piece& piece) {
      if (!direct) WidenPiece(simd, b.matrix, piece, buffers.lines);
      simd.widen_to_panels(direct ? piece.data : reinterpret_cast<const std::byte*>(buffers.lines),
                           direct ? b.matrix.dtype : DType::kF32, buffers.packed + k * simd.panel,
                           PanelFloats(simd), columns.count);
    });
    return;
  }
  for (int64_t first = 0; first < columns.count; first += simd.panel) {
    const int64_t lines = std::min<int64_t>(simd.panel, columns.count - first);
    const int64_t padded = RoundUp(lines, simd.lanes);
    LoadLines(simd, b, {columns.first + first, lines}, slab, buffers);
    // Nothing reads the padding's sums, but denormals in it would be slow.
    std::fill(buffers.lines + lines * kPatchStride, buffers.lines + padded * kPatchStride, 0);
    simd.transpose(buffers.lines, kPatchStride,
                   buffers.packed + first / simd.panel * PanelFloats(simd), simd.panel, padded,
                   slab.count);
  }
}

}  // namespace

int64_t PatchScratchFloats() { return sizeof(PatchBuffers) / sizeof(float); }

void MultiplyPatch(const Simd& simd, const PatchFactor& a, const PatchFactor& b, int64_t depth,
                   const Patch& patch, float* scratch,
                   absl::FunctionRef<void(int64_t row, float* sums)> finish) {
  auto& buffers = *reinterpret_cast<PatchBuffers*>(scratch);
  if (depth == 0) std::fill_n(buffers.sums, patch.rows.count * kPatchStride, 0);
  for (int64_t step = 0; step < depth; step += kPatchSlab) {
    const Range slab{step, std::min(kPatchSlab, depth - step)};
    PackSlab(simd, b, patch.columns, slab, buffers);
    for (int64_t first = 0; first < patch.rows.count; first += Patch::kStripRows) {
      const int64_t rows = std::min(Patch::kStripRows, patch.rows.count - first);
      LoadLines(simd, a, {patch.rows.first + first, rows}, slab, buffers);
      simd.matrix_product({.rows = rows,
                           .columns = patch.columns.count,
                           .depth = slab.count,
                           .a = buffers.lines,
                           .a_row = kPatchStride,
                           .a_step = 1,
                           .b = buffers.packed,
                           .b_step = simd.panel,
                           .b_panel = PanelFloats(simd),
                           .c = buffers.sums + first * kPatchStride,
                           .c_row = kPatchStride,
                           .accumulate = step > 0});
    }
  }
  for (int64_t i = 0; i < patch.rows.count; ++i) {
    finish(patch.rows.first + i, buffers.sums + i * kPatchStride);
  }
}

void WidenAny(const Simd& simd, const std::byte* source, DType dtype, float* target,
              int64_t count) {
  if (IsFp8(dtype)) return simd.decode(source, dtype, 1, target, count);
  if (dtype == DType::kF16) return Convert(dtype, source, DType::kF32, target, count);
  simd.widen(source, dtype, target, count);
}

}  // namespace moe::cpu::highway
