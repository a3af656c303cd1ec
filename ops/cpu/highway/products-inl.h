// The two inner products of simd.h. Highway includes this once for each target. Loops over the
// registers of a tile are unrolled in full, so that its arrays never reach memory.

#if defined(MOE_OPS_CPU_HIGHWAY_PRODUCTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MOE_OPS_CPU_HIGHWAY_PRODUCTS_INL_H_
#undef MOE_OPS_CPU_HIGHWAY_PRODUCTS_INL_H_
#else
#define MOE_OPS_CPU_HIGHWAY_PRODUCTS_INL_H_
#endif

#include <algorithm>

#include "ops/base/arithmetic.h"
#include "ops/cpu/highway/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moe::cpu::highway::HWY_NAMESPACE {

// With kTileRows, the sums fill three quarters of the 32 or 16 vector registers.
constexpr int kTileVectors = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) ? 4 : 2;
constexpr int kPanel = kTileVectors * kLanes;
static_assert(kMaxPanel % kPanel == 0);

// Steps of the depth in which a row of upcoming f32 weights advances by one cache line.
constexpr int kStepsPerPrefetch = 16;

// What a step of a MatrixProduct is.
struct FloatSteps {
  static HWY_INLINE Vector Add(Vector sum, Vector a, Vector b) { return hn::MulAdd(a, b, sum); }
};

// Pairs of weights are aligned only as one weight is.
HWY_INLINE Vector SplatAt(const float* source) {
  float value = 0;
  std::memcpy(&value, static_cast<const void*>(source), sizeof(value));
  return Splat(value);
}

template <typename Steps, int kRows, int kVectors>
HWY_NOINLINE void MultiplyTile(const MatrixProduct& product, const float* a, const float* b,
                               float* c) {
  const int64_t a_row = product.a_row, a_step = product.a_step, b_step = product.b_step;
  const int64_t c_row = product.c_row;
  Vector sums[kRows][kVectors];
#pragma GCC unroll 32
  for (int n = 0; n < kRows * kVectors; ++n) {
    const int i = n / kVectors, j = n % kVectors;
    sums[i][j] = product.accumulate ? Read(c + i * c_row + j * kLanes) : Splat(0);
  }

  const int64_t run = product.upcoming.address == 0 ? product.depth : kStepsPerPrefetch;
  for (int64_t first = 0; first < product.depth; first += run) {
    if (const Upcoming& next = product.upcoming; next.address != 0) {
      for (int i = 0; i < kTileRows; ++i)
        Prefetch(next.address + i * next.row_bytes + first * next.step_bytes);
    }
    const int64_t steps = std::min(run, product.depth - first);
#pragma GCC unroll 2
    for (int64_t step = 0; step < steps; ++step, a += a_step, b += b_step) {
      Vector columns[kVectors];
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) columns[j] = Read(b + j * kLanes);
#pragma GCC unroll 32
      for (int n = 0; n < kRows * kVectors; ++n) {
        const int i = n / kVectors, j = n % kVectors;
        sums[i][j] = Steps::Add(sums[i][j], SplatAt(a + i * a_row), columns[j]);
      }
    }
  }

#pragma GCC unroll 32
  for (int n = 0; n < kRows * kVectors; ++n) {
    const int i = n / kVectors, j = n % kVectors;
    Write(sums[i][j], c + i * c_row + j * kLanes);
  }
}

// Takes the largest tile that fits in what is left.
template <typename Steps, int kRows, int kVectors>
HWY_INLINE void MultiplyEdge(int64_t rows, int64_t vectors, const MatrixProduct& product,
                             const float* a, const float* b, float* c) {
  if constexpr (kRows > 1 && kVectors == kTileVectors) {
    if (rows < kRows)
      return MultiplyEdge<Steps, kRows - 1, kVectors>(rows, vectors, product, a, b, c);
  }
  if constexpr (kVectors > 1) {
    if (vectors < kVectors)
      return MultiplyEdge<Steps, kRows, kVectors - 1>(rows, vectors, product, a, b, c);
  }
  MultiplyTile<Steps, kRows, kVectors>(product, a, b, c);
}

template <typename Steps>
void RunMatrixProduct(const MatrixProduct& product) {
  for (int64_t j = 0; j < product.columns; j += kPanel) {
    for (int64_t i = 0; i < product.rows; i += kTileRows) {
      MultiplyEdge<Steps, kTileRows, kTileVectors>(
          product.rows - i, CeilDiv(product.columns - j, kLanes), product,
          product.a + i * product.a_row, product.b + j / kPanel * product.b_panel,
          product.c + i * product.c_row + j);
    }
  }
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
// No target of Highway 1.0 has this instruction, so its intrinsic could not be inlined here.
struct PairSteps {
  static HWY_INLINE Vector Add(Vector sum, Vector a, Vector b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#endif

// Zen 4 multiplies as many pairs in a cycle as floats. Intel's cores have not been timed, and keep
// to floats.
inline decltype(Simd::pair_product) PairProduct() {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
  if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16")) {
    return RunMatrixProduct<PairSteps>;
  }
#endif
  return nullptr;
}

constexpr int kDotRows = 3;
constexpr int kDotColumns = 4;

template <int kRows, int kColumns, typename Weight>
HWY_NOINLINE HWY_FLATTEN void DotTile(const DotProducts& products, int64_t row, int64_t column) {
  const int64_t x_row = products.x_row, weights_row = products.weights_row;
  const float* x = products.x + row * x_row;
  const Weight* weights = reinterpret_cast<const Weight*>(products.weights) + column * weights_row;
  // The tile's rows of weights are read side by side, but fetched in the order of their addresses.
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(weights) + products.bytes_ahead;
  constexpr int kStepBytes = kColumns * kLanes * sizeof(Weight);

  Vector sums[kRows * kColumns];
#pragma GCC unroll 16
  for (Vector& sum : sums) sum = Splat(0);
  ForVectors(products.depth, [&](int64_t k, int64_t count) HWY_ATTR {
#pragma GCC unroll 4
    for (int line = 0; line < kStepBytes; line += 64)
      PrefetchFar(ahead + k * kColumns * sizeof(Weight) + line);
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      const Vector weight = Read(weights + j * weights_row + k, count);
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) {
        sums[i * kColumns + j] =
            hn::MulAdd(Read(x + i * x_row + k, count), weight, sums[i * kColumns + j]);
      }
    }
  });
  float* const target = products.sums + row * products.sums_row + column;
#pragma GCC unroll 16
  for (int n = 0; n < kRows * kColumns; ++n) {
    target[n / kColumns * products.sums_row + n % kColumns] = Sum(sums[n]);
  }
}

// All rows, while these columns' weights are in the first cache.
template <int kColumns, typename Weight>
HWY_INLINE void DotColumns(const DotProducts& products, int64_t column) {
  for (int64_t row = 0; row < products.rows;) {
    const int64_t left = products.rows - row;
    if (left == 1) return DotTile<1, kColumns, Weight>(products, row, column);
    if (left == 2 || left == 4) {
      DotTile<2, kColumns, Weight>(products, row, column);
      row += 2;
    } else {
      DotTile<kDotRows, kColumns, Weight>(products, row, column);
      row += kDotRows;
    }
  }
}

template <typename Weight>
HWY_INLINE void DotAllColumns(const DotProducts& products) {
  int64_t column = 0;
  for (; column + kDotColumns <= products.columns; column += kDotColumns) {
    DotColumns<kDotColumns, Weight>(products, column);
  }
  for (; column < products.columns; ++column) DotColumns<1, Weight>(products, column);
}

inline void RunDotProducts(const DotProducts& products) {
  if (products.dtype == DType::kBF16) return DotAllColumns<Bf16>(products);
  DotAllColumns<float>(products);
}

}  // namespace moe::cpu::highway::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
