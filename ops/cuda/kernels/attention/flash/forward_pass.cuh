#pragma once

// Attention itself: a band of queries takes the softmax of one step's keys while the values of the
// step before are mixed.

#include "ops/cuda/kernels/attention/flash/masks.cuh"

namespace moe::cuda::flash {

template <typename Cores, Tiling kT>
class ForwardPass {
 public:
  static constexpr Tiling kTiling = kT;
  static constexpr int kOwn = 1;  // q
  static constexpr bool kByKey = false;
  using At = Slot<kT.stages>;

  __device__ __forceinline__ ForwardPass(const Operands& p, const Seat& seat, auto own)
      : p_(p), seat_(seat), mask_(p, seat), q_(own(0)) {
    if (p.sinks == nullptr) return;
    // A sink is a first key, whose value is 0. Four lanes share a row's total.
    offset_[0] = offset_[1] = fmaxf(p.sinks[seat.head] * kLog2E, kNothing);
    total_[0] = total_[1] = 0.25F;
  }

  template <bool kFirst>
  __device__ __forceinline__ void Step(auto& shared, const auto& turns, At before, At now,
                                       int first_key) {
    Band<kT.step_rows> scores;
    shared.gates[kKeys].AwaitFull(now);
    turns.Await();
    Cores::StartScores(scores, q_, shared.Streamed(kKeys, now));
    if (!kFirst) Cores::StartMix(mixed_, weights_, shared.Streamed(kValues, before));
    turns.Pass();

    kFirst ? Cores::FinishAll(scores) : Cores::FinishOlder(scores);
    shared.gates[kKeys].Release(now);
    mask_.Apply(scores, first_key);
    float decay[2];
    Weigh(scores, decay);
    scores.Pin();
    // The loop in this wait keeps the compiler from waiting for the mix before the exponentials.
    shared.gates[kValues].AwaitFull(now);
    if (!kFirst) {
      Cores::FinishAll(mixed_);
      shared.gates[kValues].Release(before);
      if (__any_sync(kAllLanes, decay[0] != 1 || decay[1] != 1)) {
#pragma unroll
        for (int i = 0; i < kT.value_size / 2; ++i) mixed_.at[i] *= decay[mixed_.Half(i)];
      }
    }
    weights_.Pack(scores);
  }

  __device__ __forceinline__ void MixLast(auto& shared, const auto& turns, At last) {
    turns.Await();
    Cores::StartMix(mixed_, weights_, shared.Streamed(kValues, last));
    turns.Pass();
    Cores::FinishAll(mixed_);
    shared.gates[kValues].Release(last);
  }

  // Either result may be unwanted.
  __device__ __forceinline__ void Store() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = WarpReduce<Sum>(total_[half], 4);
      const int64_t index = seat_.Index(p_, half);
      StoreRow(p_.results[0] + index * kT.value_size, seat_.Live(half) && p_.results[0] != nullptr,
               mixed_, half, __fdividef(1, total));
      if (p_.log_sums != nullptr && seat_.Live(half) && SumColumn(0) == 0) {
        p_.log_sums[index] = (offset_[half] + __log2f(total)) * (1 / kLog2E);
      }
    }
  }

 private:
  static constexpr int kKeys = 0, kValues = 1;
  // Finite, so that a step without a visible key subtracts no infinity from infinity.
  static constexpr float kNothing = -1e30F;
  // A row's offset follows its largest exponent only once that leads by this much, so what has
  // been mixed seldom needs scaling.
  static constexpr float kSlack = 6;

  // Turns scores into weights, and gives the factors that bring earlier sums to their scale.
  __device__ __forceinline__ void Weigh(Band<kT.step_rows>& scores, float (&decay)[2]) {
    const float scale = p_.scale * kLog2E;
    float largest[4] = {scores.at[0], scores.at[1], scores.at[2], scores.at[3]};
#pragma unroll
    for (int i = 4; i < kT.step_rows / 2; ++i) largest[i % 4] = fmaxf(largest[i % 4], scores.at[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top =
          scale * WarpReduce<Largest>(fmaxf(largest[2 * half], largest[2 * half + 1]), 4);
      const float offset = top > offset_[half] + kSlack ? top : offset_[half];
      decay[half] = Exp2(offset_[half] - offset);
      offset_[half] = offset;
      total_[half] *= decay[half];
    }
#pragma unroll
    for (int i = 0; i < kT.step_rows / 2; ++i) {
      scores.at[i] = Exp2(fmaf(scores.at[i], scale, -offset_[scores.Half(i)]));
      total_[scores.Half(i)] += scores.at[i];
    }
  }

  const Operands& p_;
  Seat seat_;
  KeyMask mask_;
  OwnRows<kT.head_size, kT.tile_rows(), kT.own_in_registers> q_;
  PackedBand<kT.step_rows> weights_;
  Band<kT.value_size> mixed_ = {};
  float offset_[2] = {kNothing, kNothing};  // Taken off the base-2 exponents.
  float total_[2] = {};
};

}  // namespace moe::cuda::flash
