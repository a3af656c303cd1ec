#include "ops/ranks/threads.h"

#include <atomic>
#include <thread>

#include "tests/ops/ranks/rounds.h"
#include "tests/support/devices.h"
#include "tests/support/status.h"

namespace moe::test {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

TEST(ThreadRanks, AFailedRankWaitsUntilItsBuffersAreLeftAlone) {
  const auto ranks = Must(CreateThreadRanks(2, 30s));
  std::atomic<bool> reader_has_caught_up = false;
  const Kernel slow = {[&](Stream&, const Call&) {
    std::this_thread::sleep_for(200ms);
    reader_has_caught_up = true;
    return OkStatus();
  }};
  const Kernel failing = {[](Stream&, const Call&) { return Internal("a planted fault"); }};
  const auto play = [&](int index, const Kernel& first) {
    Rank rank(*ranks[index], Must(OpenDevice("cpu")), /*exact=*/true);
    Round round(rank, {.parts = {{.rows = 4, .row_bytes = 8}}});
    EXPECT_OK(rank.stream.Launch(first, {}));
    EXPECT_OK(round.Queue());
    EXPECT_ERROR(rank.ranks.Await(rank.stream), "a planted fault");
    EXPECT_TRUE(reader_has_caught_up);
  };
  const std::jthread reader(play, 0, std::cref(slow));
  play(1, failing);
}

TEST(ThreadRanks, RefusesMisuseAndGoesOn) {
  EXPECT_ERROR(CreateThreadRanks(0, 1s), "ranks is 0");
  EXPECT_ERROR(CreateThreadRanks(2, 0s), "deadline");

  const auto ranks = Must(CreateThreadRanks(1, 1s, {.bytes_per_second = 5}));
  Communicator& lone = *ranks[0];
  const std::shared_ptr<Device> device = Must(OpenDevice("cpu"));
  const auto stream = Must(device->CreateStream(Priority::kHigh));
  EXPECT_ERROR(lone.Exchange(*stream, {.op = "all_gather"}), "none is attached");
  ASSERT_OK(lone.Attach(device));
  EXPECT_OK(lone.Attach(Must(OpenDevice("cpu"))));
  EXPECT_ERROR(lone.Exchange(*stream, {.op = "all_gather", .part_count = 5}), "has 5 parts");
  std::array<std::byte, 2> bytes = {};
  EXPECT_ERROR(lone.AllGather("a census", bytes, {}), "room for 0 bytes");

  EXPECT_OK(lone.Exchange(*stream, {.op = "all_gather", .part_count = 4}));
  EXPECT_OK(lone.Await(*stream));
  EXPECT_EQ(lone.link().bytes_per_second, 5);
  EXPECT_GT(lone.link().latency_seconds, 0);
}

}  // namespace
}  // namespace moe::test
