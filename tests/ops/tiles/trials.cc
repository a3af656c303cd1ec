#include "tests/ops/tiles/trials.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "tests/ops/tiles/kernels.h"
#include "tests/support/devices.h"
#include "tests/support/status.h"

namespace moe::test {

void ExpectReplays(Rig& rig, const std::vector<std::vector<std::byte>>& starts,
                   const std::function<void(std::byte* memory)>& queue,
                   const std::function<std::string(int start, const std::byte* got)>& difference) {
  constexpr int kBatch = 50;
  const auto must = [](cudaError_t error) { Must(cuda::Check(error, "replaying")); };
  const auto count = static_cast<int>(starts.size());
  std::vector<std::byte*> sources(count);
  for (int start = 0; start < count; ++start) sources[start] = rig.Place(starts[start]);
  const int64_t bytes = std::ssize(starts.front());
  std::byte* const memory = rig.Place({}, bytes);
  std::byte* const history = rig.Place({}, kBatch * bytes);

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  must(cudaStreamBeginCapture(rig.stream(), cudaStreamCaptureModeThreadLocal));
  queue(memory);
  must(cudaStreamEndCapture(rig.stream(), &graph));
  const cuda::Owned<cudaGraph_t, cudaGraphDestroy> owned_graph(graph);
  must(cudaGraphInstantiate(&executable, graph));
  const cuda::Owned<cudaGraphExec_t, cudaGraphExecDestroy> owned_executable(executable);
  must(cudaGraphUpload(executable, rig.stream()));
  must(cudaStreamSynchronize(rig.stream()));
  rig.Meet();

  for (int first = 0; first < 1000; first += kBatch) {
    for (int index = 0; index < kBatch; ++index) {
      must(QueueCopy(memory, sources[(first + index) % count], bytes, rig.stream()));
      must(cudaGraphLaunch(executable, rig.stream()));
      must(QueueCopy(history + index * bytes, memory, bytes, rig.stream()));
    }
    const std::vector<std::byte> got = rig.Fetch(history, kBatch * bytes);
    Must(rig.heap().Check());
    for (int index = 0; index < kBatch; ++index) {
      ASSERT_EQ(difference((first + index) % count, got.data() + index * bytes), "")
          << "in replay " << first + index << " on rank " << rig.rank();
    }
  }
  rig.Meet();
}

// The copy is given its end of a socket as standard input.
void OnTwoProcesses(const std::function<void(Rig&)>& body) {
  constexpr const char* kVariable = "ENGINE_TEST_IPC_CHILD";
  const int rank = EnvironmentFlag(kVariable) ? 1 : 0;
  int ends[2] = {STDIN_FILENO, -1};
  pid_t child = 0;
  if (rank == 0) {
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    std::string program = "/proc/self/exe";
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    std::string filter = Cat("--gtest_filter=", test.test_suite_name(), ".", test.name());
    char* const arguments[] = {program.data(), filter.data(), nullptr};
    setenv(kVariable, "1", 1);
    const int error = posix_spawn(&child, program.c_str(), &actions, nullptr, arguments, environ);
    unsetenv(kVariable);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    ASSERT_EQ(error, 0);
  }

  const auto all_gather = [&](std::string_view /*what*/, std::span<const std::byte> mine,
                              std::span<std::byte> all) -> Status {
    // One more byte makes an empty message a meeting.
    std::vector<std::byte> message(mine.size() + 1);
    std::ranges::copy(mine, message.begin());
    if (send(ends[0], message.data(), message.size(), MSG_NOSIGNAL) != std::ssize(message) ||
        recv(ends[0], message.data(), message.size(), MSG_WAITALL) != std::ssize(message)) {
      return Unavailable("the other process has gone");
    }
    std::ranges::copy(mine, all.subspan(rank * mine.size()).begin());
    std::copy_n(message.begin(), mine.size(), all.subspan((1 - rank) * mine.size()).begin());
    return OkStatus();
  };
  EXPECT_NO_THROW({
    Rig rig({.rank = rank, .size = 2, .local_size = 2, .all_gather = all_gather}, {});
    EXPECT_FALSE(rig.heap().one_process());
    body(rig);
    rig.Meet();
  });
  if (rank == 1) return;
  close(ends[0]);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace moe::test
