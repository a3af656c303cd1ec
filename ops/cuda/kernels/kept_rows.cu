// Keeping the experts' rows for the backward pass, up to a capacity.

#include <algorithm>

#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/training_launchers.h"

namespace moe::cuda {
namespace {

constexpr int kKeptThreads = 256;
constexpr int kKeptBlocksAMultiprocessor = 8;

// The rows in use are one range of memory. Those within the capacity come from `early`, and the
// rest from `late` unless it is null. Few of the rows may be in use, so the grid does not cover
// all.
template <typename Unit>
__global__ void __launch_bounds__(kKeptThreads, kKeptBlocksAMultiprocessor)
    JoinRowsKernel(const Unit* early, const Unit* late, Unit* target, const int32_t* in_use,
                   Rows capacity, int64_t row_units) {
  AwaitPreviousKernel();
  const int64_t split = min(int64_t{*in_use}, capacity.Live()) * row_units;
  const int64_t end = late == nullptr ? split : *in_use * row_units;
  const int64_t stride = int64_t{gridDim.x} * kKeptThreads;
  for (int64_t i = blockIdx.x * kKeptThreads + threadIdx.x; i < end; i += 2 * stride) {
    // Two loads are in flight at a time.
    const int64_t j = i + stride < end ? i + stride : i;
    const Unit at_i = (i < split ? early : late)[i], at_j = (j < split ? early : late)[j];
    target[i] = at_i;
    if (j != i) target[j] = at_j;
  }
}

cudaError_t JoinRows(const Queue& queue, const Tensor& early, const Tensor& late,
                     const Tensor& target, const Tensor& offsets, const Rows& capacity) {
  const int64_t row_bytes = target.columns() * SizeOf(target.dtype);
  const auto run = [&]<typename Unit>(Unit* units) {
    const int64_t row_units = row_bytes / sizeof(Unit);
    const dim3 grid(std::min<int64_t>(CeilDiv(target.dims[0] * row_units, kKeptThreads),
                                      queue.multiprocessors() * kKeptBlocksAMultiprocessor));
    return Launch(JoinRowsKernel<Unit>, queue, {grid, kKeptThreads}, early.as<Unit>(),
                  late.as<Unit>(), units, offsets.as<int32_t>() + offsets.dims[0] - 1, capacity,
                  row_units);
  };
  return row_bytes % sizeof(uint4) == 0 ? run(target.as<uint4>()) : run(target.as<uint16_t>());
}

__global__ void __launch_bounds__(kKeptThreads)
    LaterOffsetsKernel(const int32_t* offsets, int count, Rows capacity, int32_t* later) {
  AwaitPreviousKernel();
  const auto kept = static_cast<int32_t>(capacity.Live());
  for (int e = threadIdx.x; e < count; e += kKeptThreads) later[e] = max(offsets[e], kept);
}

}  // namespace

cudaError_t KeepRows(const Queue& queue, const Call& call) {
  const Tensor& kept = call.outputs[0];
  return JoinRows(queue, call.inputs[0], Tensor{}, kept, call.inputs[1], kept.rows());
}

cudaError_t LaterOffsets(const Queue& queue, const Call& call) {
  const Tensor& offsets = call.inputs[1];
  return Launch(LaterOffsetsKernel, queue, {dim3(1), kKeptThreads}, offsets.as<int32_t>(),
                static_cast<int>(offsets.dims[0]), call.inputs[0].rows(),
                call.outputs[0].as<int32_t>());
}

cudaError_t RestoreRows(const Queue& queue, const Call& call) {
  const Tensor& kept = call.inputs[0];
  return JoinRows(queue, kept, call.inputs[2], call.outputs[0], call.inputs[1], kept.rows());
}

}  // namespace moe::cuda
