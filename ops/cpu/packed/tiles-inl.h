// PackedSimd::tiles. A lane is a row of x and each quad of weights is broadcast, so a whole group
// is summed in integers before it is scaled. Highway includes this once for each target.

#if defined(MOE_OPS_CPU_PACKED_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MOE_OPS_CPU_PACKED_TILES_INL_H_
#undef MOE_OPS_CPU_PACKED_TILES_INL_H_
#else
#define MOE_OPS_CPU_PACKED_TILES_INL_H_
#endif

#include "ops/cpu/packed/quads-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moe::cpu::highway::HWY_NAMESPACE {

constexpr int kGroupQuads = kPackedGroup / 4;

// One group of a vector of rows.
struct GroupOfRows {
  int32_t quads[kGroupQuads][kLanes];
  int32_t start[kLanes];  // Of the partial sum, for 4-bit weights.
  float scales[kLanes];
};

// Where a quad of a group lies in a QuantisedRow, and in a row of weights as it is multiplied.
HWY_INLINE int64_t QuadStart(bool nibbles, int64_t groups, int64_t group, int64_t quad) {
  if (!nibbles) return group * kPackedGroup + 4 * quad;
  return ((quad >> 2) * groups + group) * (kPackedGroup / 2) + 4 * (quad & 3);
}

// [vector of rows][group]
inline void WriteGroups(const PackedProduct& product, GroupOfRows* x) {
  const int64_t groups = product.depth / kPackedGroup, vectors = CeilDiv(product.rows, kLanes);
  const bool nibbles = product.packing != Packing::kInt8;
  // Nothing reads the sums of the lanes that are left over, but denormals in them would be slow.
  std::memset(x + (vectors - 1) * groups, 0, groups * sizeof(GroupOfRows));
  for (int64_t index = 0; index < product.rows; ++index) {
    const QuantisedRow row(product, index);
    for (int64_t group = 0; group < groups; ++group) {
      GroupOfRows& target = x[index / kLanes * groups + group];
      target.scales[index % kLanes] = row.scales[group];
#pragma GCC unroll 8
      for (int quad = 0; quad < kGroupQuads; ++quad) {
        std::memcpy(&target.quads[quad][index % kLanes],
                    row.codes + QuadStart(nibbles, groups, group, quad), 4);
      }
    }
  }
  for (int64_t index = 0; nibbles && index < vectors * groups; ++index) {
    Ints start = hn::Zero(kInts);
    for (const auto& quads : x[index].quads) {
      start = AddOffset(start, product.packing, ReadQuads(quads));
    }
    WriteQuads(start, x[index].start);
  }
}

// Rows of weights with a byte for each, and their scales as floats.
struct WeightTile {
  // What is not so already goes to the spare part of the product's scratch memory.
  template <Packing kPacking>
  HWY_INLINE WeightTile(const WeightRows<kPacking>& rows, std::byte* spare)
      : groups(rows.groups), scales(reinterpret_cast<float*>(spare)) {
    constexpr int64_t kScaleBytes = WeightRows<kPacking>::kScaleBytes;
    upcoming = reinterpret_cast<uintptr_t>(rows.codes[0]) + kPackedColumns * rows.bytes;
    for (int64_t j = 0; j < kPackedColumns; ++j) {
      for (int64_t group = 0; group < groups; ++group) {
        scales[j * groups + group] = ReadScale<kPacking>(rows.scales[j] + group * kScaleBytes);
      }
      codes[j] = rows.codes[j];
      if constexpr (kPacking != Packing::kInt8) {
        std::byte* const target = spare + (j + 1) * groups * kPackedGroup;
        for (int64_t wanted = 0; wanted < rows.bytes; wanted += kVectorBytes) {
          const int64_t first = VectorStart(wanted, rows.bytes);
          const Ints both = ReadQuads(rows.codes[j] + first);
          WriteQuads(LowNibbles<kPacking>(both), target + first);
          WriteQuads(HighNibbles<kPacking>(both), target + rows.bytes + first);
        }
        codes[j] = target;
      }
    }
  }

  int64_t groups;
  float* scales;  // [column][group]
  const std::byte* codes[kPackedColumns];
  uintptr_t upcoming;  // The codes of the next tile. They need not exist.
};

using TileSums = float[kPackedColumns][2 * kLanes];

template <bool kNibbles, int kVectors>
HWY_NOINLINE void PackedTile(const WeightTile& tile, const GroupOfRows* x, TileSums& sums) {
  const WeightTile weights = tile;
  const int64_t groups = weights.groups;
  std::memset(sums, 0, sizeof(sums));
  for (int64_t group = 0; group < groups; ++group) {
    constexpr int64_t kLines = kNibbles ? 1 : 2;
    for (int64_t line = 0; line < kLines; ++line) {
      Prefetch(weights.upcoming + (group * kLines + line) * 64);
    }
    Ints dots[kPackedColumns * kVectors];
#pragma GCC unroll 8
    for (int n = 0; n < kPackedColumns * kVectors; ++n) {
      dots[n] = kNibbles ? ReadQuads(x[n % kVectors * groups + group].start) : hn::Zero(kInts);
    }
    // Unrolled, the sums would be regrouped and no longer fit the registers.
#pragma GCC unroll 1
    for (int64_t quad = 0; quad < kGroupQuads; ++quad) {
      const int64_t first = QuadStart(kNibbles, groups, group, quad);
#pragma GCC unroll 8
      for (int n = 0; n < kPackedColumns * kVectors; ++n) {
        int32_t bytes = 0;
        std::memcpy(&bytes, weights.codes[n / kVectors] + first, sizeof(bytes));
        const Ints w = hn::Set(kInts, bytes);
        const Ints rows = ReadQuads(x[n % kVectors * groups + group].quads[quad]);
        dots[n] = kNibbles ? AddSmall(dots[n], w, rows) : hn::Add(dots[n], DotQuads(w, rows));
      }
    }
#pragma GCC unroll 8
    for (int n = 0; n < kPackedColumns * kVectors; ++n) {
      const int64_t j = n / kVectors, i = n % kVectors;
      const Vector scales =
          hn::Mul(Splat(weights.scales[j * groups + group]), Read(x[i * groups + group].scales));
      const Vector values = hn::ConvertTo(kFloats, kNibbles ? Total(dots[n]) : dots[n]);
      Write(hn::MulAdd(values, scales, Read(&sums[j][i * kLanes])), &sums[j][i * kLanes]);
    }
  }
}

template <Packing kPacking>
HWY_NOINLINE void PackedTiles(const PackedProduct& product) {
  constexpr bool kNibbles = kPacking != Packing::kInt8;
  constexpr int64_t kRows = int64_t{2} * kLanes;
  auto* const x =
      reinterpret_cast<GroupOfRows*>(product.scratch + PackedProduct::SpareBytes(product.depth));
  WriteGroups(product, x);
  for (int part = 0; part < product.parts; ++part) {
    for (int64_t column = 0; column < product.columns; column += kPackedColumns) {
      const WeightRows<kPacking> weights(product, part, column);
      const WeightTile tile(weights, product.scratch);
      for (int64_t row = 0; row < product.rows; row += kRows) {
        const int64_t rows = std::min(kRows, product.rows - row);
        alignas(kVectorBytes) TileSums sums;
        (rows > kLanes ? PackedTile<kNibbles, 2>
                       : PackedTile<kNibbles, 1>)(tile, x + row / kLanes * tile.groups, sums);
        float* target = product.sums + row * product.sums_row + part * product.columns + column;
        for (int64_t i = 0; i < rows; ++i, target += product.sums_row) {
#pragma GCC unroll 4
          for (int j = 0; j < kPackedColumns; ++j) {
            if (j < weights.count) target[j] = sums[j][i];
          }
        }
      }
    }
  }
}

inline void RunPackedTiles(const PackedProduct& product) {
  if (product.packing == Packing::kInt8) return PackedTiles<Packing::kInt8>(product);
  if (product.packing == Packing::kInt4) return PackedTiles<Packing::kInt4>(product);
  PackedTiles<Packing::kMxfp4>(product);
}

}  // namespace moe::cpu::highway::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
