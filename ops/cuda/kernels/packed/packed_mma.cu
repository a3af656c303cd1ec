// The grouped products with packed weights on the tensor cores of any GPU from sm_80 on. Each warp
// reads 16 rows of weights straight into registers, and the block shares the tokens. They are the
// MMA's N, so a tile with few of them costs little more than reading its codes.

#include <array>

#include "ops/cuda/kernels/groups.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/packed/codes.cuh"
#include "ops/cuda/kernels/packed/launchers.h"

namespace moe::cuda {
namespace {

constexpr int kMmaWarps = 8;
constexpr int kMmaThreads = kMmaWarps * kWarp;
constexpr int kTileRows = 16 * kMmaWarps;  // Of the weights.
constexpr int kTileTokens = 64;
constexpr int kQuad = 4;
// A step takes so many vectors of codes from each of a lane's two rows.
constexpr int kStepLoads = 2;

struct MmaProduct {
  const bf16* x;
  const int32_t* sources;  // Null if the rows of x are in the experts' order.
  const int32_t* offsets;
  PackedWeights weights;
  bf16* y;
  int experts;
  bool gated;
  Glu glu;
};

// A step's share of the tile's tokens, twice over. A block of shared memory has the elements that
// eight tokens bring to one load.
template <int kParts>
struct SharedTokens {
  static constexpr int kLoadVectors = kQuad * kParts;  // Of a token.
  static constexpr int kStepVectors = kStepLoads * kLoadVectors;
  static constexpr int kBytes = 2 * kTileTokens * kStepVectors * sizeof(uint4);

  static __device__ int FirstBlock(int step, int load) {
    return (step % 2 * kStepLoads + load) * (kTileTokens / 8);
  }

  // The whole block starts the copy. Past the depth it gives zeros.
  static __device__ __forceinline__ void Fetch(int step, const bf16* const* rows, int tokens,
                                               int depth) {
    const int vector = threadIdx.x % kStepVectors;
    const int column = (step * kStepVectors + vector) * kVector;
    const int block = FirstBlock(step, vector / kLoadVectors);
#pragma unroll 1
    for (int token = threadIdx.x / kStepVectors; token < tokens;
         token += kMmaThreads / kStepVectors) {
      const uint4& target =
          SharedVector<kParts>(block, token * kLoadVectors + vector % kLoadVectors);
      CopyAsync(SharedAddress(&target), rows[token] + column, column < depth);
    }
    CommitCopies();
  }
};

// The two rows of weights whose sums a lane holds: eight apart, or the gate and the up of a unit.
struct LaneRows {
  __device__ LaneRows(const MmaProduct& p, int column_tile) {
    const int of_warp = column_tile * kTileRows + 16 * WarpIndex();
    upper = (p.gated ? of_warp / 2 : of_warp) + SumRow(0);
    lower = upper + (p.gated ? p.weights.rows / 2 : 8);
  }

  int upper, lower;
};

using TokenSums = float[kTileTokens / 8][4];

// Tokens past the last hold anything, and reach only sums that are never stored.
template <typename Codes>
__device__ __forceinline__ void MultiplyLoad(TokenSums& sums, const Codes& upper,
                                             const Codes& lower, int first_block, int tokens) {
  constexpr int kParts = Codes::kParts;
  uint4 wide[kParts][2];
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    wide[part][0] = upper.Widen(part);
    wide[part][1] = lower.Widen(part);
  }
#pragma unroll
  for (int n = 0; n < kTileTokens / 8; ++n) {
    if (n > 0 && 8 * n >= tokens) break;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      MultiplyParts(sums[n], wide[part][0], wide[part][1],
                    SharedVector<kParts>(first_block + n, LaneIndex() * kParts + part));
    }
  }
}

__device__ __forceinline__ void StoreSums(const MmaProduct& p, const TokenSums& sums, int expert,
                                          RowSpan tokens, LaneRows rows) {
  const int columns = p.gated ? p.weights.rows / 2 : p.weights.rows;
  const float upper_bias = p.weights.Bias(expert, rows.upper);
  const float lower_bias = p.weights.Bias(expert, rows.lower);
#pragma unroll
  for (int i = 0; i < kTileTokens / 4; ++i) {
    const int token = i / 2 * 8 + SumColumn(i % 2);
    if (token >= tokens.count || rows.upper >= columns) break;
    const float upper = sums[i / 2][i % 2] + upper_bias;
    const float lower = sums[i / 2][2 + i % 2] + lower_bias;
    bf16* const y = p.y + int64_t{tokens.first + token} * columns;
    y[rows.upper] = p.gated ? FastSwiglu(p.glu.Gate(upper), p.glu.Up(lower)) : upper;
    if (rows.lower < columns) y[rows.lower] = lower;
  }
}

template <Packing kPacking>
__global__ void __launch_bounds__(kMmaThreads, 2) PackedMmaKernel(MmaProduct p) {
  using Codes = CodeVector<kPacking>;
  using Tokens = SharedTokens<Codes::kParts>;
  __shared__ const bf16* token_rows[kTileTokens];
  AwaitPreviousKernel();
  const PackedWeights& w = p.weights;
  const int across = CeilDiv(w.rows, kTileRows);
  const int tile = blockIdx.x / across;
  Group expert;
  if (!GroupCursor(ExpertRows{p.offsets}, p.experts, kTileTokens).Seek(tile, expert)) return;
  const RowSpan tokens = expert.RowsOf(tile, kTileTokens);
  const LaneRows rows(p, blockIdx.x % across);
  const int lane = LaneIndex() % kQuad;
  const int depth = w.vectors * Codes::kWeights;

  const uint32_t starts[] = {w.Start(expert.index, rows.upper), w.Start(expert.index, rows.lower)};
  std::array<Codes, 2 * kStepLoads> coming;
  const auto fetch = [&](int step) {
#pragma unroll
    for (int i = 0; i < 2 * kStepLoads; ++i) {
      coming[i].Fetch(w, starts[i % 2] + w.Within((step * kStepLoads + i / 2) * kQuad + lane));
    }
  };
  fetch(0);
  if (threadIdx.x < tokens.count) {
    const int row = tokens.first + threadIdx.x;
    token_rows[threadIdx.x] = p.x + int64_t{p.sources != nullptr ? p.sources[row] : row} * depth;
  }
  __syncthreads();
  Tokens::Fetch(0, token_rows, tokens.count, depth);

  TokenSums sums = {};
  const int steps = CeilDiv(w.vectors, kStepLoads * kQuad);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const auto codes = coming;
    if (step + 1 < steps) fetch(step + 1);
    AwaitCopies<0>();
    __syncthreads();
    if (step + 1 < steps) Tokens::Fetch(step + 1, token_rows, tokens.count, depth);
#pragma unroll
    for (int load = 0; load < kStepLoads; ++load) {
      if ((step * kStepLoads + load) * kQuad >= w.vectors) break;
      MultiplyLoad(sums, codes[2 * load], codes[2 * load + 1], Tokens::FirstBlock(step, load),
                   tokens.count);
    }
  }
  StoreSums(p, sums, expert.index, tokens, rows);
}

// `p` lacks only what the two ops have in the same places.
cudaError_t LaunchMma(const Queue& queue, const Call& call, Packing packing, MmaProduct p) {
  p.x = call.inputs[0].as<bf16>();
  p.offsets = call.inputs[2].as<int32_t>();
  p.y = call.outputs[0].as<bf16>();
  p.experts = call.inputs[1].dims[0];
  const dim3 grid(MostTiles(call.outputs[0].dims[0], p.experts, kTileTokens) *
                  CeilDiv(p.weights.rows, kTileRows));
  return WithPacking(packing, [&](auto constant) {
    constexpr int kBytes = SharedTokens<CodeVector<constant()>::kParts>::kBytes;
    return Launch(PackedMmaKernel<constant()>, queue, {grid, kMmaThreads, kBytes}, p);
  });
}

}  // namespace

cudaError_t MmaPackedGemm(const Queue& queue, const Call& call, Packing packing) {
  return LaunchMma(queue, call, packing, {.weights = PackedWeights::Of(call, 1, 3, 4)});
}

cudaError_t MmaPackedSwiglu(const Queue& queue, const Call& call, Packing packing, const Glu& glu) {
  return LaunchMma(queue, call, packing,
                   {.sources = call.inputs[3].as<int32_t>(),
                    .weights = PackedWeights::Of(call, 1, 4, 5),
                    .gated = true,
                    .glu = glu});
}

}  // namespace moe::cuda
