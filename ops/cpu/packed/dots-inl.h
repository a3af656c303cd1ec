// PackedSimd::dots. Codes pass from memory through the registers once, so few rows take about as
// long as reading them does. Highway includes this once for each target.

#if defined(MOE_OPS_CPU_PACKED_DOTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MOE_OPS_CPU_PACKED_DOTS_INL_H_
#undef MOE_OPS_CPU_PACKED_DOTS_INL_H_
#else
#define MOE_OPS_CPU_PACKED_DOTS_INL_H_
#endif

#include "ops/cpu/packed/quads-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moe::cpu::highway::HWY_NAMESPACE {

// Rounds a group to multiples of a scale, and gives its largest magnitude. With `split` its even
// elements go to `first` and its odd ones to `second`, as the nibbles of bytes pair with them;
// otherwise its halves do.
HWY_INLINE float QuantiseGroup(const Bf16* x, bool split, int8_t* first, int8_t* second) {
  constexpr int64_t kHalf = kPackedGroup / 2, kVectors = kHalf / kLanes;
  Vector values[2 * kVectors];
#pragma GCC unroll 2
  for (int64_t i = 0; i < kVectors; ++i) {
    const Ints pairs = ReadQuads(x + 2 * i * kLanes);
    values[i] = split ? Evens(pairs) : Read(x + i * kLanes);
    values[kVectors + i] = split ? Odds(pairs) : Read(x + kHalf + i * kLanes);
  }
  const Vector largest = hn::BitCast(kFloats, hn::MaxOfLanes(kInts, LargestBits(values)));
  const Vector factor = FactorsOf(largest);
  const hn::Rebind<int8_t, Floats> bytes;
#pragma GCC unroll 2
  for (int64_t i = 0; i < 2 * kVectors; ++i) {
    hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(hn::Mul(values[i], factor))), bytes,
               (i < kVectors ? first : second) + i % kVectors * kLanes);
  }
  return hn::GetLane(largest);
}

// Row `row` of a product's x, in the spare part of its scratch memory. For 4-bit weights the codes
// of all even elements come before those of the odd ones.
struct QuantisedRow {
  HWY_NOINLINE QuantisedRow(const PackedProduct& product, int64_t row)
      : codes(reinterpret_cast<int8_t*>(product.scratch)),
        scales(reinterpret_cast<float*>(product.scratch + product.depth)) {
    const int64_t depth = product.depth;
    const Packing packing = product.packing;
    const Bf16* x = RowOf(product, row);
    const bool split = packing != Packing::kInt8;
    for (int64_t group = 0; group < depth / kPackedGroup; ++group) {
      int8_t* const first = codes + group * GroupBytes(packing);
      int8_t* const second = first + (split ? depth : kPackedGroup) / 2;
      scales[group] =
          QuantiseGroup(x + group * kPackedGroup, split, first, second) / DivisorOf(packing);
    }
  }

  int8_t* codes;
  float* scales;
};

// What a row of x holds for one vector of codes. 8-bit codes need no `high`.
struct DotStep {
  int32_t low[kLanes], high[kLanes];
  int32_t start[kLanes];  // Of the partial sum.
  float scales[kLanes];   // 0 where the step before has had the same codes.
};

inline void WriteSteps(const PackedProduct& product, const QuantisedRow& row, DotStep* step) {
  const int64_t bytes = product.depth / CodesPerByte(product.packing);
  const int shift = std::countr_zero<unsigned>(GroupBytes(product.packing));
  for (int64_t wanted = 0; wanted < bytes; wanted += kVectorBytes, ++step) {
    const int64_t first = VectorStart(wanted, bytes);
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const int64_t at = first + 4 * lane;
      step->scales[lane] = at < wanted ? 0 : row.scales[at >> shift];
    }
    const Ints low = ReadQuads(row.codes + first);
    WriteQuads(low, step->low);
    Ints start = AddOffset(hn::Zero(kInts), product.packing, low);
    if (product.packing != Packing::kInt8) {
      const Ints high = ReadQuads(row.codes + bytes + first);
      WriteQuads(high, step->high);
      start = AddOffset(start, product.packing, high);
    }
    WriteQuads(start, step->start);
  }
}

// For each lane of a vector of codes, the scale of its group.
template <Packing kPacking>
HWY_INLINE Vector SpreadScales(const std::byte* scales) {
#if HWY_TARGET != HWY_SCALAR
  constexpr int kGroups = kVectorBytes / GroupBytes(kPacking);
  if constexpr (kGroups > 1) {
    constexpr int kSize = SizeOf(ScaleTypeOf(kPacking));
    // A scale goes to the top of its lanes, and 0x80 stands for a zero below it.
    alignas(kVectorBytes) static constexpr auto kPicks = [] {
      std::array<uint8_t, kVectorBytes> picks{};
      for (int at = 0; at < kVectorBytes; ++at) {
        const int byte = at % 4 - (4 - kSize);
        picks[at] = byte < 0 ? 0x80 : at / GroupBytes(kPacking) * kSize + byte;
      }
      return picks;
    }();
    using All = hwy::UnsignedFromSize<size_t{kGroups} * kSize>;
    All all = 0;
    std::memcpy(&all, scales, sizeof(all));
    const hn::Repartition<uint8_t, Floats> bytes;
    const auto copies = hn::BitCast(bytes, hn::Set(hn::Repartition<All, Floats>(), all));
    const auto tops =
        hn::BitCast(kWords, hn::TableLookupBytesOr0(copies, hn::Load(bytes, kPicks.data())));
    return hn::BitCast(kFloats, kPacking == Packing::kMxfp4 ? hn::ShiftRight<1>(tops) : tops);
  }
#endif
  return Splat(ReadScale<kPacking>(scales));
}

// `x` has the steps of one row after those of another.
template <Packing kPacking, int kRows>
HWY_INLINE void PackedDotTile(const WeightRows<kPacking>& weights, const DotStep* x, float* target,
                              int64_t target_row) {
  constexpr int64_t kBytesAhead = 4096, kScaleBytes = WeightRows<kPacking>::kScaleBytes;
  const int64_t steps = CeilDiv(weights.bytes, kVectorBytes);
  // The rows of weights are read side by side, but fetched in the order of their addresses.
  const auto codes_ahead =
      reinterpret_cast<uintptr_t>(weights.codes[0]) + kBytesAhead + kPackedColumns * weights.bytes;
  const auto scales_ahead = reinterpret_cast<uintptr_t>(weights.scales[0]) + kBytesAhead / 4;

  Vector sums[kRows * kPackedColumns];
#pragma GCC unroll 8
  for (Vector& sum : sums) sum = Splat(0);
  for (int64_t step = 0; step < steps; ++step) {
    const auto first = static_cast<size_t>(VectorStart(step * kVectorBytes, weights.bytes));
    const size_t scale = first / GroupBytes(kPacking) * kScaleBytes;
#pragma GCC unroll 4
    for (int line = 0; line < kPackedColumns * kVectorBytes; line += 64) {
      PrefetchFar(codes_ahead + first * kPackedColumns + line);
    }
    PrefetchFar(scales_ahead + scale * kPackedColumns);
#pragma GCC unroll 4
    for (int j = 0; j < kPackedColumns; ++j) {
      const Ints codes = ReadQuads(weights.codes[j] + first);
      const Vector scales = SpreadScales<kPacking>(weights.scales[j] + scale);
#pragma GCC unroll 2
      for (int i = 0; i < kRows; ++i) {
        const DotStep& row = x[i * steps + step];
        Ints dots = ReadQuads(row.low);
        if constexpr (OffsetOf(kPacking) == 0) {
          dots = DotQuads(codes, dots);
        } else if constexpr (kPacking == Packing::kInt8) {
          dots = AddSmall(ReadQuads(row.start), WholeBytes(codes), dots);
        } else {
          dots = AddSmall(ReadQuads(row.start), LowNibbles<kPacking>(codes), dots);
          dots = Total(AddSmall(dots, HighNibbles<kPacking>(codes), ReadQuads(row.high)));
        }
        Vector& sum = sums[i * kPackedColumns + j];
        sum = hn::MulAdd(hn::ConvertTo(kFloats, dots), hn::Mul(scales, Read(row.scales)), sum);
      }
    }
  }
#pragma GCC unroll 8
  for (int n = 0; n < kRows * kPackedColumns; ++n) {
    const int i = n / kPackedColumns, j = n % kPackedColumns;
    if (j < weights.count) target[i * target_row + j] = Sum(sums[n]);
  }
}

template <Packing kPacking>
HWY_NOINLINE void PackedDots(const PackedProduct& product) {
  const int64_t steps = CeilDiv(product.depth / CodesPerByte(kPacking), kVectorBytes);
  auto* const x =
      reinterpret_cast<DotStep*>(product.scratch + PackedProduct::SpareBytes(product.depth));
  for (int64_t row = 0; row < product.rows; ++row) {
    WriteSteps(product, QuantisedRow(product, row), x + row * steps);
  }
  for (int part = 0; part < product.parts; ++part) {
    for (int64_t column = 0; column < product.columns; column += kPackedColumns) {
      const WeightRows<kPacking> weights(product, part, column);
      for (int64_t row = 0; row < product.rows; row += 2) {
        float* const sums = product.sums + row * product.sums_row + part * product.columns + column;
        if (row + 1 == product.rows) {
          PackedDotTile<kPacking, 1>(weights, x + row * steps, sums, product.sums_row);
        } else {
          PackedDotTile<kPacking, 2>(weights, x + row * steps, sums, product.sums_row);
        }
      }
    }
  }
}

inline void RunPackedDots(const PackedProduct& product) {
  if (product.packing == Packing::kInt8) return PackedDots<Packing::kInt8>(product);
  if (product.packing == Packing::kInt4) return PackedDots<Packing::kInt4>(product);
  PackedDots<Packing::kMxfp4>(product);
}

}  // namespace moe::cpu::highway::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
