#pragma once

// The collectives that follow the product. Every rank stages a tile in its own memory and says so.
// Spare warps then read what they need of it from all ranks, while the next tile is multiplied.
//
// The work is cut into jobs, each one batch of loads by one warp. Warps take them in order from a
// counter, so those that have finished multiplying can help with what is left.

#include "ops/cuda/kernels/hopper/team/signals.cuh"

namespace moe::cuda::hopper {

template <int kCluster, typename Result>
class ResultRelay {
 public:
  explicit __device__ ResultRelay(const TeamProduct& p) : p_(p), tiles_(p) {}

  // By a warp that does nothing else meanwhile: a rank that announced only between its own jobs
  // would make the team take turns.
  __device__ void Announce() const {
    if (p_.team.size == 1) return;
    for (int told = 0; told < tiles_.count();) {
      told = AwaitStored(told + 1);
      TellTwins(p_, told);
    }
  }

  // By any warp, until no job is left.
  __device__ __forceinline__ void Work() const {
    int job = TakeJob();
    int first_job = 0;
    for (int index = 0; index < tiles_.count(); ++index) {
      const Tile tile = tiles_.At(index);
      const int end = first_job + JobsOf(tile);
      if (job < end) {
        AwaitStored(index + 1);
        if (!AwaitTwins(p_, index + 1)) return;
        for (; job < end; job = TakeJob()) Do(tile, job - first_job);
      }
      first_job = end;
    }
  }

  // By the whole block. It stays until the peers have read what it staged, and have written their
  // sums.
  __device__ __forceinline__ void Finish() const {
    if (tiles_.count() == 0) return;
    Synchronise();
    if (WarpIndex() == 0) {
      TellTwins(p_, kFinished);
      AwaitTwins(p_, kFinished);
    }
    if (p_.kind != TeamProductKind::kAllReduce || p_.staged[p_.team.rank] == p_.y) return;
    Synchronise();
    for (int index = 0; index < tiles_.count(); ++index) {
      const Tile tile = tiles_.At(index);
      for (int row = WarpIndex() * kJobRows; row < tile.rows.count;
           row += kThreads / kWarp * kJobRows) {
        Copy(tile, row, 0, p_.staged[p_.team.rank], p_.y, RowBytes());
      }
    }
  }

 private:
  // Half a warp moves 256 bytes of a row.
  static constexpr int kLineBytes = 256;
  static constexpr int kLines = kTileColumns * sizeof(Result) / kLineBytes;
  static constexpr int kLoads = 8;  // That a thread has under way.
  static constexpr int kJobRows = 2 * kLoads;

  // Warps come from different branches.
  static __device__ void Synchronise() {
    __syncwarp();
    asm volatile("barrier.sync 3, %0;" ::"n"(kThreads) : "memory");
  }

  static __device__ int TakeJob() {
    return Uniform(LaneIndex() == 0 ? atomicAdd(&BlockShared().jobs_taken, 1) : 0);
  }

  __device__ bool Reduces() const {
    return std::is_same_v<Result, bf16> && p_.kind != TeamProductKind::kGatherResult;
  }
  __device__ int64_t RowBytes() const { return int64_t{p_.columns} * sizeof(Result); }
  __device__ int RowsASum() const {
    return kJobRows / (p_.team.size <= 2 ? 2 : p_.team.size <= 4 ? 4 : 8);
  }

  // The rows of a tile that this rank sums.
  __device__ RowSpan ShareOf(const Tile& tile) const {
    if (p_.kind == TeamProductKind::kReduceScatter)
      return {0, tile.expert == p_.team.rank ? tile.rows.count : 0};
    const int each = CeilDiv(tile.rows.count, p_.team.size);
    const int first = min(p_.team.rank * each, tile.rows.count);
    return {first, min(each, tile.rows.count - first)};
  }

  __device__ int JobsOf(const Tile& tile) const {
    if (tile.first_column >= p_.columns) return 0;
    return Reduces() ? CeilDiv(ShareOf(tile).count, RowsASum())
                     : CeilDiv(tile.rows.count, kJobRows) * kLines * p_.team.size;
  }

  __device__ __forceinline__ void Do(const Tile& tile, int job) const {
    const int size = p_.team.size;
    if (!Reduces()) {
      const int source = (job + p_.team.rank) % size;
      Copy(tile, job / size / kLines * kJobRows, job / size % kLines, p_.staged[source],
           p_.y + source * RowBytes(), size * RowBytes());
    } else if (size <= 2) {
      Reduce<2>(tile, job);
    } else if (size <= 4) {
      Reduce<4>(tile, job);
    } else {
      Reduce<8>(tile, job);
    }
  }

  __device__ __forceinline__ void Copy(const Tile& tile, int first_row, int line,
                                       const char* source, char* target,
                                       int64_t target_stride) const {
    const int64_t column =
        int64_t{tile.first_column} * sizeof(Result) + line * kLineBytes + LaneIndex() % 16 * 16;
    const int row = first_row + LaneIndex() / 16;
    const int rows = column < RowBytes() ? tile.rows.count - row : 0;
    source += (tile.rows.first + row) * RowBytes() + column;
    target += (tile.rows.first + row) * target_stride + column;
    uint4 vectors[kLoads] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (2 * i < rows) vectors[i] = Fetch(source + 2 * i * RowBytes());
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (2 * i < rows) *reinterpret_cast<uint4*>(target + 2 * i * target_stride) = vectors[i];
    }
  }

  // An all-reduce puts a sum in the place of its terms on every rank. Only this thread reads those.
  template <int kMostRanks>
  __device__ __forceinline__ void Reduce(const Tile& tile, int job) const {
    constexpr int kPasses = kLoads / kMostRanks;
    const RowSpan share = ShareOf(tile);
    const int column = tile.first_column + LaneIndex() % 16 * kVector;
    const int within = job * 2 * kPasses + LaneIndex() / 16;
    const int rows = column < p_.columns ? share.count - within : 0;
    const auto place = [&](int first_row, int pass) {
      return (first_row + share.first + within + 2 * pass) * RowBytes() + column * sizeof(bf16);
    };
    uint4 terms[kPasses][kMostRanks] = {};
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
#pragma unroll
      for (int rank = 0; rank < kMostRanks; ++rank) {
        if (2 * pass < rows && rank < p_.team.size)
          terms[pass][rank] = Fetch(p_.staged[rank] + place(tile.first_result_row, pass));
      }
    }
    const auto add = [](float a, float b) { return a + b; };
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (2 * pass >= rows) break;
      Floats<kVector> sum = Unpack(terms[pass][0]);
#pragma unroll
      for (int rank = 1; rank < kMostRanks; ++rank) sum = Map(add, sum, Unpack(terms[pass][rank]));
      if (p_.bias != nullptr) sum = Map(add, sum, Run<float, kVector>::Load(p_.bias, column));
      const int64_t offset = place(tile.rows.first, pass);
      if (p_.kind == TeamProductKind::kReduceScatter) {
        Run<bf16, kVector>::Store(p_.y + offset, 0, sum);
        continue;
      }
#pragma unroll
      for (int rank = 0; rank < kMostRanks; ++rank) {
        if (rank < p_.team.size) Run<bf16, kVector>::Store(p_.staged[rank] + offset, 0, sum);
      }
    }
  }

  // Past L1, where it would only push the bias out.
  static __device__ uint4 Fetch(const char* address) {
    return __ldcg(reinterpret_cast<const uint4*>(address));
  }

  const TeamProduct& p_;
  TeamTiles<kCluster> tiles_;
};

}  // namespace moe::cuda::hopper
