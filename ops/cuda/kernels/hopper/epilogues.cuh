#pragma once

// What becomes of a warpgroup's sums, which are the transpose of its share of a tile. A result that
// is upright has a row for each of the left operand's columns instead, as the sums do.

#include <algorithm>
#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90_tma.hpp>

#include "ops/cuda/kernels/hopper/product.cuh"
#include "ops/cuda/kernels/hopper/tensor_map.h"

namespace moe::cuda::hopper {

inline constexpr int kChunkBytes = 8192;  // Of one store.

// For each tile a warpgroup calls Begin, then Meanwhile during each step of the product but the
// first, and then Write<N>. After its last tile it calls Drain.
class EpilogueBase {
 public:
  static constexpr int kStagingBytes = 2 * kChunkBytes;  // Of a warpgroup.

  __device__ EpilogueBase(char* staging, int warpgroup)
      : staging_(staging), warpgroup_(warpgroup) {}

  __device__ void Begin(const Product& /*p*/, int /*steps*/) const {}
  __device__ void Meanwhile(const Product& /*p*/, const Tile& /*tile*/, int /*steps_left*/) const {}
  __device__ void Drain(const Product& /*p*/) const {}

 protected:
  __device__ void Synchronise() const {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup_), "n"(kWarpgroup) : "memory");
  }
  static __device__ void PrefetchVector(const void* data) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(data));
  }

  char* staging_;
  int warpgroup_;
};

// The jobs that one tile leaves to be done during the next one's product. They are spread evenly,
// since all blocks are at much the same point, and would otherwise ask for memory all at once.
class Backlog {
 public:
  __device__ void Add(int jobs) { jobs_ = jobs; }

  // IsDue is about to be asked at least `chances` times. Runs the jobs that would not get one.
  template <typename Job>
  __device__ __forceinline__ void Begin(int chances, Job job) {
#pragma unroll 1
    for (; jobs_ > chances; --jobs_) job();
    rate_ = jobs_;
    period_ = chances;
    credit_ = 0;
  }

  __device__ bool IsDue() {
    credit_ += rate_;
    if (jobs_ == 0 || credit_ < period_) return false;
    credit_ -= period_;
    --jobs_;
    return true;
  }

 private:
  int jobs_ = 0;
  int rate_ = 0;
  int period_ = 0;
  int credit_ = 0;
};

// Four 8 x 8 matrices of bf16. Each lane names the place of one row.
template <bool kTransposed>
__device__ __forceinline__ void StoreMatrices(uint32_t address, const Fragment& f) {
  if constexpr (kTransposed) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
        "r"(f.at[0]), "r"(f.at[1]), "r"(f.at[2]), "r"(f.at[3])
        : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "r"(f.at[0]), "r"(f.at[1]), "r"(f.at[2]), "r"(f.at[3])
                 : "memory");
  }
}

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

// The same, upright, as [experts * Product::columns, Product::rows].
struct Upright : Plain {
  static __device__ uint32_t Place(int warp, int lane) {
    return StageTile{0}.At(16 * warp + lane % 16, lane / 16);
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

// Turns each of the Results, which have one layout, on its way to shared memory, from where TMA
// stores it through the like map of Product::results. Two chunks fit there. The others are held in
// registers and follow during the next product, so that the tensor cores never wait for a store.
template <typename First, typename... Others>
class StoreBf16 : public EpilogueBase {
 public:
  using EpilogueBase::EpilogueBase;

  __device__ void Begin(const Product& p, int steps) {
    // The last two steps are left for the last store to read its chunk.
    if constexpr (kHeld > 0) backlog_.Begin(max(steps - 3, 0), [&] { StoreHeld(p); });
  }
  __device__ void Meanwhile(const Product& p, const Tile& /*tile*/, int /*steps_left*/) {
    if (kHeld > 0 && backlog_.IsDue()) StoreHeld(p);
  }

  template <int N>
  __device__ __forceinline__ void Write(const Product& p, const Sums<N>& sums, const Tile& tile) {
    constexpr int kChunks = kResults * CeilDiv(N, kLines);
    const int column = (tile.first_column / 64 + warpgroup_) * First::kColumns;
    column_ = kUpright ? tile.rows.first : column;
    place_ = kUpright ? RaggedPlace(tile.expert * p.columns, p.columns, column)
                      : RaggedPlace(tile.first_result_row, tile.rows.count, 0);
    next_chunk_ = kBuffers;
    backlog_.Add(max(kChunks - kBuffers, 0));

    if (Leads()) cute::tma_store_wait<0>();
    Synchronise();
#pragma unroll
    for (int i = 0; i < kSteps * min(kChunks, kBuffers); ++i) {
      if (HasStep<N>(i)) Stage(i / kSteps, i % kSteps, Packed<N>(sums, i));
    }
    cute::tma_store_fence();
    Synchronise();
#pragma unroll
    for (int chunk = 0; chunk < min(kChunks, kBuffers); ++chunk) Store(p, chunk);
#pragma unroll
    for (int i = kSteps * kBuffers; i < kSteps * kChunks; ++i) {
      if (HasStep<N>(i)) held_[i / kSteps - kBuffers][i % kSteps] = Packed<N>(sums, i);
    }
  }

  // Shared memory must outlive the last store's reading of it.
  __device__ void Drain(const Product& p) {
    Begin(p, 0);
    if (Leads()) cute::tma_store_wait<0>();
  }

 private:
  // Chunks are numbered through the results, then down the rows. Each is staged in four steps.
  static constexpr bool kUpright = std::is_same_v<First, Upright>;
  static constexpr int kResults = 1 + sizeof...(Others);
  static constexpr int kLines = kChunkRows<First>;
  static constexpr int kSteps = kLines / First::kRowsAStep;
  static constexpr int kBuffers = kStagingBytes / kChunkBytes;
  static constexpr int kHeld = kResults * kMaxN / kLines - kBuffers;

  static __device__ bool Leads() { return Uniform(WarpIndex()) % 4 == 0 && cute::elect_one_sync(); }

  // For step `i`, counted through all chunks: its number within its result.
  static __device__ int StepOf(int i) { return i / (kSteps * kResults) * kSteps + i % kSteps; }
  template <int N>
  static __device__ bool HasStep(int i) {
    return StepOf(i) * First::kRowsAStep < N;
  }
  template <int N>
  static __device__ __forceinline__ Fragment Packed(const Sums<N>& sums, int i) {
    Fragment f{};
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int matrix = 4 * StepOf(i) + j;
      if (matrix >= 4 * N / First::kRowsAStep) break;
      const uint32_t of_result[] = {First::Pack(sums, matrix), Others::Pack(sums, matrix)...};
      f.at[j] = of_result[i / kSteps % kResults];
    }
    return f;
  }

  __device__ __forceinline__ void Stage(int chunk, int step, const Fragment& f) const {
    const uint32_t address = SharedAddress(staging_) + chunk % kBuffers * kChunkBytes +
                             First::Place(WarpIndex() % 4, LaneIndex());
    StoreMatrices<!kUpright>(kUpright ? address ^ step * 32 : address + step * kChunkBytes / kSteps,
                             f);
  }

  __device__ __forceinline__ void Store(const Product& p, unsigned chunk) const {
    if (!Leads()) return;
    const int line = chunk / kResults * kLines;
    using Hint = cute::TMA::CacheHintSm90;
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group.L2::cache_hint "
        "[%0, {%1, %2, %3, %4}], [%5], %6;" ::"l"(&p.results[chunk % kResults]),
        "r"(column_ + (kUpright ? line : 0)), "r"(place_.row + (kUpright ? 0 : line)),
        "r"(place_.end), "r"(int{kRaggedExtent}),
        "r"(SharedAddress(staging_) + chunk % kBuffers * kChunkBytes),
        "l"(static_cast<uint64_t>(p.keeps_results ? Hint::EVICT_LAST : Hint::EVICT_NORMAL))
        : "memory");
    cute::tma_store_arrive();
  }

  __device__ __forceinline__ void StoreHeld(const Product& p) {
    if (Leads()) cute::tma_store_wait<kBuffers - 1>();
    Synchronise();
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      if (kBuffers + held != next_chunk_) continue;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) Stage(kBuffers + held, step, held_[held][step]);
    }
    cute::tma_store_fence();
    Synchronise();
    Store(p, next_chunk_++);
  }

  // Of the last tile.
  Fragment held_[std::max(kHeld, 1)][kSteps] = {};
  Backlog backlog_;
  int next_chunk_ = 0;
  int column_ = 0;
  RaggedPlace place_{0, 0, 0};
};

// The sums as they are, added to Product::carry if there is one. They pass through shared memory in
// squares of 64, so that each half warp reads and writes 256 consecutive bytes.
template <bool kUpright>
class StoreF32 : public EpilogueBase {
 public:
  using EpilogueBase::EpilogueBase;

  // The carry sets out for L2 during the last steps, a square in every few.
  __device__ void Meanwhile(const Product& p, const Tile& tile, int steps_left) const {
    const int square = kMaxN / kSide - 1 - steps_left / kStepsASquare;
    if (p.carry == nullptr || square < 0 || steps_left % kStepsASquare != kStepsASquare - 1) return;
    ForOwnVectors(p, tile, square,
                  [&](int /*pass*/, int64_t index) { PrefetchVector(p.carry + index); });
  }

  template <int N>
  __device__ __forceinline__ void Write(const Product& p, const Sums<N>& sums,
                                        const Tile& tile) const {
#pragma unroll
    for (int square = 0; square < N / kSide; ++square) {
      float4 carried[kPasses] = {};
      if (p.carry != nullptr) {
        ForOwnVectors(p, tile, square, [&](int pass, int64_t index) {
          carried[pass] = __ldcs(reinterpret_cast<const float4*>(p.carry + index));
        });
      }
      Synchronise();
#pragma unroll
      for (int i = 0; i < kSide / 2; i += 2) {
        const int of_left = 16 * (WarpIndex() % 4) + SumRow(i % 4);
        const int of_right = i / 4 * 8 + SumColumn(0);
        const float* pair = sums + square * kSide / 2 + i;
        if constexpr (kUpright) {
          *reinterpret_cast<float2*>(Staged(of_left, of_right)) = {pair[0], pair[1]};
        } else {
          *Staged(of_right, of_left) = pair[0];
          *Staged(of_right + 1, of_left) = pair[1];
        }
      }
      Synchronise();
      ForOwnVectors(p, tile, square, [&](int pass, int64_t index) {
        const float4 a = carried[pass];
        const float4 b = *reinterpret_cast<const float4*>(Staged(OwnRow(pass), OwnColumn()));
        __stcs(reinterpret_cast<float4*>(p.f32_results + index),
               {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w});
      });
    }
  }

 private:
  static constexpr int kSide = 64;
  static constexpr int kStepsASquare = 4;
  static constexpr int kPasses = kSide * kSide / (4 * kWarpgroup);

  static __device__ int OwnRow(int pass) { return 8 * pass + threadIdx.x % kWarpgroup / 16; }
  static __device__ int OwnColumn() { return threadIdx.x % 16 * 4; }

  // The four rows that a warp writes at once are put in different banks.
  __device__ float* Staged(int row, int column) const {
    const int turn = (kUpright ? row : row / 2) % 4;
    return reinterpret_cast<float*>(staging_) + row * kSide + (column ^ 8 * turn);
  }

  // Calls body(pass, index in the results) for this thread's vectors of a square that lie within.
  template <typename Body>
  __device__ __forceinline__ void ForOwnVectors(const Product& p, const Tile& tile, int square,
                                                Body body) const {
    const int of_left = tile.first_column + kSide * warpgroup_;
    const int of_right = tile.rows.first + kSide * square;
    const int rows = kUpright ? p.columns : p.rows;
    const int columns = kUpright ? p.rows : p.columns;
    const int row = (kUpright ? of_left : of_right) + OwnRow(0);
    const int column = (kUpright ? of_right : of_left) + OwnColumn();
    const int64_t first = (int64_t{tile.expert} * rows + row) * columns + column;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (row + 8 * pass < rows && column < columns)
        body(pass, first + int64_t{columns} * 8 * pass);
    }
  }
};

}  // namespace moe::cuda::hopper
