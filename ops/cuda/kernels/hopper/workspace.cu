#include <algorithm>
#include <bit>

#include "ops/cuda/kernels/hopper/workspace.cuh"
#include "ops/cuda/kernels/launch.cuh"

namespace moe::cuda {
namespace hopper {
namespace {

// The two counters that are drawn from have a cache line each. The stretches' follow.
constexpr int kLineWords = 32;
constexpr int kClearingThreads = 256;
constexpr int64_t kPieceBytes = 32 << 10;
constexpr int64_t kLeadBytes = 16 << 20;

int64_t CounterBytes(RowsMethod method, int64_t rows) {
  const int64_t stretches =
      method == RowsMethod::kStaged ? CeilDiv(rows, Staging::kStretchRows) : 0;
  return RoundUp((2 * kLineWords + stretches) * sizeof(int), kClearingThreads * sizeof(int));
}

__global__ void __launch_bounds__(kClearingThreads) ClearKernel(int* counters) {
  AwaitPreviousKernel();
  counters[blockIdx.x * kClearingThreads + threadIdx.x] = 0;
}

}  // namespace

cudaError_t UseWorkspace(const Queue& queue, RowsMethod method, Call& call, Product& p) {
  if (method < RowsMethod::kDealt) return cudaSuccess;
  const int64_t rows = call.outputs[0].dims[0];
  const int64_t words = CounterBytes(method, rows) / sizeof(int);
  int* counters = static_cast<int*>(call.workspace);
  p.drawn_turns = counters;
  if (method == RowsMethod::kStaged) {
    Tensor& x = call.inputs[0];
    const int64_t row_bytes = x.dims[1] * sizeof(bf16);
    const uint64_t piece_rows = std::clamp<int64_t>(kPieceBytes / row_bytes, 1, kWarp);
    p.x = x.as<bf16>();
    p.staging = {.rows = reinterpret_cast<bf16*>(counters + words),
                 .drawn = counters + kLineWords,
                 .copied = counters + 2 * kLineWords,
                 .piece_rows = static_cast<int>(std::bit_floor(piece_rows)),
                 .lead_rows = Staging::kStretchRows + static_cast<int>(kLeadBytes / row_bytes)};
    x.data = p.staging.rows;
    x.dims[0] = rows;
  }
  return Launch(ClearKernel, queue, {dim3(words / kClearingThreads), kClearingThreads}, counters);
}

}  // namespace hopper

int64_t HopperRowsWorkspace(RowsMethod method, int64_t rows, int64_t depth) {
  if (method < RowsMethod::kDealt) return 0;
  const int64_t staged = method == RowsMethod::kStaged ? rows * depth * sizeof(bf16) : 0;
  return hopper::CounterBytes(method, rows) + staged;
}

}  // namespace moe::cuda
