// Reorders the axes of a tensor, so that reads and writes both run along lines where they can.

#include <algorithm>

#include "ops/cuda/einsum/launchers.h"
#include "ops/cuda/kernels/launch.cuh"

namespace moe::cuda {
namespace {

using einsum::Permutation;

constexpr int kLast = Permutation::kLast;
constexpr int kPermutingThreads = 256;
constexpr int kTurnedSide = 32;
// Along a shorter axis, most of a square would be empty.
constexpr int64_t kShortestTurned = 8;

// A tensor's live elements, counted in units of several.
struct LiveUnits {
  __device__ int64_t Count() const { return rows.Live() * columns / unit; }

  Rows rows;
  int64_t columns;
  int64_t unit;
};

template <typename Unit>
__global__ void __launch_bounds__(kPermutingThreads)
    GatherUnitsKernel(const Unit* x, Unit* y, const Permutation unsized, const LiveUnits live) {
  AwaitPreviousKernel();
  const Permutation p = unsized.For(live.Count());
  for (int64_t i = int64_t{blockIdx.x} * kPermutingThreads + threadIdx.x; i < p.elements;
       i += int64_t{gridDim.x} * kPermutingThreads) {
    y[i] = x[p.PlaceOf<kMaxRank>(i).source];
  }
}

// The last axis is the result's innermost, and the one before it the source's. A block turns a
// square of those two at a time.
template <typename Unit>
__global__ void __launch_bounds__(kPermutingThreads)
    TurnSquaresKernel(const Unit* x, Unit* y, const Permutation unsized, const LiveUnits live) {
  __shared__ Unit square[kTurnedSide][kTurnedSide + 4 / sizeof(Unit)];
  AwaitPreviousKernel();
  const Permutation p = unsized.For(live.Count());
  if (p.elements == 0) return;
  const int64_t height = p.axes[kLast - 1].extent.value, width = p.axes[kLast].extent.value;
  const int64_t down = CeilDiv(height, kTurnedSide), across = CeilDiv(width, kTurnedSide);
  const int64_t squares = p.elements / (height * width) * down * across;
  const int lane = threadIdx.x % kTurnedSide, first = threadIdx.x / kTurnedSide;
  constexpr int kStep = kPermutingThreads / kTurnedSide;
  for (int64_t index = blockIdx.x; index < squares; index += gridDim.x) {
    const Permutation::Place plane = p.PlaceOf<kLast - 1>(index / (down * across));
    const int64_t top = index / across % down * kTurnedSide, left = index % across * kTurnedSide;
#pragma unroll
    for (int line = 0; line < kTurnedSide; line += kStep) {
      const int64_t row = top + lane, column = left + first + line;
      if (row >= height || column >= width) continue;
      square[lane][first + line] = x[plane.source + column * p.axes[kLast].source.value + row];
    }
    __syncthreads();
#pragma unroll
    for (int line = 0; line < kTurnedSide; line += kStep) {
      const int64_t row = top + first + line, column = left + lane;
      if (row >= height || column >= width) continue;
      y[plane.target + row * p.axes[kLast - 1].target.value + column] = square[first + line][lane];
    }
    __syncthreads();
  }
}

__global__ void EvenOffsetsKernel(int32_t* offsets, int count, const LiveUnits rows) {
  AwaitPreviousKernel();
  const int64_t each = rows.Count();
  for (int group = threadIdx.x; group < count; group += blockDim.x) {
    offsets[group] = static_cast<int32_t>(group * each);
  }
}

// Of a permutation that keeps its innermost axis, whose extent `unit` divides.
Permutation InUnitsOf(int64_t unit, Permutation p) {
  p.elements /= unit;
  p.axes[kLast].extent.value /= unit;
  for (int axis = 0; axis < kLast; ++axis) {
    p.axes[axis].source.value /= unit;
    p.axes[axis].target.value /= unit;
  }
  return p;
}

template <typename Unit>
cudaError_t MoveUnits(void (*kernel)(const Unit*, Unit*, Permutation, LiveUnits),
                      const Queue& queue, const Call& call, const Permutation& p) {
  const Tensor& x = call.inputs[0];
  const int64_t unit = sizeof(Unit) / SizeOf(x.dtype);
  const int64_t blocks = std::min<int64_t>(CeilDiv(x.dims.Count() / unit, kPermutingThreads),
                                           8 * queue.multiprocessors());
  return Launch(kernel, queue, {dim3(blocks), kPermutingThreads}, x.as<const Unit>(),
                call.outputs[0].as<Unit>(), p, LiveUnits{x.rows(), x.columns(), unit});
}

template <typename Element>
cudaError_t PermuteElements(const Queue& queue, const Call& call, Permutation p) {
  constexpr int64_t kUnit = sizeof(uint4) / sizeof(Element);
  const auto is_long = [](const Permutation::Axis& axis) {
    return axis.extent.open || axis.extent.value >= kShortestTurned;
  };
  Permutation::Axis& last = p.axes[kLast];
  Permutation::Axis* const innermost = std::find_if(
      p.axes, &last,
      [](const Permutation::Axis& axis) { return axis.source == Permutation::Length{}; });
  // A part of a caller's tensor may start anywhere.
  const bool aligned = reinterpret_cast<uintptr_t>(call.inputs[0].data) % sizeof(uint4) == 0;
  if (innermost == &last && last.extent.value % kUnit == 0 && aligned) {
    return MoveUnits(GatherUnitsKernel<uint4>, queue, call, InUnitsOf(kUnit, p));
  }
  if (innermost == &last || !is_long(*innermost) || !is_long(last)) {
    return MoveUnits(GatherUnitsKernel<Element>, queue, call, p);
  }
  std::swap(*innermost, p.axes[kLast - 1]);
  return MoveUnits(TurnSquaresKernel<Element>, queue, call, p);
}

}  // namespace

cudaError_t Permute(const Queue& queue, const Call& call, const Permutation& permutation) {
  return call.inputs[0].dtype == DType::kF32 ? PermuteElements<uint32_t>(queue, call, permutation)
                                             : PermuteElements<uint16_t>(queue, call, permutation);
}

cudaError_t EvenOffsets(const Queue& queue, const Call& call, int64_t divisor) {
  const Tensor &x = call.inputs[0], &offsets = call.outputs[0];
  return Launch(EvenOffsetsKernel, queue, {1, kPermutingThreads}, offsets.as<int32_t>(),
                static_cast<int>(offsets.dims[0]), LiveUnits{x.rows(), x.columns(), divisor});
}

}  // namespace moe::cuda
