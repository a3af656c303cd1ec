// One suite for every transport: the scenarios of scenarios.h on each kind of group.

#include <gmock/gmock.h>

#include "tests/ops/ranks/trial.h"
#include "tests/support/devices.h"

namespace moe::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using testing::Not;

// Skips the running test if this machine or build cannot make such a group.
void Need(const GroupKind& kind) {
  if (kind.link == "mpi" && FindMpirun().empty()) GTEST_SKIP() << "no mpirun, or no adapter";
  MOE_OPEN_DEVICE_OR_SKIP(const auto device, kind.device);
}

class Conformance : public testing::TestWithParam<GroupKind> {
  void SetUp() override { Need(GetParam()); }
};

TEST_P(Conformance, MovesEveryByte) {
  const Verdicts verdicts = Conduct({GetParam(), "conform"});
  EXPECT_THAT(verdicts.of_rank, Each("ok")) << verdicts.log;
  EXPECT_THAT(verdicts.log, Not(HasSubstr("wait status")));
}

std::vector<GroupKind> EveryGroup() {
  std::vector<GroupKind> kinds = {
      {"threads", "cpu", 1}, {"mpi", "cpu", 2},           {"mpi", "cpu", 3},
      {"mpi", "cpu", 4},     {"mpi", "cpu", 8},           {"tcp", "cuda", 2},
      {"tcp", "cuda", 4},    {"tcp", "cuda", 4, "exact"}, {"tcp", "cuda", 2, "lent"}};
  for (const int ranks : {2, 3, 4, 8}) {
    kinds.insert(kinds.end(),
                 {{"threads", "cpu", ranks}, {"threads", "cuda", ranks}, {"tcp", "cpu", ranks}});
  }
  for (const char* mode : {"peer", "heap"}) {
    for (const int ranks : {2, 4, 8}) kinds.push_back({"threads", "cuda", ranks, mode});
    kinds.push_back({"tcp", "cuda", 2, mode});
  }
  return kinds;
}

INSTANTIATE_TEST_SUITE_P(Ranks, Conformance, testing::ValuesIn(EveryGroup()),
                         testing::PrintToStringParamName());

class Replays : public Conformance {};

TEST_P(Replays, FollowTheirDataWithNoReset) {
  const Verdicts verdicts = Conduct({GetParam(), "replays", /*deadline_seconds=*/5});
  EXPECT_THAT(verdicts.of_rank, Each("ok"));
}

INSTANTIATE_TEST_SUITE_P(Ranks, Replays,
                         testing::Values(GroupKind{"threads", "cuda", 2, "peer"},
                                         GroupKind{"threads", "cuda", 4, "heap"},
                                         GroupKind{"threads", "cuda", 8, "heap"}),
                         testing::PrintToStringParamName());

class LongBlocks : public Conformance {};

TEST_P(LongBlocks, PassThroughTheInboxInRounds) {
  EXPECT_THAT(Conduct({GetParam(), "long"}).of_rank, Each("ok"));
}

INSTANTIATE_TEST_SUITE_P(Ranks, LongBlocks,
                         testing::Values(GroupKind{"threads", "cuda", 16, "peer"}),
                         testing::PrintToStringParamName());

class TeamProducts : public Conformance {};

TEST_P(TeamProducts, AreExact) {
  const Verdicts verdicts = Conduct({GetParam(), "products"});
  EXPECT_THAT(verdicts.of_rank, Each("ok")) << verdicts.log;
}

INSTANTIATE_TEST_SUITE_P(Ranks, TeamProducts,
                         testing::ValuesIn(std::vector<GroupKind>{{"threads", "cpu", 1},
                                                                  {"threads", "cpu", 3},
                                                                  {"threads", "cpu", 8},
                                                                  {"tcp", "cpu", 2},
                                                                  {"tcp", "cuda", 2},
                                                                  {"tcp", "cuda", 2, "peer"},
                                                                  {"threads", "cuda", 4, "peer"}}),
                         testing::PrintToStringParamName());

class HugeBlock : public Conformance {};

TEST_P(HugeBlock, ArrivesWhole) {
  const Verdicts verdicts = Conduct({GetParam(), "huge"});
  EXPECT_THAT(verdicts.of_rank, Each("ok")) << verdicts.log;
}

INSTANTIATE_TEST_SUITE_P(Ranks, HugeBlock, testing::Values(GroupKind{"tcp"}, GroupKind{"mpi"}),
                         testing::PrintToStringParamName());

struct Mishap {
  GroupKind kind;
  std::string scenario;
  std::string cause;            // A part of every survivor's error.
  bool needs_deadline = false;  // Nothing tells the survivors sooner.
};

std::ostream& operator<<(std::ostream& out, const Mishap& mishap) {
  return out << mishap.kind << "_" << mishap.scenario;
}

class Failure : public testing::TestWithParam<Mishap> {
  void SetUp() override { Need(GetParam().kind); }
};

TEST_P(Failure, ReachesEverySurvivor) {
  const auto& [kind, scenario, cause, needs_deadline] = GetParam();
  // A short deadline must still leave the ranks time to start.
  const int short_deadline = kind.link == "threads" ? 2 : kind.device == "cpu" ? 4 : 7;
  const int deadline = needs_deadline ? short_deadline : 40;
  Verdicts verdicts = Conduct({kind, scenario, deadline, /*meant_to_fail=*/true});
  SCOPED_TRACE(Cat("the culprit: ", verdicts.of_rank.back(), "\n", verdicts.log));
  verdicts.of_rank.pop_back();

  // Between threads, a failed kernel's own error comes by an event.
  const bool by_event = kind.link == "threads" && scenario == "bad_kernel";
  EXPECT_THAT(verdicts.of_rank,
              Each(AllOf(HasSubstr(by_event ? "" : "step 7 (ep_dispatch)"), HasSubstr(cause))));
  EXPECT_LT(verdicts.seconds, needs_deadline ? deadline + 15 : deadline / 2);
  if (kind.link == "tcp") {
    EXPECT_THAT(verdicts.log, Not(HasSubstr("process 0 ended")));
  }
}

std::vector<Mishap> EveryMishap() {
  const GroupKind nccl = {"tcp", "cuda", 2};
  const GroupKind peers = {"threads", "cuda", 3, "heap"};
  const GroupKind ipc = {"tcp", "cuda", 2, "heap"};
  std::vector<Mishap> mishaps = {
      {peers, "stall", "s for rank 2", true},
      {peers, "abort", "rank 2 gave up: a planted fault"},
      {peers, "other_op", "rank 2 called step 7 (ep_combine)"},
      {peers, "other_size", "rank 2 gave blocks of 9 x 64 bytes"},
      {peers, "other_count", "rows where rank 2 expects"},
      {ipc, "stall", "s for rank 1", true},
      {ipc, "die", "rank 1 has died"},
      {{"tcp", "cpu", 3}, "die", "rank 2 has died"},
      {{"mpi", "cpu", 3}, "die", "rank 2 did not answer", true},
      {{"threads", "cuda", 3}, "abort", "a planted fault"},
      {nccl, "stall", "did not answer", true},
      {nccl, "die", ""},
      {nccl, "abort", ""},
      {nccl, "other_op", "called step 7 (ep_combine)"},
  };
  for (const char* link : {"threads", "tcp", "mpi"}) {
    const GroupKind kind = {link, "cpu", 3};
    mishaps.insert(mishaps.end(), {{kind, "stall", "rank 2 did not answer", true},
                                   {kind, "leave", "rank 2 has left"},
                                   {kind, "abort", "rank 2 gave up: a planted fault"},
                                   {kind, "other_op", "rank 2 called step 7 (ep_combine)"},
                                   {kind, "other_size", "rank 2 gave blocks of 9 x 64 bytes"},
                                   {kind, "bad_kernel", "a planted fault"}});
  }
  return mishaps;
}

INSTANTIATE_TEST_SUITE_P(Ranks, Failure, testing::ValuesIn(EveryMishap()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace moe::test
