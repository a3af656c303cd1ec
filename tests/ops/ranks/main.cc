// The program is the tests, or with kRankFlag one rank of a trial.

#include <gtest/gtest.h>

#include <iostream>

#include "engine/api/handles.h"
#include "ops/base/logging.h"
#include "ranks/launch.h"
#include "ranks/links.h"
#include "tests/ops/ranks/trial.h"
#include "tests/support/status.h"

#ifdef MOE_NCCL
#include "ops/cuda/nccl/library.h"
#include "ops/cuda/runtime.h"
#endif

namespace moe::test {
namespace {

#ifdef MOE_NCCL
void MustNccl(ncclResult_t result) {
  if (result != ncclSuccess) Must(Unavailable("the host's own NCCL call failed with ", result));
}

// Plays as a host that has a blocking communicator and a stream of its own, and uses both after the
// group is gone.
void PlayAsLender(const Trial& trial, const Group& first, const std::filesystem::path& folder) {
  const auto nccl = Must(cuda::NcclLibrary::Open(""));
  Must(cuda::Check(cudaSetDevice(0), "choosing the GPU"));
  ncclUniqueId id = {};
  if (first.rank() == 0) MustNccl(nccl.new_id(&id));
  id = first.AllGather("sharing an id", std::span<const ncclUniqueId>(&id, 1))->front();
  ncclComm_t comm = nullptr;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  MustNccl(nccl.create(&comm, first.size(), id, first.rank(), &config));
  cudaStream_t stream = nullptr;
  Must(cuda::Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream"));

  {
    const launch::Place place = *launch::FindPlace(std::getenv);
    const moe_host_link link =
        launch::OpenTcpLink(place, launch::FindRendezvous(std::getenv, place),
                            launch::Duration(trial.deadline_seconds));
    GroupOptions options = {.nccl_communicator = comm, .collective_stream = stream};
    options.deadline_seconds = trial.deadline_seconds;
    const Group group = Group::Create(link, options).value();
    PlayRank(trial, *group.get()->communicator, folder);
  }

  void* bytes = nullptr;
  Must(cuda::Check(cudaMalloc(&bytes, 2), "allocating"));
  MustNccl(nccl.start_group());
  MustNccl(nccl.send(bytes, 1, ncclUint8, first.rank() ^ 1, comm, stream));
  MustNccl(
      nccl.receive(static_cast<char*>(bytes) + 1, 1, ncclUint8, first.rank() ^ 1, comm, stream));
  MustNccl(nccl.end_group());
  Must(cuda::Check(cudaStreamSynchronize(stream), "using what was lent"));
  Must(cuda::Check(cudaFree(bytes), "freeing"));
  MustNccl(nccl.destroy(comm));
}
#endif

}  // namespace

int RankMain(std::span<char*> words) try {
  SetLogHandler([](Severity, std::string_view message) { std::cerr << message << '\n'; });
  const Trial trial = {.kind = {.link = words[0], .device = words[1], .mode = words[2]},
                       .scenario = words[3],
                       .deadline_seconds = std::stoi(words[4])};
  const GroupOptions options = {
      .deadline_seconds = static_cast<double>(trial.deadline_seconds),
      .exact_exchange = trial.kind.mode == "exact",
      .peer_memory = trial.kind.over_peer_memory() ? MOE_PEER_MEMORY_ON : MOE_PEER_MEMORY_AUTO};
  const Group group = launch::JoinLaunchedGroup(options).value().value();
#ifdef MOE_NCCL
  if (trial.kind.mode == "lent") {
    PlayAsLender(trial, group, words[5]);
    return 0;
  }
#endif
  PlayRank(trial, *group.get()->communicator, words[5]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

}  // namespace moe::test

int main(int argc, char** argv) {
  // Eight ranks in one process need 32 queues to replay graphs. A rank with a process of its own
  // takes the default, since a GPU has only so many for all processes.
  constexpr const char* kQueues = "CUDA_DEVICE_MAX_CONNECTIONS";
  if (argc > 1 && argv[1] == moe::test::kRankFlag) {
    unsetenv(kQueues);
    return moe::test::RankMain(std::span(argv, argc).subspan(2));
  }
  setenv(kQueues, "32", /*overwrite=*/1);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
