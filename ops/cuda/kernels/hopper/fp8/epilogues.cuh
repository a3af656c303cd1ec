#pragma once

// What becomes of a tile's sums. Each warp sees to its own 16 rows, so none waits for another, and
// does so while a product is under way. It calls Early when the first half's sums are complete,
// during the tile's last product, and Late during the next tile's first. After its last tile it
// calls Drain.

#include "ops/base/tensor.h"
#include "ops/cuda/kernels/hopper/epilogues.cuh"
#include "ops/cuda/kernels/hopper/fp8/product.cuh"

namespace moe::cuda::hopper::fp8 {

// A warp's rows, 128 bytes of each.
inline constexpr int kBoxBytes = kWarpRows * StageTile::kRowBytes;

// For results that leave by TMA, kBoxes at a time.
template <int kBoxes>
class Staged {
 public:
  static constexpr int kStagingBytes = kBoxes * kBoxBytes;  // Of a warp.

  static cudaError_t Encode(Arguments& p, const Tensor& result) {
    const int64_t pairs = result.dims[1] * SizeOf(result.dtype) / 2;
    return EncodeRaggedMap(p.result, result.data, result.dims[0], {pairs, pairs, kBoxPairs},
                           kWarpRows);
  }

  explicit __device__ Staged(char* staging) : staging_(staging) {}

  // Shared memory must outlive the last store's reading of it.
  __device__ void Drain() const { AwaitStaging(); }

 protected:
  __device__ StageTile Box(int box) const { return {SharedAddress(staging_) + box * kBoxBytes}; }

  static __device__ void AwaitStaging() {
    cute::tma_store_wait<0>();
    __syncwarp();
  }

  // `place` counts in kBoxes along the result's rows.
  __device__ void Store(const Arguments& p, const Job& job, int first_row, int place) const {
    cute::tma_store_fence();
    __syncwarp();
    if (!cute::elect_one_sync()) return;
    const RaggedPlace at(job.rows.first, job.rows.count, first_row);
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      cute::SM90_TMA_STORE_4D::copy(&p.result, staging_ + box * kBoxBytes,
                                    (place * kBoxes + box) * kBoxPairs, at.row, at.end, at.wrap);
    }
    cute::tma_store_arrive();
  }

 private:
  static constexpr int kBoxPairs = StageTile::kRowBytes / 2;

  char* staging_;
};

// The sums, rounded to bf16.
class RoundedRows : public Staged<2> {
 public:
  using Staged::Staged;

  __device__ void Early(const Arguments& p, const Job& job, int first_row, TileSums& sums) const {
    Write(p, job, first_row, sums, 0);
  }
  __device__ void Late(const Arguments& p, const Job& job, int first_row, TileSums& sums) const {
    Write(p, job, first_row, sums, 1);
  }

 private:
  __device__ __forceinline__ void Write(const Arguments& p, const Job& job, int first_row,
                                        const TileSums& sums, int half) const {
    const uint32_t address = Box(0).At(LaneIndex() % 16, LaneIndex() / 16);
    AwaitStaging();
#pragma unroll
    for (int square = 0; square < kHalfColumns / 16; ++square) {
      Fragment f;
#pragma unroll
      for (int i = 0; i < 4; ++i) f.at[i] = Plain::Pack(sums + half * kHalfSums, 4 * square + i);
      StoreMatrices<false>((address ^ square % 4 * 32) + square / 4 * kBoxBytes, f);
    }
    Store(p, job, first_row, job.column_tile * kHalves + half);
  }
};

// The halves are the gates and the ups of one block of units, so four lanes hold all the values
// that share a scale.
class QuantisedSwiglu : public Staged<1> {
 public:
  using Staged::Staged;

  __device__ void Early(const Arguments& /*p*/, const Job& /*job*/, int /*first_row*/,
                        TileSums& sums) const {
#pragma unroll
    for (int i = 0; i < kHalfSums; ++i) sums[i] = FastSwiglu(sums[i], 1);
  }

  __device__ void Late(const Arguments& p, const Job& job, int first_row, TileSums& sums) const {
    AwaitStaging();
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      uint32_t pairs[kPairs];
#pragma unroll
      for (int j = 0; j < kPairs; ++j) {
        const float* silu = sums + 4 * j + 2 * lower;
        pairs[j] = PackBf16(silu[0] * silu[kHalfSums], silu[1] * silu[kHalfSums + 1]);
      }
      const int row = SumRow(2 * lower);
      const float scale = Quotient(AmaxOfRow(pairs), kLargest, 1 / kLargest);
      if (LaneIndex() % 4 == 0 && first_row + row < job.rows.count) {
        p.f32_results[int64_t{job.rows.first + first_row + row} * p.column_tiles +
                      job.column_tile] = scale;
      }
      const float reciprocal = Quotient(1, scale, __fdividef(1, scale));
      const uint32_t address = Box(0).At(row, 0) + SumColumn(0);
#pragma unroll
      for (int j = 0; j < kPairs; ++j)
        StageTwoCodes((address ^ j / 2 * 16) + j % 2 * 8, pairs[j], reciprocal);
    }
    Store(p, job, first_row, job.column_tile);
  }

 private:
  static constexpr int kPairs = kHalfSums / 4;  // That a thread has of a row.
  static constexpr float kLargest = FormatOf(DType::kE4M3).largest;

  // Division proper calls a subroutine, and a call makes the compiler serialise the products.
  static __device__ float Quotient(float a, float b, float rough_reciprocal) {
    const float rough = a * rough_reciprocal;
    return fmaf(fmaf(-b, rough, a), rough_reciprocal, rough);
  }

  // x * 0 + x turns an infinity into a NaN, which the maximum ignores.
  static __device__ __forceinline__ float AmaxOfRow(const uint32_t (&pairs)[kPairs]) {
    const __nv_bfloat162 zeros = __float2bfloat162_rn(0);
    __nv_bfloat162 most = __float2bfloat162_rn(kSmallestAmax);
#pragma unroll
    for (const uint32_t& bits : pairs) {
      const auto pair = reinterpret_cast<const __nv_bfloat162&>(bits);
      most = __hmax2(most, __habs2(__hfma2(pair, zeros, pair)));
    }
    return WarpReduce<Largest>(fmaxf(__low2float(most), __high2float(most)), 4);
  }

  static __device__ void StageTwoCodes(uint32_t address, uint32_t pair, float reciprocal) {
    asm volatile(
        "{\n"
        ".reg .b16 codes;\n"
        "cvt.rn.satfinite.e4m3x2.f32 codes, %1, %2;\n"
        "st.shared.b16 [%0], codes;\n"
        "}" ::"r"(address),
        "f"(__uint_as_float(pair & 0xFFFF0000) * reciprocal),
        "f"(__uint_as_float(pair << 16) * reciprocal)
        : "memory");
  }
};

// The sums in f32 or bf16, added to Arguments::carry if there is one. They pass through shared
// memory a box at a time, so that eight lanes read and write neighbouring vectors of a row.
class CarriedRows {
 public:
  static constexpr int kStagingBytes = kBoxBytes;

  explicit __device__ CarriedRows(char* staging) : staging_(reinterpret_cast<float*>(staging)) {}

  __device__ void Early(const Arguments& p, const Job& job, int first_row, TileSums& sums) const {
    Write(p, job, first_row, sums, 0);
  }
  __device__ void Late(const Arguments& p, const Job& job, int first_row, TileSums& sums) const {
    Write(p, job, first_row, sums, 1);
  }
  __device__ void Drain() const {}

 private:
  static constexpr int kBoxColumns = StageTile::kRowBytes / sizeof(float);
  static constexpr int kBoxSums = kBoxColumns / 2;
  static constexpr int kPasses = kBoxSums / 4;

  // The four rows that half a warp writes at once are put in different banks.
  __device__ float* Staged(int row, int column) const {
    return staging_ + row * kBoxColumns + (column ^ row % 4 * 8);
  }

  __device__ __forceinline__ void Write(const Arguments& p, const Job& job, int first_row,
                                        TileSums& sums, int half) const {
    const int own_row = LaneIndex() / 8;
    const int own_column = LaneIndex() % 8 * 4;
    const int column = (job.column_tile * kHalves + half) * kHalfColumns + own_column;
    const int rows_left = job.rows.count - first_row - own_row;
    const int64_t first = int64_t{job.rows.first + first_row + own_row} * p.columns + column;
    // Calls body(its four sums, index in the results) for this thread's vectors that lie within.
    const auto for_vectors = [&](auto body) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
#pragma unroll
        for (int box = 0; box < kHalfColumns / kBoxColumns; ++box) {
          if (4 * pass < rows_left && column + box * kBoxColumns < p.columns) {
            body(sums + half * kHalfSums + box * kBoxSums + 4 * pass,
                 first + int64_t{p.columns} * 4 * pass + box * kBoxColumns);
          }
        }
      }
    };

#pragma unroll
    for (int box = 0; box < kHalfColumns / kBoxColumns; ++box) {
      float* own = sums + half * kHalfSums + box * kBoxSums;
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kBoxSums; i += 2) {
        *reinterpret_cast<float2*>(Staged(SumRow(i % 4), i / 4 * 8 + SumColumn(0))) = {own[i],
                                                                                       own[i + 1]};
      }
      __syncwarp();
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        const float4 v = *reinterpret_cast<const float4*>(Staged(4 * pass + own_row, own_column));
        own[4 * pass] = v.x;
        own[4 * pass + 1] = v.y;
        own[4 * pass + 2] = v.z;
        own[4 * pass + 3] = v.w;
      }
    }
    if (p.carry != nullptr) {
      for_vectors([&](float* v, int64_t index) {
        const float4 carried = __ldcs(reinterpret_cast<const float4*>(p.carry + index));
        v[0] += carried.x;
        v[1] += carried.y;
        v[2] += carried.z;
        v[3] += carried.w;
      });
    }
    if (p.f32_results != nullptr) {
      for_vectors([&](const float* v, int64_t index) {
        __stcs(reinterpret_cast<float4*>(p.f32_results + index), {v[0], v[1], v[2], v[3]});
      });
    } else {
      for_vectors([&](const float* v, int64_t index) {
        __stcs(reinterpret_cast<uint2*>(p.bf16_results + index),
               {PackBf16(v[0], v[1]), PackBf16(v[2], v[3])});
      });
    }
  }

  float* staging_;
};

}  // namespace moe::cuda::hopper::fp8
