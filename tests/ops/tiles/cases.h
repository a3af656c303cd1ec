#pragma once

// Calls of the tile collectives, with inputs and with what they must give.

#include <cstddef>
#include <string>
#include <vector>

#include "ops/cuda/tiles/all_reduce.h"

namespace moe::test {

// The last two give each rank the previous rank's input.
enum class Op { kAllReduce, kAllGather, kReduceScatter, kAllToAll, kRows, kPut, kGet };
enum class Type { kF32, kF16, kBf16 };

struct Case {
  Op op = Op::kAllReduce;
  tiles::Algorithm algorithm = tiles::Algorithm::kAuto;
  tiles::Axis axis = tiles::Axis::kRows;
  Type type = Type::kF32;
  // Of the matrix, or of one shard. A message of kRows has at most so many rows.
  tiles::TileShape shape;
  tiles::TileShape tile;
  int padding = 0;  // Elements between rows.
  bool in_place = false;
  // Rank 0 gives 256 and the others 1, which a sum in bf16 would lose.
  bool lopsided = false;
};

std::string NameOf(const Case& what);

// Every op, algorithm and axis, with the other fields of `base`.
std::vector<Case> EveryCall(const Case& base);

struct Matrix {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;
};

// One rank's part in a case. It has one block of memory: the counts that it sends, its input, the
// counts that it receives, and its output.
struct Job {
  Case what;
  Matrix in_matrix;
  Matrix out_matrix;
  const int32_t* send_counts = nullptr;
  std::byte* in = nullptr;
  int32_t* receive_counts = nullptr;
  std::byte* out = nullptr;
  std::byte* symmetric = nullptr;  // As large as the input.
  int blocks = 1;
  uint64_t delay_nanoseconds = 0;  // Before each tile.
};

class Images {
 public:
  // Another `seed` gives other values and counts.
  Images(const Case& what, int rank, int ranks, int seed);

  // What the call must not write is all ones, in both. Their size is a multiple of 256.
  const std::vector<std::byte>& before() const { return before_; }
  const std::vector<std::byte>& after() const { return after_; }

  Job JobAt(std::byte* memory, std::byte* symmetric, int blocks) const;
  // Empty if `got` is after(), or else the first place at which it is not.
  std::string Difference(const std::byte* got) const;

 private:
  Case what_;
  Matrix in_;
  Matrix out_;
  int64_t results_at_;
  std::vector<std::byte> before_;
  std::vector<std::byte> after_;
};

// Rounds to the nearest, and to even in a tie.
uint16_t Bf16Bits(float value);

}  // namespace moe::test
