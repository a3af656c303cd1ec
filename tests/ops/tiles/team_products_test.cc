// The kernel that fuses a product with its collective, straight on a heap.

#include <algorithm>
#include <thread>

#include "ops/base/arithmetic.h"
#include "ops/cuda/kernels/hopper/team/launchers.h"
#include "tests/ops/tiles/trials.h"
#include "tests/support/devices.h"
#include "tests/support/status.h"
#include "tests/support/team_problem.h"

namespace moe::test {
namespace {

using cuda::Pairing;

constexpr std::byte kUnwritten{0xFF};

struct Manner {
  int blocks = 0;  // Default: the rank's share of the GPU.
  Pairing pairing = Pairing::kBySize;
  bool in_place = false;  // The result lies in the arena.
  int64_t dead_rows = 0;  // That the bound has beyond the live ones.
};

void Queued(cudaError_t error) { Must(cuda::Check(error, "queueing a product")); }

// A rank's memory for one call: its operands, its result and its workspace, with NaNs between.
class ProductImage {
 public:
  ProductImage(Rig& rig, const TeamProblem& problem, const Manner& manner)
      : rig_(rig),
        problem_(problem),
        manner_(manner),
        share_(problem, rig.context().rank, rig.context().size) {
    const auto live = static_cast<int32_t>(problem.rows);
    const auto bounded = [&](const HostMatrix& matrix) {
      return (problem.rows + manner.dead_rows) * matrix.dims[1] * SizeOf(matrix.dtype);
    };
    Append(std::as_bytes(std::span(&live, 1)));
    x_ = Append(share_.x.bytes, bounded(share_.x));
    weight_ = Append(share_.weight.bytes);
    bias_ = Append(share_.bias.bytes);
    y_ = Append({}, bounded(share_.y));
    workspace_ = Append({}, rig.context().size * std::max(bounded(share_.x), bounded(share_.y)));
  }

  const std::vector<std::byte>& bytes() const { return bytes_; }

  void Queue(std::byte* memory) const {
    const auto counted = [&](const HostMatrix& matrix, int64_t offset) {
      Tensor tensor = matrix.At(memory + offset);
      tensor.dims[0] += manner_.dead_rows;
      if (manner_.dead_rows > 0) tensor.live_count = reinterpret_cast<int32_t*>(memory);
      return tensor;
    };
    const Call call{.inputs = {counted(share_.x, x_), share_.weight.At(memory + weight_),
                               share_.bias.At(memory + bias_)},
                    .outputs = {counted(share_.y, y_)},
                    .workspace = memory + workspace_};
    const tiles::DeviceContext& context = rig_.context();
    const Team team{context.size, context.stride};
    cuda::SymmetricHeap& heap = rig_.heap();
    tiles::Region arena = *heap.Find(memory, team);
    if (!manner_.in_place) {
      for (int peer = 0; peer < team.size; ++peer)
        arena.bases[peer] = arena.On(peer, memory + workspace_);
      arena.own = memory + workspace_;
    }
    const int blocks = manner_.blocks > 0 ? manner_.blocks : heap.multiprocessors();
    const cuda::Queue queue{rig_.stream(), {.capability = 90, .multiprocessors = blocks + 1}, 1};
    Queued(cuda::HopperTeamProduct(queue, call, {problem_.kind, problem_.scale, manner_.pairing},
                                   {context, heap.product_flags().RegionOf(team), arena}));
  }

  std::string Difference(const std::byte* got) const {
    std::string fault = share_.Difference(got + y_);
    if (!std::all_of(got + y_ + share_.y.bytes.size(), got + workspace_,
                     [](std::byte byte) { return byte == kUnwritten; })) {
      fault += " it wrote past the live rows";
    }
    return fault.empty() ? fault : Cat(problem_.Name(), " on rank ", rig_.rank(), ": ", fault);
  }

 private:
  int64_t Append(std::span<const std::byte> start, int64_t room = 0) {
    const int64_t offset = std::ssize(bytes_);
    bytes_.insert(bytes_.end(), start.begin(), start.end());
    bytes_.resize(RoundUp(offset + std::max(room, std::ssize(start)) + 1, kBufferAlignment),
                  kUnwritten);
    return offset;
  }

  Rig& rig_;
  TeamProblem problem_;
  Manner manner_;
  TeamShare share_;
  std::vector<std::byte> bytes_;
  int64_t x_, weight_, bias_, y_, workspace_;
};

// Calls that lie end to end in memory, and follow each other on the stream.
class ProductBatch {
 public:
  ProductBatch(Rig& rig, const std::vector<TeamProblem>& problems, const Manner& manner = {}) {
    for (TeamProblem problem : problems) {
      problem.seed += 1000 * rig.context().first_member;  // Each team has other data.
      offsets_.push_back(std::ssize(bytes_));
      const std::vector<std::byte>& image = images_.emplace_back(rig, problem, manner).bytes();
      bytes_.insert(bytes_.end(), image.begin(), image.end());
    }
    Queued(cuda::PreloadTeamProducts());
  }

  const std::vector<std::byte>& bytes() const { return bytes_; }

  void Queue(std::byte* memory, std::chrono::milliseconds pause = {}) const {
    for (size_t i = 0; i < images_.size(); ++i) {
      std::this_thread::sleep_for(pause);
      images_[i].Queue(memory + offsets_[i]);
    }
  }

  std::string Difference(const std::byte* got) const {
    std::string faults;
    for (size_t i = 0; i < images_.size(); ++i) faults += images_[i].Difference(got + offsets_[i]);
    return faults;
  }

 private:
  std::vector<ProductImage> images_;
  std::vector<int64_t> offsets_;
  std::vector<std::byte> bytes_;
};

void ExpectProducts(Rig& rig, const std::vector<TeamProblem>& problems, const Manner& manner = {},
                    std::chrono::milliseconds pause = {}) {
  const ProductBatch batch(rig, problems, manner);
  std::byte* const memory = rig.Place(batch.bytes());
  batch.Queue(memory, pause);
  const std::vector<std::byte> got = rig.Fetch(memory, std::ssize(batch.bytes()));
  Must(rig.heap().Check());
  EXPECT_EQ(batch.Difference(got.data()), "");
  rig.Meet();
}

std::vector<TeamProblem> EachKind(const TeamProblem& problem) { return problem.OfEachKind(); }

class TeamProducts_cuda : public testing::Test {
 protected:
  void SetUp() override {
    MOE_OPEN_DEVICE_OR_SKIP(const auto device, "cuda");
    if (device->info().platform.capability != 90) GTEST_SKIP() << "the kernel needs Hopper";
  }
};

class TeamProductRanks_cuda : public TeamProducts_cuda, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(, TeamProductRanks_cuda, testing::Values(2, 3, 4, 8),
                         testing::PrintToStringParamName());

TEST_P(TeamProductRanks_cuda, SizesNeedNotFillATile) {
  OnThreads(GetParam(), {}, [](Rig& rig) {
    ExpectProducts(rig, EachKind({.rows = 1, .columns = 8, .depth = 8, .biased = false}));
    ExpectProducts(rig, EachKind({.rows = 13, .columns = 264, .depth = 520, .scale = 0.5}));
    ExpectProducts(rig, EachKind({.rows = 333, .columns = 392, .depth = 72}), {.in_place = true});
  });
}

TEST_P(TeamProductRanks_cuda, TilesOutnumberTheBlocks) {
  OnThreads(GetParam(), {}, [](Rig& rig) {
    const auto shallow = EachKind({.rows = 1100, .columns = 264, .depth = 24});
    ExpectProducts(rig, shallow, {.blocks = 3, .pairing = Pairing::kSingle});
    ExpectProducts(rig, shallow, {.blocks = 4, .pairing = Pairing::kPaired, .in_place = true});
    // Deep enough for a tile to be announced during the next one.
    ExpectProducts(rig, EachKind({.rows = 500, .columns = 136, .depth = 520}), {.blocks = 1});
  });
}

TEST_P(TeamProductRanks_cuda, OnlyTheLiveRowsAreWritten) {
  OnThreads(GetParam(), {}, [](Rig& rig) {
    for (const bool in_place : {false, true}) {
      ExpectProducts(rig, EachKind({.rows = 70, .columns = 136, .depth = 40}),
                     {.blocks = 5, .in_place = in_place, .dead_rows = 442});
    }
  });
}

TEST_P(TeamProductRanks_cuda, LogitsAreGatheredInF32) {
  OnThreads(GetParam(), {}, [](Rig& rig) {
    TeamProblem logits{TeamProductKind::kGatherResult, 301, 200, 72};
    logits.result = DType::kF32;
    ExpectProducts(rig, {logits}, {.blocks = 3, .dead_rows = 19});
  });
}

TEST_P(TeamProductRanks_cuda, OneRankIsLate) {
  OnThreads(GetParam(), {}, [](Rig& rig) {
    ExpectProducts(rig, EachKind({.rows = 300, .columns = 264, .depth = 40}), {.blocks = 2},
                   std::chrono::milliseconds(rig.rank() == 1 ? 5 : 0));
  });
}

// The products reach thousands, where bf16 steps by 8 or 16, so a sum in bf16 would show.
TEST_P(TeamProductRanks_cuda, LongSumsAreRoundedOnlyTwice) {
  OnThreads(GetParam(), {}, [](Rig& rig) {
    ExpectProducts(rig, EachKind({.rows = 9, .columns = 40, .depth = 16'392}));
  });
}

TEST_P(TeamProductRanks_cuda, ABiasIsAddedOnceHoweverManyRanksHoldIt) {
  OnThreads(GetParam(), {}, [](Rig& rig) {
    ExpectProducts(rig, EachKind({.rows = 70, .columns = 264, .depth = 8, .scale = 0}));
  });
}

TEST_P(TeamProductRanks_cuda, AGraphReplaysAThousandTimesOnChangingData) {
  OnThreads(GetParam(), {}, [](Rig& rig) {
    std::vector<ProductBatch> sets;
    std::vector<std::vector<std::byte>> starts;
    for (int seed = 0; seed < 7; ++seed) {
      const TeamProblem problem{.rows = 5, .columns = 264, .depth = 8, .seed = seed};
      starts.push_back(sets.emplace_back(rig, EachKind(problem), Manner{.blocks = 2}).bytes());
    }
    ExpectReplays(
        rig, starts, [&](std::byte* memory) { sets[0].Queue(memory); },
        [&](int set, const std::byte* got) { return sets[set].Difference(got); });
  });
}

TEST_F(TeamProducts_cuda, TeamsKeepToThemselves) {
  for (const Team team : {Team{2, 1}, Team{2, 2}}) {
    OnThreads(4, {.team = team}, [](Rig& rig) {
      ExpectProducts(rig, EachKind({.rows = 70, .columns = 264, .depth = 40}));
    });
  }
}

TEST_F(TeamProducts_cuda, TwoProcessesPassOverIpc) {
  OnTwoProcesses([](Rig& rig) {
    ExpectProducts(rig, EachKind({.rows = 130, .columns = 264, .depth = 40}), {.blocks = 4});
  });
}

TEST_F(TeamProducts_cuda, RanksWithOtherRowsGetAnError) {
  for (const TeamProblem& problem : EachKind({.columns = 64, .depth = 8})) {
    OnThreads(2, {}, [&](Rig& rig) {
      TeamProblem own = problem;
      own.rows = 5 + rig.rank();
      const ProductBatch batch(rig, {own}, {.dead_rows = 8 - own.rows});
      std::byte* const memory = rig.Place(batch.bytes());
      batch.Queue(memory);
      rig.Fetch(memory, 1);
      EXPECT_ERROR(rig.heap().Check(), "made another call than rank") << own.Name();
    });
  }
}

TEST_F(TeamProducts_cuda, AnAbsentRankGivesAnError) {
  for (const TeamProblem& problem : EachKind({.rows = 300, .columns = 264, .depth = 40})) {
    OnThreads(2, {.deadline = std::chrono::milliseconds(20)}, [&](Rig& rig) {
      const ProductBatch batch(rig, {problem}, {.blocks = 2});
      std::byte* const memory = rig.Place(batch.bytes());
      // The second comes when the first has given up, and fails too.
      for (const int turn : {0, 1}) {
        if (rig.rank() == turn) batch.Queue(memory);
        rig.Fetch(memory, 1);
        rig.Meet();
      }
      EXPECT_ERROR(rig.heap().Check(), "a kernel of rank 0 waited 0.02 s") << problem.Name();
    });
  }
}

}  // namespace
}  // namespace moe::test
