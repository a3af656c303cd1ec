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

// Quantised values in dynamic shared memory, in whole blocks that are filled up with zeros.
class SharedRow {
 public:
  static constexpr int kBytesABlock = kScaleBlock * sizeof(__half) + sizeof(float);

  __device__ explicit SharedRow(int blocks) : blocks_(blocks) {}

  // Quantises rows of `length` values and lays them end to end. factor_of(row) goes into a row's
  // scales. It takes `threads` threads, in whole warps, of which this is number `thread`.
  template <typename FactorOf>
  __device__ __forceinline__ void Fill(const bf16* rows, int length, int thread, int threads,
                                       FactorOf factor_of) const {
    using Halves = Run<bf16, kVector>;
    const int row_vectors = ScaleBlocks(length) * kVectorsABlock;
    for (int vector = thread; vector - LaneIndex() < vectors(); vector += threads) {
      const bool exists = vector < vectors();
      const int row = exists ? vector / row_vectors : 0;
      const int column = vector % row_vectors * kVectorCodes;
      const int count = exists ? length - column : 0;
      const float factor = factor_of(row);
      const Floats<kVector> low = LoadSome<Halves>(rows, row * length + column, count);
      const Floats<kVector> high = LoadSome<Halves>(rows, row * length + column + kVector, count);
      const float scale =
          ScaleOf(WarpReduce<Largest>(AmaxOf(low, AmaxOf(high)), kVectorsABlock), DType::kE4M3);
      if (!exists) continue;
      half(0, vector) = Widen(CodesOf(low, ReciprocalOf(scale), DType::kE4M3));
      half(1, vector) = Widen(CodesOf(high, ReciprocalOf(scale), DType::kE4M3));
      if (vector % kVectorsABlock == 0) this->scale(vector / kVectorsABlock) = factor * scale;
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

// Which of the weights meet a block of a SharedRow.
struct WeightBlock {
  int expert;
  int block;  // Along the row.
};

// [experts, rows, depth], with a depth of whole vectors.
struct ScaledWeights {
  const uint8_t* codes;
  const float* scales;
  int rows;
  int depth;

  __device__ int blocks() const { return CeilDiv(depth, kScaleBlock); }
  __device__ const uint8_t* Row(int expert, int row) const {
    return codes + (int64_t{expert} * rows + row) * depth;
  }
  __device__ const float* ScalesOf(int expert, int row) const {
    return scales + (int64_t{expert} * CeilDiv(rows, kScaleBlock) + row / kScaleBlock) * blocks();
  }
};

// 16 blocks of two rows of weights, on their way through a warp's registers.
class WeightBatch {
 public:
  static constexpr int kBlocks = kWarp / 2;

  // From block `first` of x on. locate(block) gives a WeightBlock.
  template <typename Locate>
  __device__ __forceinline__ void Fetch(const ScaledWeights& weights, int2 rows, const SharedRow& x,
                                        int first, Locate locate) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int block = first + BlockOf(i);
      const WeightBlock at = locate(min(block, x.blocks() - 1));
      const int column = at.block * kScaleBlock + LaneIndex() % kVectorsABlock * kVectorCodes;
      const bool exists = block < x.blocks() && column < weights.depth;
      const auto load = [&](int row) {
        return exists ? __ldcs(reinterpret_cast<const uint4*>(weights.Row(at.expert, row) + column))
                      : uint4{};
      };
      upper_[i] = load(rows.x);
      lower_[i] = load(rows.y);
    }
    // Each half of the warp takes the scales of one row.
    const WeightBlock at = locate(min(first + LaneIndex() % kBlocks, x.blocks() - 1));
    scale_ = weights.ScalesOf(at.expert, LaneIndex() < kBlocks ? rows.x : rows.y)[at.block];
  }

  // Adds to this lane's share of the two sums.
  __device__ __forceinline__ void Multiply(const SharedRow& x, int first, float2& sums) const {
    const float scale = scale_ * x.scale(min(first + LaneIndex() % kBlocks, x.blocks() - 1));
    // Row g of an MMA's left side and column g of its right both come from quad g of the lanes. So
    // the diagonal holds each quad's dot product, which lies within one block.
    const int quad = LaneIndex() / 4;
    const bool on_diagonal = LaneIndex() % 4 == quad / 2;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int vector = min(first * kVectorsABlock + i * kWarp + LaneIndex(), x.vectors() - 1);
      float c[4] = {};
      MultiplyEight({upper_[i].x, upper_[i].y}, {lower_[i].x, lower_[i].y}, x.half(0, vector), c);
      MultiplyEight({upper_[i].z, upper_[i].w}, {lower_[i].z, lower_[i].w}, x.half(1, vector), c);
      const float upper_scale = __shfl_sync(kAllLanes, scale, BlockOf(i));
      const float lower_scale = __shfl_sync(kAllLanes, scale, kBlocks + BlockOf(i));
      if (!on_diagonal) continue;
      sums.x = fmaf(quad % 2 == 0 ? c[0] : c[1], upper_scale, sums.x);
      sums.y = fmaf(quad % 2 == 0 ? c[2] : c[3], lower_scale, sums.y);
    }
  }

 private:
  static constexpr int kLoads = kBlocks * kVectorsABlock / kWarp;

  static __device__ int BlockOf(int load) { return (load * kWarp + LaneIndex()) / kVectorsABlock; }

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

// Every lane gets both products. kBatches are in flight at once.
template <int kBatches, typename Locate>
__device__ __forceinline__ float2 StreamTwoRows(const ScaledWeights& weights, int2 rows,
                                                const SharedRow& x, Locate locate) {
  float2 sums{};
  for (int first = 0; first < x.blocks(); first += kBatches * WeightBatch::kBlocks) {
    WeightBatch batches[kBatches];
#pragma unroll
    for (int i = 0; i < kBatches; ++i) {
      batches[i].Fetch(weights, rows, x, first + i * WeightBatch::kBlocks, locate);
    }
    __syncwarp();  // Keeps the compiler from using one load before it has issued the rest.
#pragma unroll
    for (int i = 0; i < kBatches; ++i)
      batches[i].Multiply(x, first + i * WeightBatch::kBlocks, sums);
  }
  return {WarpReduce<Sum>(sums.x), WarpReduce<Sum>(sums.y)};
}

}  // namespace moe::cuda
