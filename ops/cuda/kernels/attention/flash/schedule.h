#pragma once

// What the mask leaves to do, worked out on the device from the positions.
//
// A band is the 64 rows of four warps, and a tile the bands of one block. A tile of queries goes
// through the keys that it sees, or a tile of keys through the queries that see it, a step of rows
// at a time. Rows past the live ones count as queries that see only themselves.

#include "ops/base/arithmetic.h"
#include "ops/cuda/kernels/launchers.h"

namespace moe::cuda::flash {

inline constexpr int kBandRows = 64;
inline constexpr int kMaxBands = 3;

// Whole tiles and whole steps of every size.
MOE_HOST_DEVICE constexpr int64_t PaddedRows(int64_t rows) { return RoundUp(rows, 6 * kBandRows); }

struct Steps {
  int begin;
  int end;
};

struct TileSteps {
  int first_row;
  int end_row;    // Rows from here on read as zeros, and get no results.
  int key_shift;  // Added to a paged key's position, it gives the row that the key would have.
  Steps all;
  Steps of_band[kMaxBands];
};

// The tiles of one pass, longest first.
struct TileList {
  TileSteps* tiles = nullptr;
  int* count = nullptr;
  int* taken = nullptr;  // Counts the work that blocks have claimed.
  int bands = 0;         // Of a tile. 0 for a pass that is not wanted.
  int step_rows = 0;
};

struct Schedule {
  // Lays it out in ScheduleBytes(rows) of `workspace`.
  Schedule(void* workspace, const Tensor& positions, int window);

  Rows rows;
  const int32_t* positions;
  int window;
  int* first_keys;   // For each query, the first row that it sees.
  int* first_bands;  // For each band, the first that it sees,
  int* last_bands;   // and the last that sees it.
  TileList by_query;
  TileList by_key;
};

// For the sequences of several rows in a step of paged attention. No tile spans two of them, and
// steps count a sequence's keys from its start.
struct PromptSchedule {
  // Lays it out in HopperPromptWorkspace bytes of `workspace`.
  PromptSchedule(void* workspace, const Tensor& positions, const Tensor& sequences, int window);

  Rows rows;
  const int32_t* positions;
  Rows sequence_count;
  const int32_t* sequences;
  int window;
  int* first_keys;
  TileList list;
};

int64_t ScheduleBytes(int64_t rows);
cudaError_t FillSchedule(const Queue& queue, const Schedule& schedule);
cudaError_t FillSchedule(const Queue& queue, const PromptSchedule& schedule);

}  // namespace moe::cuda::flash
