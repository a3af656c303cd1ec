#include <numeric>

#include "ops/cuda/kernels/hopper/team/kernel.cuh"

namespace moe::cuda {
namespace hopper {
namespace {

using enum TeamProductKind;

int64_t TurnsOf(const TeamProduct& p, int tile_rows, int cluster) {
  return int64_t{CeilDiv(p.rows, tile_rows)} * CeilDiv(p.columns, cluster * kTileColumns) *
         p.experts;
}

// The height with which the busiest block is soonest done. Reading its weights costs a tile about
// as much as 64 more rows.
int ChooseTileRows(const TeamProduct& p, int blocks) {
  const auto time = [&](int rows) {
    return CeilDiv(TurnsOf(p, rows, 1), int64_t{blocks}) * (std::min(rows, p.rows) + 64);
  };
  return std::ranges::min({256, 192, 128, 64}, {}, time);
}

template <int kCluster, typename Result>
cudaError_t LaunchWith(const Queue& queue, int blocks, TeamProduct& p) {
  const int clusters = std::clamp<int64_t>(TurnsOf(p, p.tile_rows, kCluster), 1, blocks / kCluster);
  // The first tiles of a gather should need few rows, and make up the first chunk.
  const int in_flight = CeilDiv(clusters, Turns<kCluster>::ColumnTurns(p));
  p.band = p.kind == kGatherInput ? std::clamp(in_flight, 2, 8) : 8;
  p.period = std::lcm(clusters, p.experts);
  p.chunk_rows = p.tile_rows * std::max(CeilDiv(in_flight, p.band) * p.band,
                                        CeilDiv(CeilDiv(p.rows, p.tile_rows), kMaxInputChunks));
  return Launch(TeamProductKernel<kCluster, Result>, queue,
                {dim3(clusters * kCluster), kThreads, sizeof(TeamShared), kCluster}, p);
}

void Address(TeamProduct& p, const Call& call, const ProductTeam& team) {
  // An all-reduce works in place if it can, and is otherwise copied out at the end.
  const bool in_place = p.kind == kAllReduce && team.arena.Holds(p.y, 1);
  char* const staged = in_place ? p.y : static_cast<char*>(call.workspace);
  p.staged[0] = staged;
  const int64_t offset =
      p.team.size > 1 ? reinterpret_cast<std::byte*>(staged) - team.arena.own : 0;
  for (const int64_t term :
       std::initializer_list<int64_t>{static_cast<int>(p.kind), p.rows, p.columns, p.depth, offset})
    p.digest = (p.digest + static_cast<uint32_t>(term)) * 0x9E3779B1;
  for (int rank = 0; p.team.size > 1 && rank < p.team.size; ++rank) {
    p.staged[rank] = team.arena.On(rank, staged);
    p.flags[rank] = reinterpret_cast<TeamFlags*>(team.flags.bases[rank]);
  }
}

cudaError_t Encode(TeamProduct& p, const Call& call) {
  char* const staged = p.staged[p.team.rank];
  Tensor weights = call.inputs[1];
  weights.dims = {p.experts, p.columns, p.depth};
  if (const cudaError_t error = WeightRows::Encode(p, weights)) return error;
  Tensor x = call.inputs[0];
  x.dims[1] = p.depth;
  if (p.kind == kGatherInput && p.team.size > 1) x.data = staged;
  if (const cudaError_t error = OrderedRows<1>::Encode(p, x)) return error;
  if (call.outputs[0].dtype == DType::kF32) {
    p.f32_results = reinterpret_cast<float*>(staged);
    return cudaSuccess;
  }
  return EncodeResult<Plain>(p.results[0],
                             reinterpret_cast<bf16*>(p.kind == kGatherInput ? p.y : staged),
                             int64_t{p.experts} * p.rows, p.columns, p.columns);
}

}  // namespace
}  // namespace hopper

cudaError_t PreloadTeamProducts() {
  using hopper::TeamProductKernel;
  for (const auto kernel :
       {TeamProductKernel<1, bf16>, TeamProductKernel<2, bf16>, TeamProductKernel<1, float>}) {
    if (const cudaError_t error = cudaFuncSetAttribute(
            kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(hopper::TeamShared)))
      return error;
  }
  return cudaSuccess;
}

cudaError_t HopperTeamProduct(const Queue& queue, const Call& call,
                              const TeamProductOptions& options, const ProductTeam& team) {
  using namespace hopper;  // NOLINT(google-build-using-namespace)
  const Tensor& x = call.inputs[0];
  const Tensor& y = call.outputs[0];
  TeamProduct p{};
  p.kind = options.kind;
  p.team = team.context;
  p.experts = p.kind == kReduceScatter ? p.team.size : 1;
  p.rows = x.dims[0];
  p.columns = call.inputs[1].dims[0] / p.experts;
  p.depth = call.inputs[1].dims[1];
  p.live = x.rows();
  p.scale = options.scale;
  p.x = x.as<bf16>();
  p.bias = call.inputs[2].as<float>();
  p.y = y.as<char>();
  if (p.rows == 0) return cudaSuccess;
  Address(p, call, team);
  if (const cudaError_t error = Encode(p, call)) return error;

  const int blocks = std::clamp(queue.multiprocessors(), 1, kMaxTeamBlocks);
  p.tile_rows = ChooseTileRows(p, blocks);
  if (y.dtype == DType::kF32) return LaunchWith<1, float>(queue, blocks, p);
  // A pair shares its rows, which pays when they are many and no further round comes of it.
  const auto rounds = [&](int cluster) {
    return CeilDiv(TurnsOf(p, p.tile_rows, cluster), int64_t{blocks / cluster});
  };
  const bool paired =
      blocks >= 2 && (options.pairing == Pairing::kBySize
                          ? std::min(p.rows, p.tile_rows) >= 128 && 20 * rounds(2) <= 21 * rounds(1)
                          : options.pairing == Pairing::kPaired);
  return paired ? LaunchWith<2, bf16>(queue, blocks, p) : LaunchWith<1, bf16>(queue, blocks, p);
}

}  // namespace moe::cuda
