#pragma once

// What becomes of a warpgroup's sums, which are the transpose of its share of a tile.

#include <cute/arch/copy_sm90_tma.hpp>

#include "ops/cuda/kernels/hopper/product.cuh"
#include "ops/cuda/kernels/hopper/tensor_map.h"

namespace moe::cuda::hopper {

inline constexpr int kChunkBytes = 8192;               // Of one store.
inline constexpr int kStagingBytes = 2 * kChunkBytes;  // Of a warpgroup.

// A result in bf16. Pack(sums, i) is the i-th 8 x 8 matrix of a warp's share, and Place says at
// which row and 16-byte vector of a chunk a lane's row of four such matrices lands.
struct Plain {
  static constexpr int kColumns = 64;  // That a warpgroup writes.
  static constexpr int kRowsAStep = 16;

  static __device__ uint32_t Pack(const float* sums, int i) {
    return PackBf16(sums[2 * i], sums[2 * i + 1]);
  }
  static __device__ uint32_t Place(int warp, int lane) {
    const int row = lane / 16 * 8 + lane % 8;
    return row * 128 + ((2 * warp + lane / 8 % 2) ^ (row % 8)) * 16;
  }
};

// Results with one column for each unit of GateAndUpRows.
struct OfUnits {
  static constexpr int kColumns = 32;
  static constexpr int kRowsAStep = 32;

  static __device__ uint32_t Place(int warp, int lane) {
    return lane * 64 + (warp ^ (lane / 2 % 4)) * 16;
  }
};
struct Gate : OfUnits {
  static __device__ uint32_t Pack(const float* sums, int i) { return Plain::Pack(sums, 2 * i); }
};
struct Up : OfUnits {
  static __device__ uint32_t Pack(const float* sums, int i) { return Plain::Pack(sums, 2 * i + 1); }
};
struct Swiglu : OfUnits {
  static __device__ uint32_t Pack(const float* sums, int i) {
    return PackBf16(FastSwiglu(sums[4 * i], sums[4 * i + 2]),
                    FastSwiglu(sums[4 * i + 1], sums[4 * i + 3]));
  }
};

template <typename Result>
inline constexpr int kChunkRows = kChunkBytes / (Result::kColumns * sizeof(bf16));

template <typename Result>
cudaError_t EncodeResult(CUtensorMap& map, bf16* data, int64_t rows, int64_t columns,
                         int64_t stride) {
  return EncodeRaggedMap(map, data, rows, {columns, stride, Result::kColumns}, kChunkRows<Result>);
}

// Turns each of the Results on its way to shared memory, from where TMA stores it through the like
// map of Product::results. One chunk fills while the other is stored.
template <typename... Results>
class StoreBf16 {
 public:
  __device__ StoreBf16(char* staging, int warpgroup) : staging_(staging), warpgroup_(warpgroup) {}

  template <int N>
  __device__ __forceinline__ void Write(const Product& p, const Sums<N>& sums, const Tile& tile) {
    const CUtensorMap* map = p.results;
    (WriteOne<Results, N>(map++, sums, tile), ...);
  }

  // Shared memory must outlive the last store's reading of it.
  __device__ void Drain() const {
    if (Leads()) cute::tma_store_wait<0>();
  }

 private:
  template <typename Result, int N>
  __device__ __forceinline__ void WriteOne(const CUtensorMap* map, const Sums<N>& sums,
                                           const Tile& tile) {
    constexpr int kRows = kChunkRows<Result>;
    constexpr int kSteps = kRows / Result::kRowsAStep;
    constexpr int kMatrices = 4 * N / Result::kRowsAStep;
    const int column = (tile.first_column / 64 + warpgroup_) * Result::kColumns;
#pragma unroll
    for (int chunk = 0; chunk < CeilDiv(N, kRows); ++chunk) {
      char* buffer = staging_ + buffer_ * kChunkBytes;
      const uint32_t address = SharedAddress(buffer) + Result::Place(WarpIndex() % 4, LaneIndex());
      buffer_ ^= 1;
      if (Leads()) cute::tma_store_wait<1>();
      Synchronise();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int i = 4 * (chunk * kSteps + step);
        if (i >= kMatrices) break;
        const auto matrix = [&](int j) {
          return i + j < kMatrices ? Result::Pack(sums, i + j) : 0;
        };
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         address + step * (kChunkBytes / kSteps)),
                     "r"(matrix(0)), "r"(matrix(1)), "r"(matrix(2)), "r"(matrix(3))
                     : "memory");
      }
      cute::tma_store_fence();
      Synchronise();
      if (Leads()) {
        const RaggedPlace at(tile.first_result_row, tile.rows.count, chunk * kRows);
        cute::SM90_TMA_STORE_4D::copy(map, buffer, column, at.row, at.end, at.wrap);
        cute::tma_store_arrive();
      }
    }
  }

  static __device__ bool Leads() { return threadIdx.x % kWarpgroup == 0; }
  __device__ void Synchronise() const {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup_), "n"(kWarpgroup) : "memory");
  }

  char* staging_;
  int warpgroup_;
  int buffer_ = 0;
};

// The sums as they are. Eight lanes hold 32 consecutive bytes, so they go straight to memory.
class StoreF32 {
 public:
  __device__ StoreF32(char* /*staging*/, int warpgroup) : warpgroup_(warpgroup) {}

  template <int N>
  __device__ __forceinline__ void Write(const Product& p, const Sums<N>& sums,
                                        const Tile& tile) const {
    const int first_column = tile.first_column + 64 * warpgroup_ + 16 * (WarpIndex() % 4);
    float* results = p.f32_results + int64_t{tile.first_result_row} * p.columns;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      const int row = i / 4 * 8 + SumColumn(i % 4);
      const int column = first_column + SumRow(i % 4);
      if (row < tile.rows.count && column < p.columns)
        results[int64_t{row} * p.columns + column] = sums[i];
    }
  }
  __device__ void Drain() const {}

 private:
  int warpgroup_;
};

}  // namespace moe::cuda::hopper
