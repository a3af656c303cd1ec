#pragma once

// The gradients of attention: dq by query, then dk and dv by key. Both work out the weights p and
// ds = p (dy . v - dy . out) for themselves. That makes seven products where five would do, and in
// return no sum is shared between blocks. The scale is applied last.
//
// A step's second scores start only when the mix of the step before has ended, since they need the
// registers of its weights.

#include "ops/cuda/kernels/attention/flash/masks.cuh"

namespace moe::cuda::flash {

template <typename Cores, Tiling kT>
class QueryGradientPass {
 public:
  static constexpr Tiling kTiling = kT;
  static constexpr int kOwn = 3;  // q, dy, out
  static constexpr bool kByKey = false;
  using At = Slot<kT.stages>;

  __device__ __forceinline__ QueryGradientPass(const Operands& p, const Seat& seat, auto own)
      : p_(p), seat_(seat), mask_(p, seat), q_(own(0)), dy_(own(1)) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      log2_sum_[half] = seat.Live(half) ? kLog2E * p.log_sums[seat.Index(p, half)] : 0;
    }
#pragma unroll
    for (int k = 0; k < kT.value_size / 16; ++k) {
      const Fragment dy = own(1).Load(k), out = own(2).Load(k);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto row = [&](const Fragment& f) { return Unpack({f.at[half], f.at[half + 2]}); };
        const Floats<kVector> a = row(dy), b = row(out);
#pragma unroll
        for (int i = 0; i < 4; ++i) dy_dot_out_[half] = fmaf(a.at[i], b.at[i], dy_dot_out_[half]);
      }
    }
#pragma unroll
    for (float& dot : dy_dot_out_) dot = WarpReduce<Sum>(dot, 4);
  }

  template <bool kFirst>
  __device__ __forceinline__ void Step(auto& shared, const auto& turns, At before, At now,
                                       int first_key) {
    Band<kT.step_rows> scores, leads;
    for (auto& gates : shared.gates) gates.AwaitFull(now);
    turns.Await();
    if (!kFirst) Cores::StartMix(dq_, ds_, shared.Streamed(kKeys, before));
    Cores::StartScores(scores, q_, shared.Streamed(kKeys, now));
    if (!kFirst) Cores::FinishOlder(dq_);
    Cores::StartScores(leads, dy_, shared.Streamed(kValues, now));
    turns.Pass();
    if (!kFirst) shared.gates[kKeys].Release(before);

    Cores::FinishOlder(scores);
    mask_.Apply(scores, first_key);
#pragma unroll
    for (int i = 0; i < kT.step_rows / 2; ++i) {
      scores.at[i] = Exp2(fmaf(scores.at[i], p_.scale * kLog2E, -log2_sum_[scores.Half(i)]));
    }
    Cores::FinishAll(leads);
    shared.gates[kValues].Release(now);
#pragma unroll
    for (int i = 0; i < kT.step_rows / 2; ++i) {
      leads.at[i] = scores.at[i] * (leads.at[i] - dy_dot_out_[leads.Half(i)]);
    }
    ds_.Pack(leads);
  }

  __device__ __forceinline__ void MixLast(auto& shared, const auto& turns, At last) {
    turns.Await();
    Cores::StartMix(dq_, ds_, shared.Streamed(kKeys, last));
    turns.Pass();
    Cores::FinishAll(dq_);
    shared.gates[kKeys].Release(last);
  }

  __device__ __forceinline__ void Store() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      StoreRow(p_.results[0] + seat_.Index(p_, half) * kT.head_size, seat_.Live(half), dq_, half,
               p_.scale);
      if (SumColumn(0) != 0) continue;
      const int64_t index = seat_.head * p_.padded_rows + seat_.Row(half);
      p_.log2_sums[index] = log2_sum_[half];
      p_.dy_dot_out[index] = dy_dot_out_[half];
    }
  }

 private:
  static constexpr int kKeys = 0, kValues = 1;

  const Operands& p_;
  Seat seat_;
  KeyMask mask_;
  OwnRows<kT.head_size, kT.tile_rows(), kT.own_in_registers> q_;
  OwnRows<kT.value_size, kT.tile_rows(), kT.own_in_registers> dy_;
  float log2_sum_[2];
  float dy_dot_out_[2] = {};
  PackedBand<kT.step_rows> ds_;
  Band<kT.head_size> dq_ = {};
};

// Its scores are transposed: a key for a row and a query for a column.
template <typename Cores, Tiling kT>
class KeyGradientPass {
 public:
  static constexpr Tiling kTiling = kT;
  static constexpr int kOwn = 2;  // k, v
  static constexpr bool kByKey = true;
  using At = Slot<kT.stages>;

  __device__ __forceinline__ KeyGradientPass(const Operands& p, const Seat& seat, auto own)
      : p_(p), seat_(seat), k_(own(0)), v_(own(1)) {}

  template <bool kFirst>
  __device__ __forceinline__ void Step(auto& shared, const auto& turns, At before, At now,
                                       int first_query) {
    Band<kT.step_rows> scores, leads;
    for (auto& gates : shared.gates) gates.AwaitFull(now);
    turns.Await();
    if (!kFirst) StartMixes(shared, before);
    Cores::StartScores(scores, k_, shared.Streamed(kQueries, now));
    if (!kFirst) Cores::FinishOlder(dk_, dv_);
    Cores::StartScores(leads, v_, shared.Streamed(kGradients, now));
    turns.Pass();
    if (!kFirst) {
      for (auto& gates : shared.gates) gates.Release(before);
    }

    const auto& facts = shared.facts[now.stage];
    Cores::FinishOlder(scores);
    MaskQueries(scores, seat_, first_query, facts.first_keys);
#pragma unroll
    for (int i = 0; i < kT.step_rows / 2; ++i) {
      scores.at[i] = Exp2(fmaf(scores.at[i], p_.scale * kLog2E, -OfColumn(facts.log2_sums, i)));
    }
    Cores::FinishAll(leads);
#pragma unroll
    for (int i = 0; i < kT.step_rows / 2; ++i) {
      leads.at[i] = scores.at[i] * (leads.at[i] - OfColumn(facts.dy_dot_out, i));
    }
    weights_.Pack(scores);
    ds_.Pack(leads);
  }

  __device__ __forceinline__ void MixLast(auto& shared, const auto& turns, At last) {
    turns.Await();
    StartMixes(shared, last);
    turns.Pass();
    Cores::FinishAll(dk_, dv_);
    for (auto& gates : shared.gates) gates.Release(last);
  }

  __device__ __forceinline__ void Store() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int64_t index = seat_.Index(p_, half);
      StoreRow(p_.results[0] + index * kT.head_size, seat_.Live(half), dk_, half, p_.scale);
      StoreRow(p_.results[1] + index * kT.value_size, seat_.Live(half), dv_, half, 1);
    }
  }

 private:
  static constexpr int kQueries = 0, kGradients = 1;

  // The value for the query of the thread's score i. Neighbours are read together.
  static __device__ __forceinline__ float OfColumn(const float* values, int i) {
    const float2 pair = reinterpret_cast<const float2*>(values)[i / 4 * 4 + LaneIndex() % 4];
    return i % 2 == 0 ? pair.x : pair.y;
  }

  __device__ __forceinline__ void StartMixes(const auto& shared, At step) {
    Cores::StartMix(dv_, weights_, shared.Streamed(kGradients, step));
    Cores::StartMix(dk_, ds_, shared.Streamed(kQueries, step));
  }

  const Operands& p_;
  Seat seat_;
  OwnRows<kT.head_size, kT.tile_rows(), kT.own_in_registers> k_;
  OwnRows<kT.value_size, kT.tile_rows(), kT.own_in_registers> v_;
  PackedBand<kT.step_rows> weights_, ds_;
  Band<kT.head_size> dk_ = {};
  Band<kT.value_size> dv_ = {};
};

}  // namespace moe::cuda::flash
