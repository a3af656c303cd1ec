#include "tests/ops/tiles/cases.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <sstream>

#include "ops/base/float16.h"

namespace moe::test {
namespace {

using tiles::Algorithm;
using tiles::Axis;

constexpr int64_t kCountBytes = 256;

int SizeOf(Type type) { return type == Type::kF32 ? 4 : 2; }

int64_t BytesOf(const Matrix& matrix, Type type) {
  return (matrix.rows * matrix.stride * SizeOf(type) + 255) / 256 * 256;
}

Matrix MatrixOf(const Case& what, int shards) {
  const bool rows = what.axis == Axis::kRows;
  const int64_t columns = what.shape.columns * (rows ? 1 : shards);
  return {what.shape.rows * (rows ? shards : 1), columns, columns + what.padding};
}

uint64_t Mix(uint64_t a, uint64_t b) {
  uint64_t mixed = (a + 0x632be59bd9b4e019) * 0xd1342543de82ef95 + b;
  mixed = (mixed ^ mixed >> 31) * 0xaf251af3b0f025b5;
  return mixed ^ mixed >> 29;
}

// What all ranks give, as functions.
struct Inputs {
  // Exact in each type. The exponents lie so far apart that a sum in f32 depends on its order,
  // unless the algorithm promises none.
  float At(int rank, int64_t row, int64_t column) const {
    if (what.lopsided) return rank == 0 ? 256 : 1;
    const uint64_t random = Mix(Mix(Mix(seed, rank), row), column);
    const bool ordered =
        what.algorithm != Algorithm::kAtomic && what.algorithm != Algorithm::kSpinlock;
    const int exponent = static_cast<int>((random >> 16) % (ordered ? 24 : 8)) - 20;
    return std::ldexp(static_cast<float>(random % 256) - 128, exponent);
  }
  float Sum(int64_t row, int64_t column) const {
    float sum = 0;
    for (int rank = 0; rank < ranks; ++rank) sum += At(rank, row, column);
    return sum;
  }
  // A third of the messages are empty.
  int32_t Count(int from, int to) const {
    const uint64_t random = Mix(Mix(~seed, from), to);
    return random % 3 == 0 ? 0 : static_cast<int32_t>((random >> 8) % (what.shape.rows + 1));
  }

  // NaN where nothing may be written.
  float Result(int rank, int64_t row, int64_t column) const {
    const bool rows = what.axis == Axis::kRows;
    const auto [height, width] = what.shape;
    const auto shard = static_cast<int>(rows ? row / height : column / width);
    const int64_t own_row = row % height + (rows ? rank * height : 0);
    const int64_t own_column = column % width + (rows ? 0 : rank * width);
    switch (what.op) {
      case Op::kAllReduce:
        return Sum(row, column);
      case Op::kAllGather:
        return At(shard, row % height, column % width);
      case Op::kReduceScatter:
        return Sum(own_row, own_column);
      case Op::kAllToAll:
        return At(shard, own_row, own_column);
      case Op::kRows:
        return Received(rank, row, column);
      case Op::kPut:
      case Op::kGet:
        break;
    }
    return At((rank + ranks - 1) % ranks, row, column);
  }

  float Received(int rank, int64_t row, int64_t column) const {
    for (int from = 0; from < ranks; row -= Count(from++, rank)) {
      if (row >= Count(from, rank)) continue;
      for (int to = 0; to < rank; ++to) row += Count(from, to);
      return At(from, row, column);
    }
    return NAN;
  }

  const Case& what;
  int ranks;
  int seed;
};

template <typename Value>
void Fill(std::byte* data, const Matrix& matrix, Type type, const Value& value_at) {
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t column = 0; column < matrix.columns; ++column) {
      const float value = value_at(row, column);
      if (std::isnan(value)) continue;
      const uint16_t narrow = type == Type::kF16
                                  ? std::bit_cast<uint16_t>(static_cast<Float16>(value))
                                  : Bf16Bits(value);
      std::memcpy(data + (row * matrix.stride + column) * SizeOf(type),
                  type == Type::kF32 ? static_cast<const void*>(&value) : &narrow, SizeOf(type));
    }
  }
}

}  // namespace

uint16_t Bf16Bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

std::string NameOf(const Case& what) {
  constexpr const char* kOps[] = {
      "all-reduce", "all-gather", "reduce-scatter", "all-to-all", "rows", "put", "get"};
  constexpr const char* kAlgorithms[] = {"",          " atomic",   " spinlock",
                                         " one-shot", " two-shot", " ring"};
  constexpr const char* kTypes[] = {"f32", "f16", "bf16"};
  std::ostringstream name;
  name << kOps[static_cast<int>(what.op)] << kAlgorithms[static_cast<int>(what.algorithm)]
       << (what.axis == Axis::kRows ? "" : " by columns") << (what.in_place ? " in place" : "")
       << " of " << kTypes[static_cast<int>(what.type)] << "[" << what.shape.rows << ", "
       << what.shape.columns << "+" << what.padding << "] in tiles of " << what.tile.rows << "x"
       << what.tile.columns;
  return name.str();
}

std::vector<Case> EveryCall(const Case& base) {
  std::vector<Case> cases;
  for (const Algorithm algorithm : {Algorithm::kAuto, Algorithm::kAtomic, Algorithm::kSpinlock,
                                    Algorithm::kOneShot, Algorithm::kTwoShot, Algorithm::kRing}) {
    cases.emplace_back(base).algorithm = algorithm;
  }
  const auto add = [&](Op op, Axis axis) {
    Case& what = cases.emplace_back(base);
    what.op = op;
    what.axis = axis;
    what.in_place = false;
  };
  for (const Op op : {Op::kAllGather, Op::kReduceScatter, Op::kAllToAll}) {
    add(op, Axis::kRows);
    add(op, Axis::kColumns);
  }
  for (const Op op : {Op::kRows, Op::kPut, Op::kGet}) add(op, Axis::kRows);
  return cases;
}

Images::Images(const Case& what, int rank, int ranks, int seed) : what_(what) {
  const bool whole = what.op == Op::kAllToAll || what.op == Op::kRows;
  in_ = MatrixOf(what, whole || what.op == Op::kReduceScatter ? ranks : 1);
  out_ = MatrixOf(what, whole || what.op == Op::kAllGather ? ranks : 1);
  results_at_ = kCountBytes + BytesOf(in_, what.type);
  before_.assign(results_at_ + kCountBytes + BytesOf(out_, what.type), std::byte{0xff});

  const Inputs inputs = {what, ranks, seed};
  const Job start = JobAt(before_.data(), nullptr, 1);
  Fill(start.in, in_, what.type,
       [&](int64_t row, int64_t column) { return inputs.At(rank, row, column); });
  for (int peer = 0; peer < ranks; ++peer) {
    const int32_t count = inputs.Count(rank, peer);
    std::memcpy(before_.data() + peer * sizeof count, &count, sizeof count);
  }

  after_ = before_;
  const Job end = JobAt(after_.data(), nullptr, 1);
  Fill(end.out, out_, what.type,
       [&](int64_t row, int64_t column) { return inputs.Result(rank, row, column); });
  for (int peer = 0; peer < ranks && what.op == Op::kRows; ++peer) {
    end.receive_counts[peer] = inputs.Count(peer, rank);
  }
}

Job Images::JobAt(std::byte* memory, std::byte* symmetric, int blocks) const {
  return {.what = what_,
          .in_matrix = in_,
          .out_matrix = out_,
          .send_counts = reinterpret_cast<const int32_t*>(memory),
          .in = memory + kCountBytes,
          .receive_counts = reinterpret_cast<int32_t*>(memory + results_at_),
          .out = memory + kCountBytes + (what_.in_place ? 0 : results_at_),
          .symmetric = symmetric,
          .blocks = blocks};
}

std::string Images::Difference(const std::byte* got) const {
  if (std::memcmp(got, after_.data(), after_.size()) == 0) return "";
  const int64_t at = std::mismatch(after_.begin(), after_.end(), got).first - after_.begin();
  std::ostringstream text;
  text << NameOf(what_) << ": byte " << at << " is " << static_cast<int>(got[at]) << ", not "
       << static_cast<int>(after_[at]) << "; the output starts at " << results_at_ + kCountBytes;
  return text.str();
}

}  // namespace moe::test
