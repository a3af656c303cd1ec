// The device's own protocols, with blocks made of host threads. Ranks on one GPU share a cache,
// which hides a missing fence; ThreadSanitizer does not. So nothing here may order two ranks.

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <functional>
#include <thread>

#include "tests/ops/tiles/job.h"

namespace moe::tiles::detail {
namespace {

constexpr int kThreads = 2;

// std::barrier would not do: all its waiters share atomics, which would order unrelated blocks.
struct Block {
  std::atomic<int> arrivals;
  std::atomic<int> passed;
  std::atomic<int> refusals;
  bool verdict = true;
};

thread_local Block* block = nullptr;
thread_local int block_index = 0;
thread_local int thread_index = 0;

}  // namespace

int BlockIndex() { return block_index; }
int ThreadIndex() { return thread_index; }
int BlockThreads() { return kThreads; }
void SyncBlock() { AllInBlock(true); }

bool AllInBlock(bool mine) {
  const int passed = block->passed;
  if (!mine) ++block->refusals;
  if (++block->arrivals == kThreads) {
    block->verdict = block->refusals.exchange(0) == 0;
    block->arrivals = 0;
    ++block->passed;
  }
  while (block->passed == passed) std::this_thread::yield();
  return block->verdict;
}

struct Bf16 {
  uint16_t bits;
};

template <>
struct Element<Bf16> {
  static void Widen(uint32_t word, float* values) {
    values[0] = FloatOf(word << 16);
    values[1] = FloatOf(word & 0xffff0000);
  }
  static uint32_t Narrow(const float* values) {
    return test::Bf16Bits(values[0]) | uint32_t{test::Bf16Bits(values[1])} << 16;
  }
};

}  // namespace moe::tiles::detail

namespace moe::test {
namespace {

using namespace std::chrono_literals;
using tiles::Cause;
using tiles::DeviceContext;
using tiles::Word;

constexpr int kBlocks = 2;

// A heap in host memory, with the smallest slots, so that small tiles take several rounds.
class HostHeap {
 public:
  explicit HostHeap(int size, std::chrono::nanoseconds deadline = 60s)
      : ranks_(size), contexts_(size) {
    DeviceContext shared = {
        .size = size, .blocks = kBlocks, .slot_bytes = DeviceContext::kSlotUnit, .atomics = true};
    shared.memory.bytes = sizeof(Rank::memory);
    for (int rank = 0; rank < size; ++rank) {
      ranks_[rank].lanes.resize(kBlocks * shared.lane_bytes() / sizeof(Line));
      shared.lanes.bases[rank] = ranks_[rank].lanes[0].bytes;
      shared.memory.bases[rank] = ranks_[rank].memory;
    }
    for (int rank = 0; rank < size; ++rank) {
      Rank& own = ranks_[rank];
      own.watch = {.deadline_nanoseconds = static_cast<Word>(deadline.count()),
                   .host = &own.words,
                   .rank = rank,
                   .size = size};
      for (int peer = 0; peer < size; ++peer) own.watch.all[peer] = &ranks_[peer].watch;
      contexts_[rank] = shared;
      contexts_[rank].rank = rank;
      contexts_[rank].watch = &own.watch;
      contexts_[rank].memory.own = own.memory;
    }
  }

  DeviceContext& context(int rank) { return contexts_[rank]; }
  tiles::HostWords& words(int rank) { return ranks_[rank].words; }
  tiles::Failure failure(int rank) { return tiles::Failure::Of(words(rank).error); }

  using Kernel = std::function<void(const DeviceContext&)>;

  // Runs `kernel` `launches` times on each rank. A rank does not wait for another between them.
  void Launch(const Kernel& kernel, int launches = 1, int blocks = kBlocks) {
    std::vector<std::jthread> streams;
    streams.reserve(contexts_.size());
    for (const DeviceContext& context : contexts_) {
      streams.emplace_back([&] {
        for (int launch = 0; launch < launches; ++launch) RunBlocks(kernel, context, blocks);
      });
    }
  }

 private:
  struct alignas(128) Line {
    std::byte bytes[128];
  };
  struct Rank {
    std::vector<Line> lanes;
    alignas(16) std::byte memory[1 << 14] = {};
    tiles::Watch watch;
    tiles::HostWords words;
  };

  static void RunBlocks(const Kernel& kernel, const DeviceContext& context, int count) {
    namespace detail = tiles::detail;
    std::vector<detail::Block> blocks(count);
    std::vector<std::jthread> threads(static_cast<size_t>(count) * detail::kThreads);
    for (int index = 0; index < std::ssize(threads); ++index) {
      threads[index] = std::jthread([&, index] {
        detail::block_index = index / detail::kThreads;
        detail::thread_index = index % detail::kThreads;
        detail::block = &blocks[detail::block_index];
        kernel(context);
      });
    }
  }

  std::vector<Rank> ranks_;
  std::vector<DeviceContext> contexts_;
};

// Runs the cases one after another, twice over unless they are in place.
void ExpectResults(int size, const std::vector<Case>& cases, int late_rank = -1) {
  HostHeap heap(size);
  std::vector<std::vector<Images>> images(size);
  std::vector<std::vector<std::vector<std::byte>>> memory(size);
  for (int rank = 0; rank < size; ++rank) {
    for (const Case& what : cases) {
      const auto seed = static_cast<int>(images[rank].size());
      memory[rank].push_back(images[rank].emplace_back(what, rank, size, seed).before());
    }
  }
  heap.Launch(
      [&](const DeviceContext& context) {
        for (size_t index = 0; index < cases.size(); ++index) {
          const int64_t half = cases[index].op == Op::kPut ? context.memory.bytes / 2 : 0;
          Job job = images[context.rank][index].JobAt(memory[context.rank][index].data(),
                                                      context.memory.own + half, kBlocks);
          job.delay_nanoseconds = context.rank == late_rank ? 100'000 : 0;
          job.what.type == Type::kF32 ? Work<float>(context, job)
                                      : Work<tiles::detail::Bf16>(context, job);
        }
      },
      cases[0].in_place ? 1 : 2);
  for (int rank = 0; rank < size; ++rank) {
    EXPECT_EQ(heap.failure(rank).cause, Cause::kNone);
    for (size_t index = 0; index < cases.size(); ++index) {
      EXPECT_EQ(images[rank][index].Difference(memory[rank][index].data()), "")
          << "rank " << rank << " of " << size;
    }
  }
}

TEST(Signalling, EveryCallGivesItsResultOnRaggedTiles) {
  for (const int size : {1, 2, 3}) {
    ExpectResults(size, EveryCall({.shape = {7, 19}, .tile = {5, 13}, .padding = 2}));
  }
}

TEST(Signalling, EveryCallGivesItsResultInBf16OnFiveRanks) {
  ExpectResults(5, EveryCall({.type = Type::kBf16, .shape = {5, 72}, .tile = {12, 200}}));
}

TEST(Signalling, EveryCallWaitsForALateRank) {
  ExpectResults(3, EveryCall({.shape = {9, 24}, .tile = {4, 32}, .padding = 4, .in_place = true}),
                /*late_rank=*/1);
}

// Each block of rank 0 fills a part, and the last to leave tells all blocks of rank 1.
TEST(Signalling, ALaunchEpochPublishesTheWorkOfAllBlocks) {
  constexpr int kLaunches = 20;
  struct Shared {
    tiles::LaunchEpoch epoch;
    Word flag;
    Word parts[kBlocks];
    Word sums[kBlocks];
  };
  HostHeap heap(2);
  const auto shared_of = [](const DeviceContext& context) {
    return reinterpret_cast<Shared*>(context.memory.own);
  };
  heap.Launch(
      [&](const DeviceContext& context) {
        if (tiles::detail::ThreadIndex() != 0) return;
        const int block = tiles::detail::BlockIndex();
        Shared* const own = shared_of(context);
        Shared* const other = context.memory.On(1 - context.rank, own);
        const Word epoch = own->epoch.Current();
        // Rank 0 waits until the last launch's parts have been read.
        if (!WaitFor(context, 1 - context.rank, &own->flag, epoch - 1 + context.rank)) return;
        if (context.rank == 0) other->parts[block] = epoch;
        if (context.rank == 1) own->sums[block] += own->parts[0] + own->parts[1];
        if (own->epoch.Leave(kBlocks)) tiles::StoreRelease(&other->flag, epoch);
      },
      kLaunches);
  for (const Word sum : shared_of(heap.context(1))->sums) EXPECT_EQ(sum, 2 * 210);
}

TEST(Signalling, AnAbsentRankFailsAllRanksForGood) {
  HostHeap heap(3, 20ms);
  std::atomic<int> successes;
  heap.Launch([&](const DeviceContext& context) {
    if (context.rank != 1) successes += Barrier(context) ? 1 : 0;
  });
  // It comes after all, and finds the flags of the others set.
  heap.Launch([&](const DeviceContext& context) { successes += Barrier(context) ? 1 : 0; });
  EXPECT_EQ(successes, 0);
  for (const int rank : {0, 1, 2}) EXPECT_EQ(heap.failure(rank).cause, Cause::kDeadline);
}

TEST(Signalling, TheDeadlineNamesThePeer) {
  HostHeap heap(3, 5ms);
  heap.Launch([](const DeviceContext& context) {
    if (context.rank == 2) {
      EXPECT_FALSE(Wait(context, 1));
    }
  });
  EXPECT_EQ(heap.failure(2).rank, 2);
  EXPECT_EQ(heap.failure(2).peer, 1);
}

TEST(Signalling, TheHostsAbortEndsTheWaitsOfAllRanks) {
  HostHeap heap(2);
  heap.words(1).abort = 1;
  heap.Launch([](const DeviceContext& context) { EXPECT_FALSE(Wait(context, 1 - context.rank)); });
  for (const int rank : {0, 1}) {
    EXPECT_EQ(heap.failure(rank).cause, Cause::kAborted);
    EXPECT_EQ(heap.failure(rank).rank, 1);
  }
}

TEST(Signalling, BadCallsFailAllRanksWithTheirCause) {
  using View = tiles::TensorView<float>;
  using Call = std::function<bool(const DeviceContext&, const View&)>;
  const auto first = [](const View& view) { return view.TileAt(0, {2, 3}); };
  const auto exchange = [](std::array<int32_t, 2> counts) -> Call {
    return [counts](const DeviceContext& context, const View& view) {
      std::array<int32_t, 2> received = {};
      return ExchangeRows(context, {}, view.Window(0, 0, {3, 3}), counts.data(),
                          view.Window(3, 0, {2, 3}), received.data());
    };
  };
  const std::vector<std::pair<Cause, Call>> calls = {
      {Cause::kMismatch,
       [&](const DeviceContext& context, const View& view) {
         return context.rank == 0 ? Barrier(context) : AllReduce(context, first(view), view);
       }},
      {Cause::kMismatch,
       [](const DeviceContext& context, const View& view) {
         return AllReduce(context, view.TileAt(context.rank, {2, 3}), view);
       }},
      {Cause::kBadShape,
       [&](const DeviceContext& context, const View& view) {
         return AllReduce(context, first(view), view.Window(0, 0, {1, 3}));
       }},
      {Cause::kBadShape,
       [&](const DeviceContext& context, const View& view) {
         return AllGather(context, first(view), view, tiles::Axis::kRows);
       }},
      {Cause::kBadPeer,
       [](const DeviceContext& context, const View& /*view*/) { return Signal(context, 2); }},
      {Cause::kNotSymmetric, [&](const DeviceContext& context,
                                 const View& view) { return Put(context, first(view), view, 0); }},
      {Cause::kBadCounts, exchange({-1, 1})},
      {Cause::kBadCounts, exchange({2, 2})},
      {Cause::kOverflow, exchange({2, 1})},
      {Cause::kNoAtomics,
       [&](const DeviceContext& context, const View& view) {
         DeviceContext without = context;
         without.atomics = false;
         return AllReduce(without, first(view), view, tiles::Algorithm::kAtomic);
       }},
  };
  for (const auto& bad : calls) {
    HostHeap heap(2);
    std::array<std::array<float, 15>, 2> values = {};
    heap.Launch(
        [&](const DeviceContext& context) {
          EXPECT_FALSE(bad.second(context, {values[context.rank].data(), 5, 3}));
        },
        1, /*blocks=*/1);
    EXPECT_EQ(heap.failure(0).cause, bad.first);
    EXPECT_EQ(heap.failure(1).cause, bad.first);
  }
}

TEST(Signalling, ABlockWithoutALaneIsRefused) {
  HostHeap heap(1);
  heap.Launch([](const DeviceContext& context) { Barrier(context); }, 1, kBlocks + 1);
  EXPECT_EQ(heap.failure(0).cause, Cause::kTooManyBlocks);
}

TEST(Signalling, TheAutomaticChoiceTakesTwoShotWhereItSavesBytes) {
  EXPECT_EQ(tiles::ChooseAlgorithm(8, 8 << 10), tiles::Algorithm::kOneShot);
  EXPECT_EQ(tiles::ChooseAlgorithm(8, 1 << 20), tiles::Algorithm::kTwoShot);
  // Between two ranks both send the whole tile once.
  EXPECT_EQ(tiles::ChooseAlgorithm(2, 1 << 30), tiles::Algorithm::kOneShot);
}

}  // namespace
}  // namespace moe::test
