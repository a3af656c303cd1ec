#pragma once

// Attention over packed rows is three passes: the forward, and its gradient by query and by key. A
// Pass is made for each band, and takes it through its steps, so every sum has one writer and a
// fixed order. Step scores the band against a step's rows and, meanwhile, mixes those of the step
// before; MixLast mixes the last, and Store writes the results.
//
// A kernel (hopper_kernel.cuh, mma.cu) gives a pass three things:
//   Cores   the products. StartScores and StartMix each start a batch; FinishAll waits for all
//           batches and FinishOlder for all but the last, and both name the results.
//   shared  Tiles, with `gates` at which each streamed operand is awaited and released.
//   turns   which are awaited before a step's products are started, and passed on after.

#include "ops/cuda/kernels/attention/flash/bands.cuh"
#include "ops/cuda/kernels/attention/flash/schedule.h"

namespace moe::cuda::flash {

inline constexpr float kLog2E = 1.44269504F;

__device__ __forceinline__ float Exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The sizes of one pass at one head size.
struct Tiling {
  int head_size;
  int value_size = head_size;
  int bands;
  int step_rows;
  int stages;          // Steps in shared memory.
  int own_stages = 1;  // Tiles of the block's own rows there.
  bool own_in_registers = false;

  constexpr __host__ __device__ int tile_rows() const { return bands * kBandRows; }
};

struct Operands {
  Rows rows;
  TileList list;
  const int* first_keys;
  int heads;          // Of the own rows.
  int group;          // Query heads for each key head.
  int section_heads;  // That are worked on together.
  float scale;
  bf16* results[2];
  float* log_sums;  // [rows, query heads]
  // [query heads, padded rows], from the pass by query to the pass by key.
  float* log2_sums;
  float* dy_dot_out;
  int64_t padded_rows;
  const float* sinks;  // For the forward pass. May be null.
};

// Where a thread stands: it holds `row` and the row eight further on.
struct Seat {
  int head;
  int row;
  int live_rows;

  __device__ int Row(int half) const { return row + 8 * half; }
  __device__ bool Live(int half) const { return Row(half) < live_rows; }
  // In a matrix with a head for a row.
  __device__ int64_t Index(const Operands& p, int half) const {
    return int64_t{Row(half)} * p.heads + head;
  }
};

// A tile of one head.
struct Item {
  int head;
  TileSteps steps;
};

// Sections of heads follow each other, and in each the longest tiles come first.
__device__ __forceinline__ Item ItemAt(const Operands& p, int index, int tiles) {
  const int turn = index / p.section_heads;
  return {turn / tiles * p.section_heads + index % p.section_heads, p.list.tiles[turn % tiles]};
}

// The heads whose rows an item streams: its key head, or each query head of its group in turn.
template <bool kByKey>
struct StreamedHeads {
  static __device__ int First(const Operands& p, int head) {
    return kByKey ? head * p.group : head / p.group;
  }
  static __device__ int Count(const Operands& p) { return kByKey ? p.group : 1; }
};

// A place in a ring of stages.
template <int kStages>
struct Slot {
  int stage = 0;
  uint32_t parity = 0;

  __device__ Slot Next() const {
    return stage + 1 < kStages ? Slot{stage + 1, parity} : Slot{0, parity ^ 1};
  }
};

// What the pass by key needs to know of a step's queries.
template <int kRows>
struct alignas(16) QueryFacts {
  float log2_sums[kRows];
  float dy_dot_out[kRows];
  int first_keys[kRows];
};

// A block owns Pass::kOwn operands of a tile, and streams two past them: keys and values, or
// queries and their results' gradients.
template <typename Pass>
struct Tiles {
  static constexpr Tiling kT = Pass::kTiling;
  static constexpr int kHeadBytes = kT.head_size * sizeof(bf16);
  static constexpr int kValueBytes = kT.value_size * sizeof(bf16);

  // Of the own operands, and of the streamed ones, the first is q or k and the rest are as wide as
  // v.
  static constexpr __device__ int Width(int operand) {
    return operand == 0 ? kHeadBytes / sizeof(bf16) : kValueBytes / sizeof(bf16);
  }
  // Of so many operands, for each row.
  static constexpr __device__ int BytesOf(int operands) {
    return operands == 0 ? 0 : kHeadBytes + (operands - 1) * kValueBytes;
  }
  static constexpr __device__ int StepBytes(int operand) {
    return kT.step_rows * Width(operand) * sizeof(bf16);
  }

  char own[kT.own_stages][kT.tile_rows() * (kHeadBytes + (Pass::kOwn - 1) * kValueBytes)];
  char streamed[kT.stages * kT.step_rows * (kHeadBytes + kValueBytes)];
  QueryFacts<Pass::kByKey ? kT.step_rows : 1> facts[kT.stages];  // They come with the queries.

  static __device__ int OwnOffset(int operand) { return kT.tile_rows() * BytesOf(operand); }
  static __device__ int StreamedOffset(int operand, Slot<kT.stages> step) {
    return kT.stages * kT.step_rows * BytesOf(operand) + step.stage * StepBytes(operand);
  }

  __device__ HeadTile<kT.tile_rows()> Own(int operand, int stage) const {
    return {SharedAddress(own[stage] + OwnOffset(operand))};
  }
  __device__ HeadTile<kT.step_rows> Streamed(int operand, Slot<kT.stages> step) const {
    return {SharedAddress(streamed) + StreamedOffset(operand, step)};
  }
};

}  // namespace moe::cuda::flash
