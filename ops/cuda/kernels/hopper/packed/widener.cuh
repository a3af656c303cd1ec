#pragma once

// The left operand from packed weights. The loading warpgroup reads the codes into registers, and
// writes to the stage what WeightRows or GateAndUpRows would have loaded from bf16 weights.

#include <array>

#include "ops/cuda/kernels/hopper/left_loaders.cuh"
#include "ops/cuda/kernels/packed/codes.cuh"

namespace moe::cuda::hopper {

// Product::left takes the codes for bf16, and only serves to fetch them into L2.
struct PackedProduct : Product {
  PackedWeights weights;
  Packing packing;
};

template <Packing kPacking, typename Left>
class Widener {
  using Codes = CodeVector<kPacking>;
  // The vectors of codes that a step takes from a row, and so too the rows that a thread has.
  static constexpr int kAcross = kDepthStep / Codes::kWeights;

 public:
  // A thread's codes for a batch of steps.
  static constexpr int kBatchSteps = CodesPerByte(kPacking);
  using Batch = std::array<Codes, kBatchSteps * kAcross>;

  // `next` is the block's tile after this one.
  __device__ Widener(const PackedProduct& p, const Tile& tile, const Tile& next) : p_(p) {
#pragma unroll
    for (int pass = 0; pass < kAcross; ++pass) starts_[pass] = StartOf(tile, LineOf(pass));
    if (next.rows.count == 0) return;
    Codes::PrefetchScales(p.weights, StartOf(next, threadIdx.x), p.weights.vectors);
  }

  // By one thread, at each step: keeps L2 a few boxes of the map ahead, on into the next tile.
  __device__ void Prefetch(const Tile& tile, const Tile& next, int k) const {
    constexpr int kBoxDepth = StageTile::kVectors * Codes::kWeights;
    constexpr int kAhead = 3;
    if (k % kBoxDepth != 0) return;
    const int boxes = CeilDiv(p_.depth, kBoxDepth);
    const int box = k / kBoxDepth + min(kAhead, boxes);
    if (box < boxes) {
      PrefetchBox(tile, box);
    } else if (next.rows.count > 0) {
      PrefetchBox(next, box - boxes);
    }
  }

  __device__ __forceinline__ void Fetch(Batch& batch, int k) const {
    const int first = k / Codes::kWeights + threadIdx.x % kAcross;
#pragma unroll
    for (int i = 0; i < kBatchSteps * kAcross; ++i) {
      batch[i].Fetch(p_.weights,
                     starts_[i % kAcross] + p_.weights.Within(first + i / kAcross * kAcross));
    }
  }

  static __device__ __forceinline__ void Write(const Batch& batch, int step, char* stage) {
    const uint32_t first = StageTile{0}.At(LineOf(0), threadIdx.x % kAcross * Codes::kParts);
#pragma unroll
    for (int pass = 0; pass < kAcross; ++pass) {
#pragma unroll
      for (int part = 0; part < Codes::kParts; ++part) {
        *reinterpret_cast<uint4*>(stage + (first ^ part * 16) + pass * kPassBytes) =
            batch[step * kAcross + pass].Widen(part);
      }
    }
  }

 private:
  static constexpr bool kGated = std::is_same_v<Left, GateAndUpRows>;
  static constexpr int kPassBytes = kWarpgroup / kAcross * StageTile::kRowBytes;

  static __device__ int LineOf(int pass) { return (pass * kWarpgroup + threadIdx.x) / kAcross; }

  __device__ uint32_t StartOf(const Tile& tile, uint32_t line) const {
    const uint32_t column = tile.first_column + line;
    const int unit = column / 16 * 8 + column % 8;
    return p_.weights.Start(tile.expert,
                            kGated ? unit + column / 8 % 2 * (p_.columns / 2) : column);
  }

  __device__ void PrefetchBox(const Tile& tile, int box) const {
    if constexpr (kGated) {
      cute::SM90_TMA_LOAD_5D::PREFETCH::copy(&p_.left, box * kDepthStep, 0, 0,
                                             tile.first_column / 16, tile.expert);
    } else {
      cute::SM90_TMA_LOAD_3D::PREFETCH::copy(&p_.left, box * kDepthStep, tile.first_column,
                                             tile.expert);
    }
  }

  const PackedProduct& p_;
  uint32_t starts_[kAcross];
};

}  // namespace moe::cuda::hopper
