#pragma once

// The route op for one token, by one warp.

#include <climits>
#include <type_traits>

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/reduce.cuh"
#include "ops/defs/routing.h"
#include "ops/device/call.h"

namespace moe::cuda {

// Lane k holds the token's k-th expert.
struct Choice {
  int id;
  float weight;
  bool finite;  // All of the token's logits are.
};

struct Router {
  // `logits` is the index of the operands (logits, bias, replay, non_finite); the call's first
  // results are ids and weights.
  static Router Of(const Call& call, int logits, const RouteOptions& options) {
    const Tensor* in = &call.inputs[logits];
    return {in[0].as<float>(),
            in[1].as<float>(),
            in[2].as<int32_t>(),
            in[3].as<unsigned long long>(),
            call.outputs[0].as<int32_t>(),
            call.outputs[1].as<float>(),
            static_cast<int>(in[0].dims[1]),
            options};
  }

  // Calls function(std::integral_constant<int, kEach>) with a kEach that Choose can take.
  template <typename Function>
  auto WithExpertsALane(Function function) const {
    if (experts <= 4 * kWarp) return function(std::integral_constant<int, 4>());
    if (experts <= 12 * kWarp) return function(std::integral_constant<int, 12>());
    return function(std::integral_constant<int, kMaxExperts / kWarp>());
  }

  __device__ void Publish(int64_t token, const Choice& choice) const {
    if (LaneIndex() >= options.top_k) return;
    ids[token * options.top_k + LaneIndex()] = choice.id;
    weights[token * options.top_k + LaneIndex()] = choice.weight;
    if (LaneIndex() == 0 && !choice.finite && non_finite != nullptr) atomicAdd(non_finite, 1);
  }

  template <int kEach>
  __device__ __forceinline__ Choice Choose(int64_t token) const {
    return Weigh<kEach>(token, Pick<kEach>(token));
  }

  // The first half of Choose, which gives the ids.
  template <int kEach>
  __device__ __forceinline__ int Pick(int64_t token) const {
    const int lane = LaneIndex();
    if (replay != nullptr) {
      const int id = lane < options.top_k ? replay[token * options.top_k + lane] : 0;
      return min(max(id, 0), experts - 1);
    }
    Floats<kEach> values = LogitsOf<kEach>(token);
    if (bias != nullptr || options.best_two) values = Map(ScorerOf(values), values);
    uint32_t ranks[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int expert = i * kWarp + lane;
      if (bias != nullptr && expert < experts) values.at[i] += bias[expert];
      ranks[i] = expert < experts ? RankOf(values.at[i]) : 0;
    }
    if (options.top_groups < options.groups) KeepBestGroups(ranks);
    return TakeBest(ranks);
  }

  // The second half.
  template <int kEach>
  __device__ __forceinline__ Choice Weigh(int64_t token, int id) const {
    const Floats<kEach> values = LogitsOf<kEach>(token);
    const float logit = logits[token * experts + id];
    bool finite = true;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      finite = finite && (i * kWarp + LaneIndex() >= experts || isfinite(values.at[i]));
    }
    const Scorer score = ScorerOf(values);
    float weight = LaneIndex() < options.top_k ? score(logit) : 0;
    if (options.renormalise) weight /= WarpReduce<Sum>(weight) + kRenormaliseEpsilon;
    return {id, weight * options.scale, __all_sync(kAllLanes, finite) != 0};
  }

  const float* logits;
  const float* bias;
  const int32_t* replay;
  unsigned long long* non_finite;
  int32_t* ids;
  float* weights;
  int experts;
  RouteOptions options;

 private:
  // From a logit to its score.
  struct Scorer {
    bool sigmoid;
    float largest = -INFINITY;
    float total = 0;

    __device__ float operator()(float logit) const {
      return sigmoid ? Sigmoid(logit) : expf(logit - largest) / total;
    }
  };

  // Lane l holds the experts l, l + 32, and so on.
  template <int kEach>
  __device__ __forceinline__ Floats<kEach> LogitsOf(int64_t token) const {
    Floats<kEach> values;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int expert = i * kWarp + LaneIndex();
      values.at[i] = expert < experts ? logits[token * experts + expert] : -INFINITY;
    }
    return values;
  }

  template <int kEach>
  __device__ __forceinline__ Scorer ScorerOf(const Floats<kEach>& values) const {
    Scorer scorer{options.sigmoid};
    if (options.sigmoid) return scorer;
#pragma unroll
    for (const float value : values.at) scorer.largest = fmaxf(scorer.largest, value);
    scorer.largest = WarpReduce<Largest>(scorer.largest);
#pragma unroll
    for (const float value : values.at) scorer.total += expf(value - scorer.largest);
    scorer.total = WarpReduce<Sum>(scorer.total);
    return scorer;
  }

  // Undoes RankOf.
  static __device__ float ValueOf(uint32_t rank) {
    return __uint_as_float((rank & 0x80000000) != 0 ? rank & 0x7FFFFFFF : ~rank);
  }

  // Strikes out the experts of all other groups. Lane g keeps the rank of group g.
  template <int kEach>
  __device__ __forceinline__ void KeepBestGroups(uint32_t (&ranks)[kEach]) const {
    const int lane = LaneIndex();
    const int size = experts / options.groups;
    const auto in_group = [&](int i, int group) {
      return static_cast<uint32_t>(i * kWarp + lane - group * size) < size;
    };
    uint32_t group_rank = 0;
#pragma unroll 1
    for (int group = 0; group < options.groups; ++group) {
      uint32_t first = 0, second = 0;
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const uint32_t rank = in_group(i, group) ? ranks[i] : 0;
        second = max(second, min(first, rank));
        first = max(first, rank);
      }
      uint32_t best = __reduce_max_sync(kAllLanes, first);
      if (options.best_two) {
        const int leader = __ffs(__ballot_sync(kAllLanes, first == best)) - 1;
        const uint32_t next = __reduce_max_sync(kAllLanes, lane == leader ? second : first);
        best = RankOf(ValueOf(best) + ValueOf(next));
      }
      if (lane == group) group_rank = best;
    }
#pragma unroll 1
    for (int left = options.groups; left > options.top_groups; --left) {
      const uint32_t worst = __reduce_min_sync(kAllLanes, group_rank == 0 ? UINT_MAX : group_rank);
      const int loser = __reduce_max_sync(kAllLanes, group_rank == worst ? lane : 0);
      if (lane == loser) group_rank = 0;
#pragma unroll
      for (int i = 0; i < kEach; ++i) ranks[i] = in_group(i, loser) ? 0 : ranks[i];
    }
  }

  // Each round finds the highest rank, then the lowest id that has it, and strikes that out.
  template <int kEach>
  __device__ __forceinline__ int TakeBest(uint32_t (&ranks)[kEach]) const {
    const int lane = LaneIndex();
    int id = 0;
    for (int k = 0; k < options.top_k; ++k) {
      uint32_t best = 0;
      int best_id = INT_MAX;
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        if (ranks[i] <= best) continue;
        best = ranks[i];
        best_id = i * kWarp + lane;
      }
      const bool leads = best == __reduce_max_sync(kAllLanes, best);
      const int winner = __reduce_min_sync(kAllLanes, leads ? best_id : INT_MAX);
      if (lane == k) id = winner;
#pragma unroll
      for (int i = 0; i < kEach; ++i) ranks[i] = i * kWarp + lane == winner ? 0 : ranks[i];
    }
    return id;
  }
};

}  // namespace moe::cuda
