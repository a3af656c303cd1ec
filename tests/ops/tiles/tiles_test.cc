#include <cstdlib>

#include "tests/ops/tiles/trials.h"
#include "tests/support/devices.h"
#include "tests/support/status.h"

namespace moe::test {
namespace {

using namespace std::chrono_literals;

// With CUDA's default of 8 hardware queues, a rank could be queued behind one that waits for it.
[[maybe_unused]] const int kQueuesSet = setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);

constexpr Type kTypes[] = {Type::kF32, Type::kF16, Type::kBf16};

class Tiles_cuda : public testing::Test {
 protected:
  void SetUp() override {
    int gpus = 0;
    const Status found = cuda::Check(cudaGetDeviceCount(&gpus), "looking for a GPU");
    if (!found.ok()) return ReportMissingDevice("cuda", found);
    for (int gpu = 1; gpu < gpus; ++gpu) {
      int reaches = 0;
      cudaDeviceCanAccessPeer(&reaches, 0, gpu);
      if (reaches == 0) GTEST_SKIP() << "GPU 0 cannot reach the memory of GPU " << gpu;
    }
  }
};

class TileRanks_cuda : public Tiles_cuda, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(, TileRanks_cuda, testing::Values(2, 3, 4, 8),
                         testing::PrintToStringParamName());

TEST_P(TileRanks_cuda, RaggedTilesOutnumberTheBlocks) {
  OnThreads(GetParam(), {.lanes = {.blocks = 3, .slot_bytes = 512}, .threads = 72}, [](Rig& rig) {
    for (const Type type : kTypes) {
      rig.ExpectResults(
          EveryCall({.type = type, .shape = {37, 53}, .tile = {16, 23}, .padding = 2}));
      rig.ExpectResults(EveryCall(
          {.type = type, .shape = {21, 88}, .tile = {8, 64}, .padding = 8, .in_place = true}));
    }
  });
}

TEST_P(TileRanks_cuda, LargeTilesTakeManyRoundsOnAllBlocks) {
  OnThreads(GetParam(), {}, [](Rig& rig) {
    rig.ExpectResults(EveryCall({.shape = {83, 1000}, .tile = {700, 8000}}));
    rig.ExpectResults(EveryCall({.type = Type::kBf16, .shape = {75, 520}, .tile = {1, 256}}));
  });
}

TEST_P(TileRanks_cuda, OneRankIsLate) {
  OnThreads(GetParam(), {.lanes = {.blocks = 4, .slot_bytes = 256}, .late_rank = 1}, [](Rig& rig) {
    rig.ExpectResults(EveryCall({.type = Type::kF16, .shape = {19, 72}, .tile = {8, 32}}));
  });
}

// With eight ranks the sum is 263, which rounds to 264. Added up in bf16 it would stay at 256.
TEST_P(TileRanks_cuda, LongBf16SumsLoseNoSmallTerm) {
  OnThreads(GetParam(), {}, [](Rig& rig) {
    std::vector<Case> cases = EveryCall(
        {.type = Type::kBf16, .shape = {1, 600'011}, .tile = {1, 65'536}, .lopsided = true});
    std::erase_if(cases, [](const Case& what) {
      return what.op != Op::kAllReduce &&
             (what.op != Op::kReduceScatter || what.axis != tiles::Axis::kRows);
    });
    rig.ExpectResults(cases);
  });
}

TEST_P(TileRanks_cuda, AGraphReplaysAThousandTimesOnChangingData) {
  OnThreads(GetParam(), {.lanes = {.blocks = 2, .slot_bytes = 128}, .threads = 64}, [](Rig& rig) {
    const std::vector<Case> cases =
        EveryCall({.type = Type::kBf16, .shape = {5, 24}, .tile = {4, 20}});
    std::vector<std::vector<Images>> sets(7);
    std::vector<std::vector<std::byte>> starts(sets.size());
    for (int set = 0; set < std::ssize(sets); ++set) {
      sets[set] = rig.ImagesOf(cases, set);
      starts[set] = Joined(sets[set]);
    }
    ExpectReplays(
        rig, starts, [&](std::byte* memory) { rig.Queue(sets[0], memory); },
        [&](int set, const std::byte* got) { return Difference(sets[set], got); });
  });
}

TEST_F(Tiles_cuda, TeamsKeepToThemselves) {
  for (const Team team : {Team{2, 1}, Team{2, 2}, Team{1, 4}}) {
    OnThreads(4, {.team = team},
              [](Rig& rig) { rig.ExpectResults(EveryCall({.shape = {9, 40}, .tile = {4, 16}})); });
  }
}

TEST_F(Tiles_cuda, AnAbsentRankGivesAnErrorInEveryCall) {
  for (const Case& what : EveryCall({.shape = {8, 32}, .tile = {4, 32}})) {
    OnThreads(2, {.lanes = {.blocks = 2, .slot_bytes = 128}, .deadline = 20ms}, [&](Rig& rig) {
      const std::vector<Images> images = rig.ImagesOf({what}, 0);
      if (images.empty()) return;
      std::byte* const memory = rig.Place(Joined(images));
      // Rank 1 comes only after rank 0 has given up, and must not take that for success.
      if (rig.rank() == 1) rig.Meet();
      rig.Queue(images, memory);
      rig.Fetch(memory, 1);
      if (rig.rank() == 0) rig.Meet();
      EXPECT_ERROR(rig.heap().Check(), "a kernel of rank 0 waited 0.02 s for rank 1")
          << NameOf(what);
    });
  }
}

TEST_F(Tiles_cuda, AnAbortReleasesTheKernelsOfAllRanks) {
  OnThreads(3, {.deadline = 1h}, [](Rig& rig) {
    const std::vector<Images> images = rig.ImagesOf({{.shape = {8, 32}, .tile = {4, 32}}}, 0);
    std::byte* const memory = rig.Place(Joined(images));
    if (rig.rank() < 2) rig.Queue(images, memory);
    rig.Meet();
    if (rig.rank() == 2) return;
    if (rig.rank() == 1) rig.heap().Abort();
    rig.Fetch(memory, 1);
    EXPECT_ERROR(rig.heap().Check(), "rank 1 aborted the heap");
  });
}

TEST_F(Tiles_cuda, TheHeapRefusesOnAllRanksAndGoesOn) {
  OnThreads(2, {}, [](Rig& rig) {
    cuda::SymmetricHeap& heap = rig.heap();
    EXPECT_ERROR(heap.Allocate(256 + rig.rank()), "rank 1 asks for 257 bytes");
    EXPECT_ERROR(heap.Allocate(rig.rank() == 1 ? -1 : 0), "on rank 1: bytes is -1");
    EXPECT_TRUE(absl::IsResourceExhausted(heap.Allocate(int64_t{1} << 48).status()));
    EXPECT_ERROR(heap.NewContext({3}, {}), "teams of 3 ranks, 1 apart, do not divide 2 ranks");
    EXPECT_ERROR(heap.NewContext({2}, {.slot_bytes = 100}), "slot_bytes is 100");
    EXPECT_ERROR(heap.NewContext({2}, {.blocks = 1 + rig.rank()}), "different teams, blocks");
    rig.ExpectResults({{.shape = {8, 32}, .tile = {4, 32}}});
  });
}

TEST_F(Tiles_cuda, ABufferIsFreedOnceAllRanksHaveLetGo) {
  OnThreads(2, {}, [](Rig& rig) {
    const auto exists = [](const void* memory) {
      cudaPointerAttributes attributes = {};
      cudaPointerGetAttributes(&attributes, memory);
      return attributes.type == cudaMemoryTypeDevice;
    };
    auto buffer = Must(rig.heap().Allocate(1000));
    const std::byte* const own = buffer->data();
    EXPECT_EQ(rig.heap().Find(own + 999, {2})->bases[1], buffer->RegionOf({2}).bases[1]);
    EXPECT_FALSE(rig.heap().Find(own + 1000, {2}));
    for (const int leaver : {0, 1}) {
      EXPECT_TRUE(exists(own));
      if (rig.rank() == leaver) buffer.reset();
      ASSERT_OK(rig.heap().Trim());
    }
    EXPECT_FALSE(exists(own));
  });
}

// On one GPU each round costs a time slice, so there are few.
TEST_F(Tiles_cuda, TwoProcessesPassOverIpc) {
  OnTwoProcesses([](Rig& rig) {
    Must(rig.heap().Allocate(1)).reset();  // The next allocation unmaps and frees it.
    for (const Type type : {Type::kF32, Type::kBf16}) {
      rig.ExpectResults(EveryCall({.type = type, .shape = {37, 53}, .tile = {16, 23}}));
    }
  });
}

}  // namespace
}  // namespace moe::test
