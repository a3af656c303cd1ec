#pragma once

// The launches of attention and of its gradient. `Passes` names the Forward, ByQuery and ByKey of
// one head size, and Launcher::Run starts the kernel of one.

#include <array>

#include "ops/cuda/kernels/attention/flash/forward_pass.cuh"
#include "ops/cuda/kernels/attention/flash/gradient_passes.cuh"
#include "ops/cuda/kernels/attention/launchers.h"
#include "ops/cuda/kernels/attention/sinks_grad.h"

namespace moe::cuda::flash {

// The fewer heads are worked on together, the more of what they stream is found in L2. But a
// section must fill the device a few times over, or its longest tiles end long after the rest.
inline int SectionHeads(int heads, int64_t tiles, int multiprocessors) {
  int section = 1;
  while (section < heads && (heads % section != 0 || section * tiles < 3 * multiprocessors)) {
    ++section;
  }
  return section;
}

inline void SetTiling(TileList& list, const Tiling& tiling) {
  list.bands = tiling.bands;
  list.step_rows = tiling.step_rows;
}

// `p` already names the results, and the list has been filled for this pass's tiling.
template <typename Launcher, typename Pass>
cudaError_t LaunchPass(const Queue& queue, Operands p, const TileList& list,
                       const std::array<Tensor, Pass::kOwn>& own,
                       const std::array<Tensor, 2>& streamed) {
  const int64_t columns = own[0].dims[1];
  p.rows = own[0].rows();
  p.padded_rows = PaddedRows(own[0].dims[0]);
  p.list = list;
  p.heads = columns / Pass::kTiling.head_size;
  p.group = Pass::kByKey ? streamed[0].dims[1] / columns : columns / streamed[0].dims[1];
  const int64_t tiles = p.padded_rows / Pass::kTiling.tile_rows();
  p.section_heads = SectionHeads(p.heads, tiles, queue.multiprocessors());
  return Launcher::template Run<Pass>(queue, p, tiles * p.heads, own, streamed);
}

// `in` holds q, k, v and the positions.
template <typename Launcher, typename Passes>
cudaError_t LaunchForward(const Queue& queue, const Tensor* in, const Tensor& sinks,
                          const AttentionOptions& options, void* workspace, bf16* out,
                          float* log_sums) {
  if (in[0].dims[0] == 0) return cudaSuccess;
  Schedule schedule(workspace, in[3], options.window);
  SetTiling(schedule.by_query, Passes::Forward::kTiling);
  if (const cudaError_t error = FillSchedule(queue, schedule)) return error;
  const Operands p{.first_keys = schedule.first_keys,
                   .scale = options.scale,
                   .results = {out},
                   .log_sums = log_sums,
                   .sinks = sinks.as<float>()};
  return LaunchPass<Launcher, typename Passes::Forward>(queue, p, schedule.by_query, {in[0]},
                                                        {in[1], in[2]});
}

// After the schedule, the workspace has three floats for each query: the two that the pass by query
// leaves, and its log-sum if the forward pass did not keep that.
template <typename Launcher, typename Passes>
cudaError_t LaunchBackward(const Queue& queue, const Call& call, const AttentionOptions& options) {
  const auto& in = call.inputs;
  const Tensor &dy = in[0], &out = in[1], &q = in[2], &k = in[3], &v = in[4];
  if (q.dims[0] == 0) return SinksGrad(queue, call, {});
  const int64_t queries = PaddedRows(q.dims[0]) * (q.dims[1] / Passes::ByKey::kTiling.head_size);
  auto* floats =
      reinterpret_cast<float*>(static_cast<char*>(call.workspace) + ScheduleBytes(q.dims[0]));
  float* log_sums = in[6].present() ? in[6].as<float>() : floats + 2 * queries;
  if (!in[6].present()) {
    if (const cudaError_t error = LaunchForward<Launcher, Passes>(
            queue, &q, in[7], options, call.workspace, nullptr, log_sums))
      return error;
  }

  Schedule schedule(call.workspace, in[5], options.window);
  SetTiling(schedule.by_query, Passes::ByQuery::kTiling);
  SetTiling(schedule.by_key, Passes::ByKey::kTiling);
  if (const cudaError_t error = FillSchedule(queue, schedule)) return error;
  Operands p{.first_keys = schedule.first_keys,
             .scale = options.scale,
             .results = {call.outputs[0].as<bf16>()},
             .log_sums = log_sums,
             .log2_sums = floats,
             .dy_dot_out = floats + queries};
  if (const cudaError_t error = LaunchPass<Launcher, typename Passes::ByQuery>(
          queue, p, schedule.by_query, {q, dy, out}, {k, v}))
    return error;
  const QuerySums sums{p.log2_sums, p.dy_dot_out, 1, PaddedRows(q.dims[0]), 1 / kLog2E};
  if (const cudaError_t error = SinksGrad(queue, call, sums)) return error;
  p.results[0] = call.outputs[1].as<bf16>();
  p.results[1] = call.outputs[2].as<bf16>();
  return LaunchPass<Launcher, typename Passes::ByKey>(queue, p, schedule.by_key, {k, v}, {q, dy});
}

// The same for whichever of `All` has heads of `head_size`.
template <typename Launcher, typename... All>
struct BySize {
  static cudaError_t Forward(const Queue& queue, const Call& call, const AttentionOptions& options,
                             int head_size) {
    return With(head_size, [&]<typename Passes>() {
      return LaunchForward<Launcher, Passes>(queue, call.inputs.data(), call.inputs[4], options,
                                             call.workspace, call.outputs[0].as<bf16>(),
                                             call.outputs[1].as<float>());
    });
  }
  static cudaError_t Backward(const Queue& queue, const Call& call, const AttentionOptions& options,
                              int head_size) {
    return With(head_size, [&]<typename Passes>() {
      return LaunchBackward<Launcher, Passes>(queue, call, options);
    });
  }

 private:
  static cudaError_t With(int head_size, auto launch) {
    cudaError_t error = cudaErrorInvalidValue;
    ((error =
          All::Forward::kTiling.head_size == head_size ? launch.template operator()<All>() : error),
     ...);
    return error;
  }
};

}  // namespace moe::cuda::flash
