// The prompts of paged attention on Hopper: the forward pass, with keys that come page by page.

#include "ops/cuda/kernels/attention/flash/hopper_kernel.cuh"
#include "ops/cuda/kernels/attention/flash/launches.cuh"
#include "ops/cuda/kernels/attention/flash/wgmma_cores.cuh"
#include "ops/cuda/kernels/paged.cuh"

namespace moe::cuda {
namespace flash {
namespace {

struct PagedSource {
  CUtensorMap own[1];
  CUtensorMap cache;  // With a row for each key and each value.
  PagedLayout layout;

  // Slots past the tile's last query may hold anything, and even a weight of 0 would keep a NaN, so
  // each page's copy ends before them.
  template <int kRows>
  __device__ __forceinline__ void LoadStreamed(int operand, const TileSteps& tile, int first_key,
                                               int head, int size, char* target,
                                               uint64_t* barrier) const {
    const int keys = tile.end_row - tile.key_shift - first_key;
    const int32_t* table =
        layout.page_table + layout.table_starts[tile.first_row] + first_key / kPageTokens;
#pragma unroll 2
    for (int i = 0; i < kRows / kPageTokens; ++i) {
      const int count = min(max(keys - i * kPageTokens, 0), kPageTokens);
      const int page = count > 0 ? table[i] : 0;
      const int first = ((2 * page + operand) * layout.heads + head) * kPageTokens;
      LoadHead<kRows>(cache, {first, count, 0}, 0, size,
                      target + i * kPageTokens * SharedTile<64>::kRowBytes, barrier);
    }
  }
};

template <Tiling kT>
cudaError_t LaunchPrompts(const Queue& queue, const Call& call, const AttentionOptions& options) {
  const Tensor &q = call.inputs[0], &cache = call.inputs[4], &sequences = call.inputs[5];
  PagedSource source{.layout = LayoutOf(call, 1)};
  if (const cudaError_t error = EncodeHeads(source.own[0], q, kT.tile_rows())) return error;
  const Tensor slots{cache.data, cache.dtype, {cache.dims.Count() / kT.head_size, kT.head_size}};
  if (const cudaError_t error = EncodeHeads(source.cache, slots, kPageTokens)) return error;

  PromptSchedule schedule(call.workspace, call.inputs[1], sequences, options.window);
  SetTiling(schedule.list, kT);
  if (const cudaError_t error = FillSchedule(queue, schedule)) return error;
  const int heads = q.dims[1] / kT.head_size;
  const int64_t tiles = CeilDiv(q.dims[0], kT.tile_rows());
  const Operands p{.rows = q.rows(),
                   .list = schedule.list,
                   .first_keys = schedule.first_keys,
                   .heads = heads,
                   .group = heads / source.layout.heads,
                   .section_heads = SectionHeads(heads, tiles, queue.multiprocessors()),
                   .scale = options.scale,
                   .results = {call.outputs[0].as<bf16>()},
                   .sinks = call.inputs[6].as<float>()};
  return LaunchOnHopper<ForwardPass<WgmmaCores, kT>>(queue, p, source,
                                                     (tiles + sequences.dims[0]) * heads);
}

}  // namespace
}  // namespace flash

cudaError_t HopperPromptAttention(const Queue& queue, const Call& call,
                                  const AttentionOptions& options) {
  if (call.inputs[0].dims[0] == 0) return cudaSuccess;
  return call.inputs[4].dims[4] == 64
             ? flash::LaunchPrompts<flash::kForwardOf64>(queue, call, options)
             : flash::LaunchPrompts<flash::kForwardOf128>(queue, call, options);
}

}  // namespace moe::cuda
