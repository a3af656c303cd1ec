// Each thread takes a patch of one group's result at a time. Both factors are widened to f32 in
// slabs of the depth, so one inner product serves every type and transpose.

#include <algorithm>
#include <array>
#include <span>

#include "ops/base/fp8.h"
#include "ops/cpu/matmul/kernels.h"

namespace moe::cpu {
namespace {

using highway::Simd;
using matmul::Factor;

// A packed slab of B stays in the second cache, while A passes through the first in strips.
constexpr int64_t kMatmulRows = 192;
constexpr int64_t kMatmulColumns = 256;
constexpr int64_t kMatmulSlab = 256;
constexpr int64_t kMatmulStrip = 8 * highway::kTileRows;
// Strides are padded against clashes in the cache.
constexpr int64_t kMatmulStride = kMatmulSlab + highway::kMaxLanes;
static_assert(kMatmulColumns == kMatmulSlab && kMatmulStrip <= highway::kMaxPanel);

struct alignas(64) MatmulScratch {
  float packed[kMatmulColumns * (kMatmulSlab + 1)];  // [panel][step][column of the panel]
  float lines[highway::kMaxPanel * kMatmulStride];   // [line][step]
  float unturned[kMatmulSlab * kMatmulStrip];        // [step][line]
  float sums[kMatmulRows * kMatmulStride];           // [row][column]
};

struct PatchedGroup {
  matmul::Group group;
  int index;
  int64_t first_patch;
};

constexpr std::array<float, 256> CodeValues(DType fp8) {
  std::array<float, 256> values{};
  for (int code = 0; code < 256; ++code) values[code] = Fp8ToFloat(code, fp8);
  return values;
}

void WidenAny(const Simd& simd, const std::byte* source, DType dtype, float* target,
              int64_t count) {
  static constexpr std::array kCodes = {CodeValues(DType::kE4M3), CodeValues(DType::kE5M2)};
  if (IsFp8(dtype)) {
    const auto& values = kCodes[dtype == DType::kE4M3 ? 0 : 1];
    for (int64_t i = 0; i < count; ++i) target[i] = values[static_cast<uint8_t>(source[i])];
  } else if (dtype == DType::kF16) {
    Convert(dtype, source, DType::kF32, target, count);
  } else {
    simd.widen(source, dtype, target, count);
  }
}

// The values that follow one another in memory from this one on.
void WidenFactor(const Simd& simd, const Factor& f, int64_t line, int64_t depth, float* target,
                 int64_t count) {
  WidenAny(simd, f.data + f.Index(line, depth) * f.element_bytes, f.dtype, target, count);
  if (f.scales == nullptr) return;
  const int64_t first = f.lines_are_rows ? depth : line;
  const int64_t block = f.scaling.blocked ? int64_t{1} << f.scaling.column_shift : f.columns;
  for (int64_t i = 0; i < count;) {
    const int64_t run = std::min(count - i, block - (first + i) % block);
    const float scale = f.lines_are_rows ? f.ScaleAt(line, depth + i) : f.ScaleAt(line + i, depth);
    for (const int64_t end = i + run; i < end; ++i) target[i] *= scale;
  }
}

// Some lines or depths of a factor.
struct Range {
  int64_t first, count;
};

class PatchProduct {
 public:
  PatchProduct(const Simd& simd, MatmulScratch& scratch, Range rows, Range columns)
      : simd_(simd), scratch_(scratch), rows_(rows), columns_(columns) {}

  void Multiply(const Factor& a, const Factor& b, int64_t depth) const {
    if (depth == 0) std::fill_n(scratch_.sums, rows_.count * kMatmulStride, 0);
    for (int64_t step = 0; step < depth; step += kMatmulSlab) {
      const Range slab{step, std::min(kMatmulSlab, depth - step)};
      Pack(b, slab);
      for (int64_t first = 0; first < rows_.count; first += kMatmulStrip) {
        const int64_t rows = std::min(kMatmulStrip, rows_.count - first);
        LoadLines(a, {rows_.first + first, rows}, slab);
        simd_.matrix_product({.rows = rows,
                              .columns = columns_.count,
                              .depth = slab.count,
                              .a = scratch_.lines,
                              .a_row = kMatmulStride,
                              .a_step = 1,
                              .b = scratch_.packed,
                              .b_step = simd_.panel,
                              .b_panel = PanelFloats(),
                              .c = scratch_.sums + first * kMatmulStride,
                              .c_row = kMatmulStride,
                              .accumulate = step > 0});
      }
    }
  }

  void Finish(const Call& call, const matmul::Group& g, Blend blend) const {
    const Tensor& c = call.inputs[matmul::kC];
    const Tensor& d = call.outputs[0];
    for (int64_t row = 0; row < rows_.count; ++row) {
      float* const sums = scratch_.sums + row * kMatmulStride;
      const int64_t at = g.start.d + (rows_.first + row) * g.n + columns_.first;
      if (blend.alpha != 1) simd_.scale(sums, blend.alpha, columns_.count);
      if (blend.beta != 0) {
        WidenAny(simd_, c.as<std::byte>() + at * SizeOf(c.dtype), c.dtype, scratch_.lines,
                 columns_.count);
        simd_.add_scaled(sums, scratch_.lines, blend.beta, columns_.count);
      }
      std::byte* const target = d.as<std::byte>() + at * SizeOf(d.dtype);
      if (d.dtype == DType::kF16) {
        Convert(DType::kF32, sums, d.dtype, target, columns_.count);
      } else {
        simd_.narrow(sums, d.dtype, target, columns_.count);
      }
    }
  }

 private:
  int64_t PanelFloats() const { return simd_.panel * (kMatmulSlab + 1); }

  // Into scratch_.lines.
  void LoadLines(const Factor& f, Range lines, Range slab) const {
    if (f.lines_are_rows) {
      for (int64_t i = 0; i < lines.count; ++i) {
        WidenFactor(simd_, f, lines.first + i, slab.first, scratch_.lines + i * kMatmulStride,
                    slab.count);
      }
      return;
    }
    for (int64_t k = 0; k < slab.count; ++k) {
      WidenFactor(simd_, f, lines.first, slab.first + k, scratch_.unturned + k * kMatmulStrip,
                  lines.count);
    }
    simd_.transpose(scratch_.unturned, kMatmulStrip, scratch_.lines, kMatmulStride, slab.count,
                    lines.count);
  }

  void Pack(const Factor& b, Range slab) const {
    if (!b.lines_are_rows) {
      for (int64_t k = 0; k < slab.count; ++k) {
        WidenFactor(simd_, b, columns_.first, slab.first + k, scratch_.lines, columns_.count);
        simd_.widen_to_panels(reinterpret_cast<const std::byte*>(scratch_.lines), DType::kF32,
                              scratch_.packed + k * simd_.panel, PanelFloats(), columns_.count);
      }
      return;
    }
    for (int64_t first = 0; first < columns_.count; first += simd_.panel) {
      const int64_t lines = std::min<int64_t>(simd_.panel, columns_.count - first);
      const int64_t padded = RoundUp(lines, simd_.lanes);
      LoadLines(b, {columns_.first + first, lines}, slab);
      // Nothing reads the padding's sums, but denormals in it would be slow.
      std::fill(scratch_.lines + lines * kMatmulStride, scratch_.lines + padded * kMatmulStride, 0);
      simd_.transpose(scratch_.lines, kMatmulStride,
                      scratch_.packed + first / simd_.panel * PanelFloats(), simd_.panel, padded,
                      slab.count);
    }
  }

  const Simd& simd_;
  MatmulScratch& scratch_;
  Range rows_;
  Range columns_;
};

}  // namespace

int64_t HighwayMatmulWorkspace(int groups, int threads) {
  return threads * int64_t{sizeof(MatmulScratch)} + groups * int64_t{sizeof(PatchedGroup)};
}

int64_t HighwayMatmul(const matmul::Layout& layout, const Call& call, ThreadPool& pool,
                      const Simd& simd) {
  auto* const scratch = static_cast<MatmulScratch*>(call.workspace);
  auto* const groups = reinterpret_cast<PatchedGroup*>(scratch + pool.threads());
  PatchedGroup* last = groups;
  int64_t patches = 0;
  const int64_t end = layout.ForEachGroup([&](int index, const matmul::Group& g) {
    *last++ = {g, index, patches};
    patches += CeilDiv(g.m, kMatmulRows) * CeilDiv(g.n, kMatmulColumns);
  });

  const Factor a = FactorOf(layout.form, call, matmul::kA);
  const Factor b = FactorOf(layout.form, call, matmul::kB);
  pool.Run(patches, [&](int64_t patch, int lane) {
    const auto& [g, index, first_patch] =
        *(std::ranges::upper_bound(groups, last, patch, {}, &PatchedGroup::first_patch) - 1);
    const int64_t across = CeilDiv(g.n, kMatmulColumns);
    const int64_t row = (patch - first_patch) / across * kMatmulRows;
    const int64_t column = (patch - first_patch) % across * kMatmulColumns;
    const PatchProduct product(simd, scratch[lane], {row, std::min(kMatmulRows, g.m - row)},
                               {column, std::min(kMatmulColumns, g.n - column)});
    product.Multiply(a.AsA(g), b.AsB(g), g.k);
    product.Finish(call, g, Blend(call, index));
  });
  return end;
}

}  // namespace moe::cpu
