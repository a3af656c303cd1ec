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

  // Lane l holds the experts l, l + 32, and so on.
  template <int kEach>
  __device__ __forceinline__ Choice Choose(int64_t token) const {
    const int lane = LaneIndex();
    const float* row = logits + token * experts;
    float values[kEach];
    float largest = -INFINITY;
    bool finite = true;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const bool exists = i * kWarp + lane < experts;
      values[i] = exists ? row[i * kWarp + lane] : -INFINITY;
      largest = fmaxf(largest, values[i]);
      finite = finite && (!exists || isfinite(values[i]));
    }
    float total = 0;
    if (!options.sigmoid) {
      largest = WarpReduce<Largest>(largest);
#pragma unroll
      for (int i = 0; i < kEach; ++i) total += expf(values[i] - largest);
      total = WarpReduce<Sum>(total);
    }
    const auto score = [&](float logit) {
      return options.sigmoid ? Sigmoid(logit) : expf(logit - largest) / total;
    };

    uint32_t ranks[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int expert = i * kWarp + lane;
      ranks[i] = expert >= experts
                     ? 0
                     : RankOf(bias == nullptr ? values[i] : score(values[i]) + bias[expert]);
    }
    const bool chosen = lane < options.top_k;
    int id = 0;
    if (replay == nullptr) {
      id = TakeBest(ranks);
    } else if (chosen) {
      id = min(max(replay[token * options.top_k + lane], 0), experts - 1);
    }

    float weight = chosen ? score(row[id]) : 0;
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
