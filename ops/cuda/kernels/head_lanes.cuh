#pragma once

// The way from the fused projection to q, k and v. A block takes a token; a thread holds a run from
// the first half of what turns in a head and the run of the second half that turns with it, or else
// two runs from the halves of the rest.

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/reduce.cuh"
#include "ops/defs/paging.h"

namespace moe::cuda {

inline constexpr int kColumnsALane = 2 * kVector;
inline constexpr int kMaxHeadLanes = kMaxAttentionInputColumns / kColumnsALane;

inline int HeadLanesOf(int64_t qkv_columns) { return RoundUp(qkv_columns / kColumnsALane, kWarp); }

struct HeadNorm {
  static HeadNorm Of(const Tensor& weight, int head_size) {
    return {weight.as<float>(), weight.dims[0] > head_size};
  }

  const float* weight;  // Null for none.
  bool whole;           // Over all heads of the projection.
};

struct HeadArguments {
  const void* qkv;
  const int32_t* positions;
  const float* frequencies;
  HeadNorm q_norm;
  HeadNorm k_norm;
  Rows rows;
  int size;
  int pairs;  // That turn, at the start of each head. A multiple of kVector.
  int q_heads;
  int kv_heads;
  AttentionInputOptions options;
};

struct Halves {
  Floats<kVector> low;
  Floats<kVector> high;
};

template <typename Function, typename... Others>
__device__ __forceinline__ Halves Map(Function function, const Halves& first,
                                      const Others&... others) {
  return {Map(function, first.low, others.low...), Map(function, first.high, others.high...)};
}

__device__ __forceinline__ float Dot(const Halves& a, const Halves& b) {
  return Dot(a.high, b.high, Dot(a.low, b.low));
}

// A token's angles, in shared memory.
struct Angles {
  // Takes the whole block, and a barrier after it.
  __device__ void Compute(const HeadArguments& a, int position) {
    for (int i = threadIdx.x; i < a.pairs; i += blockDim.x) {
      sincosf(position * a.frequencies[i], &sines[i], &cosines[i]);
    }
  }

  alignas(16) float cosines[kMaxHeadSize / 2];
  alignas(16) float sines[kMaxHeadSize / 2];
};

// A thread's place among the heads.
class HeadLane {
 public:
  using F32 = Run<float, kVector>;

  __device__ explicit HeadLane(const HeadArguments& a)
      : a_(a),
        head_(threadIdx.x / (a.size / kColumnsALane)),
        column_(threadIdx.x % (a.size / kColumnsALane) * kVector) {
    if (column_ >= a.pairs) column_ += a.pairs;
  }

  // Those past the last head only keep the others company.
  __device__ bool idle() const { return head_ >= a_.q_heads + 2 * a_.kv_heads; }
  __device__ bool is_q() const { return head_ < a_.q_heads; }
  __device__ bool is_v() const { return head_ >= a_.q_heads + a_.kv_heads; }
  __device__ bool normed() const { return !is_v() && norm().weight != nullptr; }
  template <typename T>
  __device__ T OfPart(T q, T k, T v) const {
    return is_q() ? q : is_v() ? v : k;
  }

  __device__ int column() const { return column_; }
  __device__ int head_in_part() const {
    return head_ - OfPart(0, a_.q_heads, a_.q_heads + a_.kv_heads);
  }
  __device__ int64_t IndexInPart(int64_t row) const {
    return (row * part_heads() + head_in_part()) * a_.size + column_;
  }
  __device__ int64_t IndexInQkv(int64_t row) const {
    return (row * (a_.q_heads + 2 * a_.kv_heads) + head_) * a_.size + column_;
  }

  template <typename R>
  __device__ Halves Load(const void* base, int64_t index) const {
    return {R::Load(base, index), R::Load(base, index + gap())};
  }
  template <typename R>
  __device__ void Store(void* base, int64_t index, const Halves& values) const {
    R::Store(base, index, values.low);
    R::Store(base, index + gap(), values.high);
  }

  // Notes each head's sum of `value`. Takes the whole block, and a barrier after it.
  __device__ void SumEachHead(float value, float (&of_head)[kMaxHeadLanes]) const {
    value = WarpReduce<Sum>(value, a_.size / kColumnsALane);
    if (column_ == 0) of_head[head_] = value;
  }
  // The mean of those over the columns that the norm spans.
  __device__ float MeanOverNorm(const float (&of_head)[kMaxHeadLanes]) const {
    const int first = norm().whole ? head_ - head_in_part() : head_;
    const int count = norm().whole ? part_heads() : 1;
    float sum = 0;
    for (int i = 0; i < count; ++i) sum += of_head[first + i];
    return sum / (count * a_.size);
  }
  __device__ Halves Weights() const {
    return Load<F32>(norm().weight, (norm().whole ? head_in_part() * a_.size : 0) + column_);
  }

  // `direction` is 1, or -1 to turn back.
  __device__ void Turn(const Angles& angles, float direction, Halves& values) const {
    if (!turns()) return;
    const Floats<kVector> cosine = F32::Load(angles.cosines, column_);
    const Floats<kVector> sine = F32::Load(angles.sines, column_);
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const float x = values.low.at[i] * a_.options.rope_scale;
      const float y = values.high.at[i] * a_.options.rope_scale;
      values.low.at[i] = x * cosine.at[i] - y * (direction * sine.at[i]);
      values.high.at[i] = y * cosine.at[i] + x * (direction * sine.at[i]);
    }
  }

  template <typename R>
  __device__ Halves Read(int64_t row) const {
    return idle() ? Halves{} : Load<R>(a_.qkv, IndexInQkv(row));
  }

  // All that Finished needs beside the token's values. Takes the whole block.
  struct Prepared {
    const Angles* angles;
    Halves weights;
  };
  __device__ Prepared Prepare(int position) const {
    __shared__ Angles angles;
    const Halves weights = normed() ? Weights() : Halves{};
    angles.Compute(a_, position);
    return {&angles, weights};
  }

  // Takes this thread's runs of a token through the norm, the clamp and rope. Takes the whole
  // block.
  __device__ Halves Finished(Halves x, const Prepared& prepared) const {
    __shared__ float squares[kMaxHeadLanes];
    SumEachHead(Dot(x, x), squares);
    __syncthreads();
    if (normed()) {
      const float factor = rsqrtf(MeanOverNorm(squares) + a_.options.epsilon);
      x = Map([&](float value, float weight) { return value * factor * weight; }, x,
              prepared.weights);
    }
    if (const float limit = a_.options.limit; limit > 0) {
      x = Map([&](float value) { return ClampTo(value, limit); }, x);
    }
    if (!is_v()) Turn(*prepared.angles, 1, x);
    return x;
  }

 private:
  __device__ bool turns() const { return column_ < a_.pairs; }
  // From the first run to the second.
  __device__ int gap() const { return turns() ? a_.pairs : a_.size / 2 - a_.pairs; }
  __device__ HeadNorm norm() const { return is_q() ? a_.q_norm : a_.k_norm; }
  __device__ int part_heads() const { return is_q() ? a_.q_heads : a_.kv_heads; }

  const HeadArguments& a_;
  int head_;
  int column_;
};

}  // namespace moe::cuda
