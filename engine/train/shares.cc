#include "engine/train/shares.h"

#include <algorithm>

#include "engine/tensor_team.h"

namespace moe {
namespace {

// What all ranks together send in one round of a gather.
constexpr int64_t kRoundElements = int64_t{1} << 24;
constexpr int64_t kFloatBytes = sizeof(float);

using Runs = std::vector<ParameterLayout::Run>;

// Calls visit(run, place) for the parts of `runs`, laid end to end, in [begin, begin + count).
// `place` counts from `begin`.
template <typename Visit>
Status ForEachPart(const Runs& runs, int64_t begin, int64_t count, Visit visit) {
  int64_t start = -begin;
  for (const ParameterLayout::Run& run : runs) {
    const int64_t skipped = std::max<int64_t>(-start, 0);
    const int64_t taken = std::min(run.count, count - start) - skipped;
    if (taken > 0)
      MOE_RETURN_IF_ERROR(visit({run.first + skipped, taken, run.at + skipped}, start + skipped));
    start += run.count;
  }
  return OkStatus();
}

// The same elements of a share in the fewest runs, whose `first` then means nothing. A shard of
// columns has a run for each row.
Runs Joined(const Runs& runs) {
  Runs joined;
  for (const ParameterLayout::Run& run : runs) {
    if (!joined.empty() && joined.back().at + joined.back().count == run.at) {
      joined.back().count += run.count;
    } else {
      joined.push_back(run);
    }
  }
  return joined;
}

}  // namespace

Status Shares::Scatter(const Entry& entry, Array array, const StoredTensor& whole) const {
  const std::string name = NameOf(array, entry.group);
  const PlanOptions& planning = machine_.target().planning;
  const StoredTensor source =
      entry.shard ? ShardOf(whole, *entry.shard, planning.index_in_team()) : whole;
  const Runs runs = entry.shard ? Runs{layout_.ShareOf(entry, planning.rank)}
                                : layout_.RunsOf(entry, planning.rank, 0, entry.dims.Count());
  for (const auto& run : runs) {
    int64_t offset = run.at * kFloatBytes;
    MOE_RETURN_IF_ERROR(
        source.Part(run.first, run.count).Read(DType::kF32, [&](std::span<const std::byte> chunk) {
          return machine_.Upload(name, chunk, std::exchange(offset, offset + std::ssize(chunk)));
        }));
  }
  return OkStatus();
}

Status Shares::Gather(const Entry& entry, Array array, int64_t first, int64_t count,
                      float* elements) const {
  const Target& target = machine_.target();
  const int ranks = target.planning.ranks;
  const auto download = [&](const ParameterLayout::Run& run, float* to) {
    return machine_.Download(NameOf(array, entry.group),
                             std::as_writable_bytes(std::span(to, run.count)),
                             run.at * kFloatBytes);
  };
  if (ranks == 1) return download(layout_.RunsOf(entry, 0, first, count).front(), elements);

  std::vector<Runs> held;
  int64_t most = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    int64_t total = 0;
    for (const auto& run : held.emplace_back(layout_.RunsOf(entry, rank, first, count)))
      total += run.count;
    most = std::max(most, total);
  }
  const Runs own = Joined(held[target.planning.rank]);
  const int64_t round = std::min(most, kRoundElements / ranks);
  std::vector<float> mine(round);
  std::vector<float> all(round * ranks);
  for (int64_t done = 0; done < most; done += round) {
    MOE_RETURN_IF_ERROR(
        ForEachPart(own, done, round, [&](const ParameterLayout::Run& run, int64_t place) {
          return download(run, &mine[place]);
        }));
    MOE_RETURN_IF_ERROR(target.ranks->AllGather("gathering a parameter",
                                                std::as_bytes(std::span(mine)),
                                                std::as_writable_bytes(std::span(all))));
    for (int rank = 0; rank < ranks && elements != nullptr; ++rank) {
      MOE_RETURN_IF_ERROR(
          ForEachPart(held[rank], done, round, [&](const ParameterLayout::Run& run, int64_t place) {
            std::copy_n(&all[rank * round + place], run.count, elements + (run.first - first));
            return OkStatus();
          }));
    }
  }
  return OkStatus();
}

}  // namespace moe
