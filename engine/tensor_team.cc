#include "engine/tensor_team.h"

#include <algorithm>
#include <iterator>

#include "ops/base/arithmetic.h"

namespace moe {
namespace {

Status MakeZeros(int64_t /*first*/, std::span<std::byte> elements) {
  std::ranges::fill(elements, std::byte{0});
  return OkStatus();
}

StoredTensor ShardOfRows(const StoredTensor& whole, const TensorShard& shard, int index) {
  StoredTensor own;
  int64_t end = 0;
  const auto pad_to = [&](int64_t at) {
    if (at > end)
      own.pieces.push_back({.dtype = whole.dtype(), .make = MakeZeros, .count = at - end});
  };
  for (const TensorShard::Run& run : shard.RunsOf(index, 0, shard.whole[0])) {
    pad_to(run.at);
    std::ranges::move(whole.Part(run.first, run.count).pieces, std::back_inserter(own.pieces));
    end = run.at + run.count;
  }
  pad_to(shard.own_dims().Count());
  return own;
}

// Reads the whole rows that `elements`, from number `first` of the shard on, are cut from.
Status MakeColumns(const StoredTensor& whole, const TensorShard& shard, int index, int64_t first,
                   std::span<std::byte> elements) {
  const int64_t size = SizeOf(whole.dtype());
  const int64_t end = first + std::ssize(elements) / size;
  const int64_t own_columns = shard.own_dims()[1];
  const int64_t first_row = first / own_columns, end_row = CeilDiv(end, own_columns);
  const int64_t skipped = first_row * shard.whole[1];
  std::vector<std::byte> rows;
  MOE_RETURN_IF_ERROR(whole.Part(skipped, end_row * shard.whole[1] - skipped)
                          .Read(whole.dtype(), [&](std::span<const std::byte> chunk) {
                            rows.insert(rows.end(), chunk.begin(), chunk.end());
                            return OkStatus();
                          }));
  std::ranges::fill(elements, std::byte{0});
  for (const TensorShard::Run& run : shard.RunsOf(index, first_row, end_row)) {
    const int64_t at = std::max(run.at, first);
    const int64_t count = std::min(run.at + run.count, end) - at;
    if (count <= 0) continue;
    std::copy_n(&rows[(run.first - skipped + at - run.at) * size], count * size,
                &elements[(at - first) * size]);
  }
  return OkStatus();
}

}  // namespace

TensorTeam TensorTeamOf(const Target& target) {
  return {target.planning.tensor_ranks, target.planning.index_in_team(), target.trains};
}

StoredTensor ShardOf(const StoredTensor& whole, const TensorShard& shard, int index) {
  if (shard.axis == 0) return ShardOfRows(whole, shard, index);
  const auto make = [whole, shard, index](int64_t first, std::span<std::byte> elements) {
    return MakeColumns(whole, shard, index, first, elements);
  };
  return {{{.dtype = whole.dtype(), .make = make, .count = shard.own_dims().Count()}}};
}

Status RefuseTensorTeam(const Target& target, std::string_view user) {
  if (target.planning.tensor_ranks == 1) return OkStatus();
  return Unsupported(user,
                     " cannot be tensor parallel; use a context, or leave tensor_parallel at 1");
}

}  // namespace moe
