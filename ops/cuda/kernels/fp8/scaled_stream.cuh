#pragma once

// The dot products of two rows of E4M3 weights with one quantised row, by a warp, with few enough
// instructions to keep up with memory. Codes are widened to f16, which is exact, and the tensor
// cores multiply them.

#include "ops/cuda/kernels/fp8/codes.cuh"
#include "ops/cuda/kernels/reduce.cuh"

namespace moe::cuda {

// A vector is 16 codes.
inline constexpr int kVectorCodes = sizeof(uint4);
inline constexpr int kVectorsABlock = kScaleBlock / kVectorCodes;
// A warp's lanes hold the scales of so many blocks of two rows.
inline constexpr int kBatchBlocks = kWarp / 2;

// Quantised values in dynamic shared memory, in whole batches of blocks that are filled up with
// zeros.
class SharedRow {
 public:
  static constexpr int kBytesABlock = kScaleBlock * sizeof(__half) + sizeof(float);

  __device__ explicit SharedRow(int blocks) : blocks_(blocks) {}

  // Quantises `rows` rows of `length` values, and lays them end to end, each from the start of a
  // block on. factor_of(row) goes into a row's scales. It takes `threads` threads, in whole warps,
  // of which this is number `thread`, and each has kAtOnce vectors in flight.
  template <int kAtOnce, typename FactorOf>
  __device__ __forceinline__ void Fill(const bf16* values, int rows, int length, int thread,
                                       int threads, FactorOf factor_of) const {
    using Halves = Run<bf16, kVector>;
    const uint32_t row_vectors = ScaleBlocks(length) * kVectorsABlock;
    for (int first = thread; first < vectors(); first += kAtOnce * threads) {
      Floats<kVector> low[kAtOnce], high[kAtOnce];
      float factors[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const uint32_t vector = first + i * threads;
        const int row = vector / row_vectors, column = vector % row_vectors * kVectorCodes;
        const int count = row < rows ? length - column : 0;
        low[i] = LoadSome<Halves>(values, row * length + column, count);
        high[i] = LoadSome<Halves>(values, row * length + column + kVector, count);
        factors[i] = factor_of(min(row, rows - 1));
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int vector = first + i * threads;
        if (vector >= vectors()) break;
        const float amax = fmaxf(AmaxOf(low[i]), AmaxOf(high[i]));
        const float own = ScaleOf(WarpReduce<Largest>(amax, kVectorsABlock), DType::kE4M3);
        half(0, vector) = Widen(CodesOf(low[i], ReciprocalOf(own), DType::kE4M3));
        half(1, vector) = Widen(CodesOf(high[i], ReciprocalOf(own), DType::kE4M3));
        if (vector % kVectorsABlock == 0) scale(vector / kVectorsABlock) = factors[i] * own;
      }
    }
  }

  __device__ int blocks() const { return blocks_; }
  __device__ int vectors() const { return blocks_ * kVectorsABlock; }
  // Eight of a vector's values as f16. The halves lie apart, so that a warp reads without
  // conflicts.
  __device__ uint4& half(int which, int vector) const {
    extern __shared__ uint4 shared_row[];
    return shared_row[which * vectors() + vector];
  }
  __device__ float& scale(int block) const { return reinterpret_cast<float*>(&half(2, 0))[block]; }

  static __device__ __forceinline__ uint4 Widen(uint2 codes) {
    return {WidenCodes(codes.x), WidenCodes(codes.x >> 16), WidenCodes(codes.y),
            WidenCodes(codes.y >> 16)};
  }

 private:
  int blocks_;
};

// One row of weights.
struct WeightRow {
  const uint4* codes;
  const float* scales;
};

// A batch of two rows of weights, on its way through a warp's registers. A Layout says where in a
// WeightRow the weights lie that meet a SharedRow:
//   Has(vector)        false where the SharedRow is filled up
//   CodesAt(vector)    an index into the codes
//   ScaleAt(block)     an index into the scales, which is valid for any block
class WeightBatch {
 public:
  // From block `first` of the SharedRow on.
  template <typename Layout>
  __device__ __forceinline__ void Fetch(WeightRow upper, WeightRow lower, const Layout& layout,
                                        int first) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int vector = VectorOf(first, i);
      upper_[i] = layout.Has(vector) ? __ldcs(upper.codes + layout.CodesAt(vector)) : uint4{};
      lower_[i] = layout.Has(vector) ? __ldcs(lower.codes + layout.CodesAt(vector)) : uint4{};
    }
    const float* scales = LaneIndex() < kBatchBlocks ? upper.scales : lower.scales;
    scale_ = scales[layout.ScaleAt(first + LaneIndex() % kBatchBlocks)];
  }

  // Adds to this lane's share of the two sums.
  __device__ __forceinline__ void Multiply(const SharedRow& x, int first, float2& sums) const {
    const float scale = scale_ * x.scale(first + LaneIndex() % kBatchBlocks);
    // Row g of an MMA's left side and column g of its right both come from quad g of the lanes. So
    // the diagonal holds each quad's dot product, which lies within one block.
    const int quad = LaneIndex() / 4;
    const bool on_diagonal = LaneIndex() % 4 == quad / 2;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int vector = VectorOf(first, i);
      float c[4] = {};
      MultiplyEight({upper_[i].x, upper_[i].y}, {lower_[i].x, lower_[i].y}, x.half(0, vector), c);
      MultiplyEight({upper_[i].z, upper_[i].w}, {lower_[i].z, lower_[i].w}, x.half(1, vector), c);
      const int block = VectorOf(0, i) / kVectorsABlock;
      const float upper_scale = __shfl_sync(kAllLanes, scale, block);
      const float lower_scale = __shfl_sync(kAllLanes, scale, kBatchBlocks + block);
      if (!on_diagonal) continue;
      sums.x = fmaf(quad % 2 == 0 ? c[0] : c[1], upper_scale, sums.x);
      sums.y = fmaf(quad % 2 == 0 ? c[2] : c[3], lower_scale, sums.y);
    }
  }

 private:
  static constexpr int kLoads = kBatchBlocks * kVectorsABlock / kWarp;

  static __device__ int VectorOf(int first, int load) {
    return first * kVectorsABlock + load * kWarp + LaneIndex();
  }

  static __device__ __forceinline__ void MultiplyEight(uint2 upper, uint2 lower, uint4 x,
                                                       float (&c)[4]) {
    const auto mma = [&](uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
                         uint32_t b1) {
      asm volatile(
          "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
          "{%8, %9}, {%0, %1, %2, %3};"
          : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
          : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
    };
    const uint4 a = SharedRow::Widen(upper), b = SharedRow::Widen(lower);
    mma(a.x, b.x, a.y, b.y, x.x, x.y);
    mma(a.z, b.z, a.w, b.w, x.z, x.w);
  }

  uint4 upper_[kLoads];
  uint4 lower_[kLoads];
  float scale_;
};

// Every lane gets both products.
template <typename Layout>
__device__ __forceinline__ float2 StreamTwoRows(WeightRow upper, WeightRow lower,
                                                const Layout& layout, const SharedRow& x) {
  float2 sums{};
  for (int first = 0; first < x.blocks(); first += kBatchBlocks) {
    WeightBatch batch;
    batch.Fetch(upper, lower, layout, first);
    __syncwarp();  // Keeps the compiler from using one load before it has issued the rest.
    batch.Multiply(x, first, sums);
  }
  return {WarpReduce<Sum>(sums.x), WarpReduce<Sum>(sums.y)};
}

}  // namespace moe::cuda
