#pragma once

// Choosing the parts of a grouped product, and launching it.

#include <algorithm>

#include "ops/cuda/kernels/hopper/kernel.cuh"
#include "ops/cuda/kernels/hopper/workspace.cuh"

namespace moe::cuda::hopper {

// For an op with the operands (right, left, offsets). `p` already describes the results.
template <template <int> class Scheduler, typename Left, typename Right, typename Epilogue>
cudaError_t LaunchProduct(const Queue& queue, const Call& call, Product p) {
  constexpr int kCluster = Right::kCluster;
  const Tensor& offsets = call.inputs[2];
  p.offsets = offsets.as<int32_t>();
  p.experts = offsets.dims[0] - 1;
  p.gate = call.gate;
  if (const cudaError_t error = Left::Encode(p, call.inputs[1])) return error;
  if (const cudaError_t error = Right::Encode(p, call.inputs[0])) return error;
  const int64_t turns = Scheduler<kCluster>::MostTurns(p, call.outputs[0].dims[0]);
  const int room = p.gate.sharers > 1 ? queue.chip.multiprocessors / (2 * p.gate.sharers)
                                      : queue.multiprocessors();
  // Beside a transfer even lone blocks go in pairs, since its own need pairs to be left over.
  const int cluster = queue.spare > 0 ? 2 : kCluster;
  // A small GPU may have no room left, and an empty grid would pass for a product.
  const int64_t clusters =
      std::min<int64_t>(CeilDiv(turns * kCluster, cluster), std::max(room / cluster, 1));
  return Launch(GroupedGemmKernel<Scheduler, Left, Right, Epilogue>, queue,
                {dim3(clusters * cluster), kThreads, sizeof(Shared), cluster}, p);
}

// Where the weights set the pace, memory is kept busy with them, and with nothing else.
inline void SpareTheMemory(const Queue& queue, const Call& call, Product& p) {
  // Results that trickle out to memory between its reads cost more than their bytes.
  constexpr int64_t kMostKeptBytes = 16 << 20;
  p.keeps_results = call.outputs[0].bytes() <= kMostKeptBytes;

  // The routing is not known yet, but with a row for each expert most of them will be read.
  constexpr uint32_t kEarlyBytes = 64 << 10;
  const Tensor& weights = call.inputs[1];
  if (call.outputs[0].dims[0] < weights.dims[0]) return;
  if (weights.bytes() < int64_t{kEarlyBytes} * queue.chip.multiprocessors) return;
  p.first_weights = weights.as<char>();
  p.early_bytes = kEarlyBytes;
}

// A product of rows in the experts' order, whose first result is the call's.
template <typename Left, typename First, typename... Others>
cudaError_t LaunchOnRows(const Queue& queue, Call call, RowsMethod method, Product p = {}) {
  using Epilogue = StoreBf16<First, Others...>;
  constexpr bool kMayGather = std::is_same_v<Left, GateAndUpRows>;
  using PairedRows = std::conditional_t<kMayGather, StagedRows, OrderedRows<2>>;
  const Tensor& y = call.outputs[0];
  if (y.dims[0] == 0) return cudaSuccess;
  if (const cudaError_t error =
          EncodeResult<First>(p.results[0], y.as<bf16>(), y.dims[0], y.dims[1], y.dims[1]))
    return error;
  if (const cudaError_t error = UseWorkspace(queue, method, call, p)) return error;
  if (method < RowsMethod::kDealt) SpareTheMemory(queue, call, p);

  const bool staged = method == RowsMethod::kStaged;
  if constexpr (kMayGather) {
    p.sources = call.inputs[3].as<int32_t>();
    if (call.inputs[3].present() && !staged)
      return LaunchProduct<RaggedRows, Left, GatheredRows, Epilogue>(queue, call, p);
  }
  return staged || (method != RowsMethod::kSingle && y.dims[1] > 2 * First::kColumns)
             ? LaunchProduct<RaggedRows, Left, PairedRows, Epilogue>(queue, call, p)
             : LaunchProduct<RaggedRows, Left, OrderedRows<1>, Epilogue>(queue, call, p);
}

}  // namespace moe::cuda::hopper
