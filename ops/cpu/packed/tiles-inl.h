// PackedSimd::tiles. A lane is a row of x and each quad of weights is broadcast, so a whole group
// is summed in integers before it is scaled. Highway includes this once for each target.

#if defined(MOE_OPS_CPU_PACKED_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MOE_OPS_CPU_PACKED_TILES_INL_H_
#undef MOE_OPS_CPU_PACKED_TILES_INL_H_
#else
#define MOE_OPS_CPU_PACKED_TILES_INL_H_
#endif

#include "ops/cpu/highway/elementwise-inl.h"
#include "ops/cpu/packed/quads-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moe::cpu::highway::HWY_NAMESPACE {

constexpr int kGroupQuads = kPackedGroup / 4;

// One group of a vector of rows.
struct GroupOfRows {
  int32_t quads[kGroupQuads][kLanes];
  int32_t start[kLanes];  // Of the partial sum, for codes with an offset.
  float scales[kLanes];
};

// `pairs` has two elements of a row in each lane. For 4-bit weights the even elements fill the
// first half of the quads, as the low nibbles do.
HWY_INLINE void QuantiseLanes(Packing packing, const float* pairs, GroupOfRows& target) {
  const bool nibbles = packing != Packing::kInt8;
  Vector values[kPackedGroup];
  for (int64_t pair = 0; pair < kPackedGroup / 2; ++pair) {
    const Ints both = hn::BitCast(kInts, Read(pairs + pair * kLanes));
    values[nibbles ? pair : 2 * pair] = Evens(both);
    values[nibbles ? kPackedGroup / 2 + pair : 2 * pair + 1] = Odds(both);
  }
  const Vector largest = hn::BitCast(kFloats, LargestBits(values));
  const Vector factors = FactorsOf(largest);
  Ints start = hn::Zero(kInts);
  for (int quad = 0; quad < kGroupQuads; ++quad) {
    auto codes = hn::Zero(kWords);
#pragma GCC unroll 4
    for (int byte = 0; byte < 4; ++byte) {
      const Ints code = hn::NearestInt(hn::Mul(values[4 * quad + byte], factors));
      codes = hn::Or(hn::ShiftRight<8>(codes), hn::ShiftLeft<24>(hn::BitCast(kWords, code)));
    }
    WriteQuads(hn::BitCast(kInts, codes), target.quads[quad]);
    start = AddOffset(start, packing, hn::BitCast(kInts, codes));
  }
  WriteQuads(start, target.start);
  Write(hn::Div(largest, Splat(DivisorOf(packing))), target.scales);
}

// [vector of rows][group]. The lanes that are left over repeat the last row.
inline void WriteGroups(const PackedProduct& product, GroupOfRows* x) {
  constexpr int kPairCount = kPackedGroup / 2;
  for (int64_t first = 0; first < product.rows; first += kLanes) {
    // This vector's rows, and the next one's.
    const Bf16* starts[2 * kLanes];
    for (int i = 0; i < 2 * kLanes; ++i) {
      starts[i] = RowOf(product, std::min(first + i, product.rows - 1));
    }
    for (int64_t step = 0; step < product.depth; step += kPackedGroup) {
      alignas(kVectorBytes) float rows[kLanes * kPairCount], pairs[kPairCount * kLanes];
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        PrefetchFar(reinterpret_cast<uintptr_t>(starts[kLanes + lane] + step));
        std::memcpy(rows + lane * kPairCount, starts[lane] + step, kPackedGroup * sizeof(Bf16));
      }
      Transpose(rows, kPairCount, pairs, kLanes, kLanes, kPairCount);
      QuantiseLanes(product.packing, pairs, *x++);
    }
  }
}

// Rows of weights with a byte for each, and their scales as floats.
struct WeightTile {
  // What is not so already goes to the spare part of the product's scratch memory.
  template <Packing kPacking>
  HWY_INLINE WeightTile(const WeightRows<kPacking>& rows, std::byte* spare)
      : groups(rows.groups),
        scales(reinterpret_cast<float*>(spare)),
        upcoming(reinterpret_cast<uintptr_t>(rows.codes[0]) + kPackedColumns * rows.bytes) {
    for (int64_t j = 0; j < kPackedColumns; ++j) {
      WidenScales<kPacking>(rows.scales[j], scales + j * groups);
      Prefetch(reinterpret_cast<uintptr_t>(rows.scales[j]) +
               2 * kPackedColumns * groups * WeightRows<kPacking>::kScaleBytes);
      codes[j] = rows.codes[j];
      if constexpr (OffsetOf(kPacking) != 0) {
        std::byte* const target = spare + (j + 1) * groups * kPackedGroup;
        OffsetCodes<kPacking>(rows.codes[j], rows.bytes, target);
        codes[j] = target;
      }
    }
  }

  template <Packing kPacking>
  HWY_INLINE void WidenScales(const std::byte* source, float* target) const {
    if constexpr (kPacking != Packing::kMxfp4) return Widen(source, DType::kBF16, target, groups);
    for (int64_t i = 0; i < groups; ++i) target[i] = ReadScale<kPacking>(source + i);
  }

  // All low nibbles come before the high ones.
  template <Packing kPacking>
  static HWY_INLINE void OffsetCodes(const std::byte* source, int64_t bytes, std::byte* target) {
    for (int64_t wanted = 0; wanted < bytes; wanted += kVectorBytes) {
      const int64_t first = VectorStart(wanted, bytes);
      const Ints quads = ReadQuads(source + first);
      if constexpr (kPacking == Packing::kInt8) {
        WriteQuads(WholeBytes(quads), target + first);
      } else {
        WriteQuads(LowNibbles<kPacking>(quads), target + first);
        WriteQuads(HighNibbles<kPacking>(quads), target + bytes + first);
      }
    }
  }

  int64_t groups;
  float* scales;  // [column][group]
  const std::byte* codes[kPackedColumns];
  uintptr_t upcoming;  // The codes of the next tile. They need not exist.
};

// Vectors of rows that are multiplied together.
constexpr int kPackedVectors = kVnni ? 3 : 2;
// Unrolled, sums by two instructions would be regrouped and no longer fit the registers.
constexpr int kUnrolledQuads = kVnni ? kGroupQuads : 1;
constexpr int64_t kTileSumsRow = PackedProduct::kMaxTiledRows;

// `sums` is [column][kTileSumsRow].
template <bool kNibbles, int kVectors>
HWY_NOINLINE void PackedTile(const WeightTile& tile, const GroupOfRows* x, float* sums) {
  constexpr bool kOffset = kNibbles || kVnni;
  constexpr int kSums = kPackedColumns * kVectors;
  constexpr int64_t kGroupStride = kNibbles ? kPackedGroup / 2 : kPackedGroup;
  const WeightTile weights = tile;
  const int64_t groups = weights.groups;
  const int64_t second_half = (kNibbles ? groups : 1) * (kPackedGroup / 2);
  Vector totals[kSums];
#pragma GCC unroll 12
  for (Vector& total : totals) total = Splat(0);
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t line = 0; line < kPackedColumns * kGroupStride; line += 64) {
      Prefetch(weights.upcoming + group * kPackedColumns * kGroupStride + line);
    }
    Ints dots[kSums];
#pragma GCC unroll 12
    for (int n = 0; n < kSums; ++n) {
      dots[n] = kOffset ? ReadQuads(x[n % kVectors * groups + group].start) : hn::Zero(kInts);
    }
#pragma GCC unroll kUnrolledQuads
    for (int64_t quad = 0; quad < kGroupQuads; ++quad) {
      const int64_t first = group * kGroupStride + (quad >> 2) * second_half + 4 * (quad & 3);
#pragma GCC unroll 12
      for (int n = 0; n < kSums; ++n) {
        int32_t bytes = 0;
        std::memcpy(&bytes, weights.codes[n / kVectors] + first, sizeof(bytes));
        const Ints w = hn::Set(kInts, bytes);
        const Ints rows = ReadQuads(x[n % kVectors * groups + group].quads[quad]);
        dots[n] = kOffset ? AddSmall(dots[n], w, rows) : hn::Add(dots[n], DotQuads(w, rows));
      }
    }
#pragma GCC unroll 12
    for (int n = 0; n < kSums; ++n) {
      const Vector scales = hn::Mul(Splat(weights.scales[n / kVectors * groups + group]),
                                    Read(x[n % kVectors * groups + group].scales));
      const Vector values = hn::ConvertTo(kFloats, kOffset ? Total(dots[n]) : dots[n]);
      totals[n] = hn::MulAdd(values, scales, totals[n]);
    }
  }
#pragma GCC unroll 12
  for (int n = 0; n < kSums; ++n) {
    Write(totals[n], sums + n / kVectors * kTileSumsRow + n % kVectors * kLanes);
  }
}

// All `vectors` of rows, in tiles that avoid a last one of a single vector.
template <bool kNibbles>
HWY_INLINE void PackedColumns(const WeightTile& tile, const GroupOfRows* x, int64_t vectors,
                              float* sums) {
  for (int64_t done = 0; done < vectors;) {
    const int64_t left = vectors - done;
    const auto multiply = left == 1                ? PackedTile<kNibbles, 1>
                          : left == 2 || left == 4 ? PackedTile<kNibbles, 2>
                                                   : PackedTile<kNibbles, kPackedVectors>;
    multiply(tile, x + done * tile.groups, sums + done * kLanes);
    done += left == 2 || left == 4 ? 2 : kPackedVectors;
  }
}

template <Packing kPacking>
HWY_NOINLINE void PackedTiles(const PackedProduct& product) {
  auto* const x =
      reinterpret_cast<GroupOfRows*>(product.scratch + PackedProduct::SpareBytes(product.depth));
  WriteGroups(product, x);
  for (int part = 0; part < product.parts; ++part) {
    for (int64_t column = 0; column < product.columns; column += kPackedColumns) {
      const WeightRows<kPacking> weights(product, part, column);
      alignas(kVectorBytes) float sums[kPackedColumns * kTileSumsRow];
      PackedColumns<kPacking != Packing::kInt8>(WeightTile(weights, product.scratch), x,
                                                CeilDiv(product.rows, kLanes), sums);
      Transpose(sums, kTileSumsRow, product.sums + part * product.columns + column,
                product.sums_row, weights.count, product.rows);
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
