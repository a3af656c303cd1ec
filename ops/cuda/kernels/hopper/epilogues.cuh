#pragma once

// What becomes of a tile's sums. They are the transpose of the result (outputs down, tokens
// across), so they are turned on their way to shared memory, from where TMA stores them.

#include <cute/arch/copy_sm90_tma.hpp>

#include "ops/base/tensor.h"
#include "ops/cuda/kernels/hopper/tensor_map.h"
#include "ops/cuda/kernels/hopper/tile_scheduler.cuh"
#include "ops/cuda/kernels/hopper/wgmma.cuh"

namespace moe::cuda::hopper {

inline constexpr int kDepthStep = 64;
inline constexpr int kWeightRows = 128;   // Of a tile: 64 for each consumer warpgroup.
inline constexpr int kChunkBytes = 8192;  // Of one store.

// An epilogue also says which rows of the weights make up a tile, since that decides which sums
// meet in one thread. Pack(sums, i) is the i-th 8 x 8 matrix of a warp's results, and Place says
// at which token and 16-byte vector of a chunk a lane's row of four such matrices lands.
struct Plain {
  static constexpr int kColumns = 64;  // That a warpgroup writes.
  static constexpr int kTokensAStep = 16;

  static cudaError_t EncodeWeights(CUtensorMap& map, const Tensor& weights) {
    const Dims& d = weights.dims;
    return EncodeMap(map, weights.data,
                     {{d[2], 1, kDepthStep}, {d[1], d[2], kWeightRows}, {d[0], d.Count(1), 1}});
  }
  static __device__ void LoadWeights(const CUtensorMap& map, uint64_t* barrier, uint64_t hint,
                                     void* target, int k, const Tile& tile) {
    cute::SM90_TMA_LOAD_3D::copy(&map, barrier, hint, target, k, tile.column_tile * kWeightRows,
                                 tile.expert);
  }

  static __device__ uint32_t Pack(const float* sums, int i) {
    return PackBf16(sums[2 * i], sums[2 * i + 1]);
  }
  static __device__ uint32_t Place(int warp, int lane) {
    const int token = lane / 16 * 8 + lane % 8;
    return token * 128 + ((2 * warp + lane / 8 % 2) ^ (token % 8)) * 16;
  }
};

// The map takes eight gate rows, then their eight up rows, and so on, straight from the weights as
// they are stored. A thread's two rows are then the gate and the up of one output.
struct Swiglu {
  static constexpr int kColumns = 32;
  static constexpr int kTokensAStep = 32;

  static cudaError_t EncodeWeights(CUtensorMap& map, const Tensor& weights) {
    const Dims& d = weights.dims;
    const int64_t width = d[1] / 2;
    return EncodeMap(map, weights.data,
                     {{d[2], 1, kDepthStep},
                      {8, d[2], 8},
                      {2, width * d[2], 2},
                      {width / 8, 8 * d[2], kWeightRows / 16},
                      {d[0], d.Count(1), 1}});
  }
  static __device__ void LoadWeights(const CUtensorMap& map, uint64_t* barrier, uint64_t hint,
                                     void* target, int k, const Tile& tile) {
    cute::SM90_TMA_LOAD_5D::copy(&map, barrier, hint, target, k, 0, 0,
                                 tile.column_tile * (kWeightRows / 16), tile.expert);
  }

  static __device__ uint32_t Pack(const float* sums, int i) {
    return PackBf16(FastSwiglu(sums[4 * i], sums[4 * i + 2]),
                    FastSwiglu(sums[4 * i + 1], sums[4 * i + 3]));
  }
  static __device__ uint32_t Place(int warp, int lane) {
    return lane * 64 + (warp ^ (lane / 2 % 4)) * 16;
  }
};

template <typename Epilogue>
inline constexpr int kChunkTokens = kChunkBytes / (Epilogue::kColumns * sizeof(bf16));

// One warpgroup's way out: two chunks of shared memory, one filling while the other is stored.
template <typename Epilogue>
class TileWriter {
 public:
  static constexpr int kStagingBytes = 2 * kChunkBytes;

  __device__ TileWriter(const CUtensorMap& map, char* staging, int warpgroup)
      : map_(map), staging_(staging + warpgroup * kStagingBytes), warpgroup_(warpgroup) {}

  template <int N>
  __device__ __forceinline__ void Write(const Sums<N>& sums, const Tile& tile) {
    constexpr int kTokens = kChunkTokens<Epilogue>;
    constexpr int kSteps = kTokens / Epilogue::kTokensAStep;
    constexpr int kMatrices = 4 * N / Epilogue::kTokensAStep;
    const int column = (2 * tile.column_tile + warpgroup_) * Epilogue::kColumns;
    const int count = tile.rows.count;
#pragma unroll
    for (int chunk = 0; chunk < CeilDiv(N, kTokens); ++chunk) {
      char* buffer = staging_ + buffer_ * kChunkBytes;
      const uint32_t address =
          SharedAddress(buffer) + Epilogue::Place(WarpIndex() % 4, LaneIndex());
      buffer_ ^= 1;
      if (Leads()) cute::tma_store_wait<1>();
      Synchronise();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int i = 4 * (chunk * kSteps + step);
        if (i >= kMatrices) break;
        const auto matrix = [&](int j) {
          return i + j < kMatrices ? Epilogue::Pack(sums, i + j) : 0;
        };
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         address + step * (kChunkBytes / kSteps)),
                     "r"(matrix(0)), "r"(matrix(1)), "r"(matrix(2)), "r"(matrix(3))
                     : "memory");
      }
      cute::tma_store_fence();
      Synchronise();
      if (Leads()) {
        cute::SM90_TMA_STORE_3D::copy(&map_, buffer, column,
                                      kMaxRaggedRows - count + chunk * kTokens,
                                      tile.rows.first + count);
        cute::tma_store_arrive();
      }
    }
  }

  // Shared memory must outlive the last store's reading of it.
  __device__ void Drain() const {
    if (Leads()) cute::tma_store_wait<0>();
  }

 private:
  static __device__ bool Leads() { return threadIdx.x % kWarpgroup == 0; }
  __device__ void Synchronise() const {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup_), "n"(kWarpgroup) : "memory");
  }

  const CUtensorMap& map_;
  char* staging_;
  int warpgroup_;
  int buffer_ = 0;
};

}  // namespace moe::cuda::hopper
