#pragma once

// routed_swiglu_grad as the epilogue of the product that gives its g.
//
// It moves five values for each sum, which would leave the tensor cores idle for a long time. So
// Write only rounds the tile to bf16, half into shared memory and half into registers, and the
// warpgroup works through it while its next product runs: in passes of 16 rows, eight threads a
// row.

#include <numbers>

#include "ops/cuda/kernels/hopper/epilogues.cuh"

namespace moe::cuda::hopper {

class SwigluGradEpilogue : public EpilogueBase {
 public:
  static constexpr int kUnits = Plain::kColumns;  // That one part of a row's dot product covers.

  using EpilogueBase::EpilogueBase;

  __device__ void Begin(const Product& p, int steps) {
    backlog_.Begin(steps - 1, [&] { FinishRows(p); });
  }
  __device__ void Meanwhile(const Product& p, const Tile& /*tile*/, int /*steps_left*/) {
    if (backlog_.IsDue()) FinishRows(p);
  }
  __device__ void Drain(const Product& p) { Begin(p, 1); }

  template <int N>
  __device__ __forceinline__ void Write(const Product& p, const Sums<N>& sums, const Tile& tile) {
    backlog_.Add(N / kRowsAPass);
    pass_ = 0;
    unit_ = tile.first_column + kUnits * warpgroup_ + OwnVector() * kVector;
    row_ = tile.rows.first + OwnRow();
    end_row_ = unit_ < p.columns ? tile.rows.first + tile.rows.count : 0;
    Fetch(p);
#pragma unroll
    for (int pass = 1; pass <= kPassesAhead; ++pass) Prefetch(p, pass);

    Synchronise();
#pragma unroll
    for (int pass = 0; pass < N / kRowsAPass; ++pass) {
      const auto matrix = [&](int i) { return Plain::Pack(sums, 4 * pass + i); };
      const Fragment f{matrix(0), matrix(1), matrix(2), matrix(3)};
      if (pass < kStagedPasses) {
        Stage(pass, f);
      } else {
        held_[pass - kStagedPasses] = f;
      }
    }
    Synchronise();
  }

 private:
  static constexpr int kRowsAPass = kWarpgroup / StageTile::kVectors;
  static constexpr int kPassBytes = kRowsAPass * StageTile::kRowBytes;
  static constexpr int kStagedPasses = kStagingBytes / kPassBytes;
  static constexpr int kHeldPasses = kMaxN / kRowsAPass - kStagedPasses;
  // A step is shorter than a trip to memory, so x is sent for this early, as far as L2.
  static constexpr int kPassesAhead = 2;

  static __device__ int OwnRow() { return threadIdx.x % kWarpgroup / StageTile::kVectors; }
  static __device__ int OwnVector() { return threadIdx.x % StageTile::kVectors; }

  // Unlike FastSwiglu it is close to f32, as the mixing weights' gradient is.
  static __device__ float QuickSigmoid(float x) {
    float power, sigmoid;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(-std::numbers::log2e_v<float> * x));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(1 + power));
    return sigmoid;
  }

  static __device__ void Store(bf16* target, const Floats<kVector>& values) {
    const float* v = values.at;
    __stcs(reinterpret_cast<uint4*>(target), {PackBf16(v[0], v[1]), PackBf16(v[2], v[3]),
                                              PackBf16(v[4], v[5]), PackBf16(v[6], v[7])});
  }

  __device__ void Stage(int pass, const Fragment& f) const {
    StoreMatrices<true>(
        SharedAddress(staging_) + pass * kPassBytes + Plain::Place(WarpIndex() % 4, LaneIndex()),
        f);
  }

  // This thread's units in row `row` of a matrix that has `columns`.
  template <typename T>
  __device__ T* Units(T* matrix, uint32_t row, uint32_t columns) const {
    return matrix + (uint64_t{row} * columns + unit_);
  }

  __device__ void Prefetch(const Product& p, int passes_ahead) const {
    const int row = row_ + passes_ahead * kRowsAPass;
    if (row >= end_row_) return;
    const bf16* gates = Units(p.swiglu.x, row, 2 * p.columns);
    PrefetchVector(gates);
    PrefetchVector(gates + p.columns);
  }

  __device__ void Fetch(const Product& p) {
    if (row_ >= end_row_) return;
    const bf16* gates = Units(p.swiglu.x, row_, 2 * p.columns);
    gates_ = __ldcs(reinterpret_cast<const uint4*>(gates));
    ups_ = __ldcs(reinterpret_cast<const uint4*>(gates + p.columns));
    weight_ = __ldca(p.swiglu.row_weights + row_);
  }

  __device__ __forceinline__ void FinishRows(const Product& p) {
    if (pass_ == kStagedPasses) {
      pass_ = 0;
      Synchronise();
#pragma unroll
      for (int pass = 0; pass < kHeldPasses; ++pass) Stage(pass, held_[pass]);
      Synchronise();
    }
    uint4 staged;
    asm volatile(
        "ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
        : "=r"(staged.x), "=r"(staged.y), "=r"(staged.z), "=r"(staged.w)
        : "r"(StageTile{SharedAddress(staging_) + pass_ * kPassBytes}.At(OwnRow(), OwnVector()))
        : "memory");
    const Floats<kVector> g = Unpack(staged), gates = Unpack(gates_), ups = Unpack(ups_);

    Floats<kVector> weighted, dgates, dups;
    float dot = 0;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const float sigmoid = QuickSigmoid(gates.at[i]);
      const float silu = gates.at[i] * sigmoid;
      const float activation = silu * ups.at[i];
      const float gradient = weight_ * g.at[i];
      dot = fmaf(g.at[i], activation, dot);
      weighted.at[i] = weight_ * activation;
      dgates.at[i] = gradient * ups.at[i] * fmaf(silu, 1 - sigmoid, sigmoid);
      dups.at[i] = gradient * silu;
    }
    const bool has_units = row_ < end_row_;
    const SwigluGradient& s = p.swiglu;
    if (has_units) {
      bf16* dx = Units(s.dx, row_, 2 * p.columns);
      Store(dx, dgates);
      Store(dx + p.columns, dups);
      Store(Units(s.weighted, row_, p.columns), weighted);
    }
    dot = WarpReduce<Sum>(has_units ? dot : 0, StageTile::kVectors);
    if (has_units && OwnVector() == 0) s.dot_parts[uint64_t{unit_ / kUnits} * s.rows + row_] = dot;

    ++pass_;
    row_ += kRowsAPass;
    Fetch(p);
    Prefetch(p, kPassesAhead);
  }

  // Of the last tile.
  Fragment held_[kHeldPasses] = {};
  Backlog backlog_;
  int pass_ = 0;  // Within shared memory.
  // This thread's next units, and what it has fetched for them.
  uint32_t unit_ = 0;
  int row_ = 0;
  int end_row_ = 0;
  uint4 gates_{};
  uint4 ups_{};
  float weight_ = 0;
};

}  // namespace moe::cuda::hopper
