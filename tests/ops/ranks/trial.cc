#include "tests/ops/ranks/trial.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "ops/ranks/threads.h"
#include "tests/ops/ranks/scenarios.h"
#include "tests/support/devices.h"
#include "tests/support/files.h"
#include "tests/support/port.h"
#include "tests/support/status.h"

#ifdef MOE_PEER_MEMORY
#include "ops/cuda/peer/peer_rank.h"
#endif

namespace moe::test {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using Words = std::vector<std::string>;

constexpr std::chrono::seconds kLongestTrial{120};
constexpr std::chrono::milliseconds kNap{5};

// A rank leaves a file of each of these names, followed by its number, in the trial's folder.
constexpr std::string_view kReady = "ready";
constexpr std::string_view kVerdict = "verdict";

std::string Contents(const fs::path& file) {
  std::ifstream stream(file);
  return {std::istreambuf_iterator<char>(stream), {}};
}

void AwaitOthers(const fs::path& folder, std::string_view name, const Communicator& ranks) {
  const Clock::time_point end = Clock::now() + kLongestTrial;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    while (rank != ranks.rank() && !fs::exists(folder / Cat(name, rank)) && Clock::now() < end) {
      std::this_thread::sleep_for(kNap);
    }
  }
}

std::vector<char*> Pointers(Words& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// `environment` stands before our own, and hides it.
pid_t Spawn(Words words, Words environment, const fs::path& log) {
  for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, 1, log.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  posix_spawn_file_actions_adddup2(&actions, 1, 2);
  pid_t id = -1;
  const int error = posix_spawn(&id, words[0].c_str(), &actions, nullptr, Pointers(words).data(),
                                Pointers(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) Must(Unavailable("cannot start ", words[0]));
  return id;
}

// Tells how each that did not exit with 0 ended.
std::string Reap(const std::vector<pid_t>& ids) {
  const Clock::time_point end = Clock::now() + kLongestTrial;
  std::string endings;
  for (size_t index = 0; index < ids.size(); ++index) {
    int status = 0;
    while (waitpid(ids[index], &status, WNOHANG) == 0) {
      const bool overdue = Clock::now() > end + std::chrono::seconds(5);
      if (Clock::now() > end) kill(ids[index], overdue ? SIGKILL : SIGTERM);
      std::this_thread::sleep_for(kNap);
    }
    if (status != 0) endings += Cat("process ", index, " ended with wait status ", status, "\n");
  }
  return endings;
}

// All ranks use it, however many the machine has.
std::string FirstGpu() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string list = visible != nullptr ? visible : "0";
  return list.substr(0, list.find(','));
}

std::vector<pid_t> StartOverTcp(const Words& command, int ranks, int port, const fs::path& log) {
  std::vector<pid_t> ids(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    ids[rank] =
        Spawn(command,
              {Cat("RANK=", rank), Cat("WORLD_SIZE=", ranks), Cat("LOCAL_RANK=", rank),
               Cat("LOCAL_WORLD_SIZE=", ranks), "MASTER_ADDR=127.0.0.1", Cat("ENGINE_PORT=", port),
               Cat("TORCHELASTIC_RUN_ID=", log), "NCCL_DEBUG=WARN", "NCCL_SOCKET_IFNAME=lo",
               Cat("CUDA_VISIBLE_DEVICES=", FirstGpu())},
              log);
  }
  return ids;
}

pid_t StartOverMpi(Words command, const Trial& trial, const fs::path& log) {
  command.insert(command.begin(), {FindMpirun(), "-np", Cat(trial.kind.ranks)});
  // Without recovery, the first process to end after a failure makes mpirun end the others, which
  // may not have left their verdicts yet.
  return Spawn(command,
               {"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                "OMPI_MCA_rmaps_base_oversubscribe=1", "OMPI_MCA_hwloc_base_binding_policy=none",
                "OMPI_MCA_plm=isolated", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader",
                "OMPI_MCA_oob_tcp_if_include=lo", "OMPI_MCA_btl_vader_single_copy_mechanism=none",
                Cat("OMPI_MCA_orte_enable_recovery=", trial.meant_to_fail)},
               log);
}

void ConductThreads(const Trial& trial, const fs::path& folder) {
  std::vector<std::jthread> threads;
  const std::chrono::seconds deadline(trial.deadline_seconds);
  for (auto& ranks : Must(CreateThreadRanks(trial.kind.ranks, deadline))) {
#ifdef MOE_PEER_MEMORY
    if (trial.kind.over_peer_memory()) ranks = cuda::WithPeerMemory(ranks, {true, deadline});
#endif
    threads.emplace_back([&, own = std::move(ranks)]() mutable {
      PlayRank(trial, *own, folder);
      own.reset();
    });
  }
}

std::string ConductProcesses(const Trial& trial, const fs::path& folder) {
  const GroupKind& kind = trial.kind;
  const Words command = {fs::read_symlink("/proc/self/exe"),
                         std::string(kRankFlag),
                         kind.link,
                         kind.device,
                         kind.mode,
                         trial.scenario,
                         Cat(trial.deadline_seconds),
                         folder};
  const fs::path log = folder / "log";
  const ReservedPort port;
  const std::string endings =
      Reap(kind.link == "mpi" ? std::vector{StartOverMpi(command, trial, log)}
                              : StartOverTcp(command, kind.ranks, port.number(), log));
  return endings + Contents(log);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const GroupKind& kind) {
  const bool nccl = kind.device == "cuda" && kind.link != "threads" && !kind.over_peer_memory();
  out << kind.link << (nccl ? "_nccl_" : "_") << kind.device << "_" << kind.ranks;
  return kind.mode == "plain" ? out : out << "_" << kind.mode;
}

Verdicts Conduct(const Trial& trial) {
  const TempDir folder;
  const Clock::time_point start = Clock::now();
  Verdicts verdicts;
  if (trial.kind.link == "threads") {
    ConductThreads(trial, folder.path());
  } else {
    verdicts.log = ConductProcesses(trial, folder.path());
  }
  verdicts.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  for (int rank = 0; rank < trial.kind.ranks; ++rank) {
    verdicts.of_rank.push_back(Contents(folder / Cat(kVerdict, rank)));
  }
  return verdicts;
}

std::string FindMpirun() {
#ifdef MOE_MPIRUN
  const fs::path prefix = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  if (fs::exists(MOE_MPIRUN) && fs::exists(prefix / "lib/libengine_mpi.so")) return MOE_MPIRUN;
#endif
  return "";
}

void PlayRank(const Trial& trial, Communicator& ranks, const fs::path& folder) {
  const GroupKind& kind = trial.kind;
  const bool nccl = kind.device == "cuda" && kind.link != "threads";
  const bool peer = kind.over_peer_memory();
  std::string verdict = "ok";
  try {
    Rank rank(ranks, Must(OpenDevice(kind.device)),
              /*exact=*/kind.device == "cpu" || kind.mode == "exact" || peer);
    if (kind.mode == "heap") rank.receive = Must(ranks.AllocateShared(rank.bytes()));
    if (ranks.transport() != (peer   ? "peer"
                              : nccl ? "nccl"
                                     : kind.link) ||
        ranks.can_capture() != (peer ? kind.ranks <= 8 : nccl && kind.mode != "exact") ||
        (ranks.lent_stream() != nullptr) != (kind.mode == "lent")) {
      Must(Internal("the transport, ", ranks.transport(), ", is not the one that was asked for"));
    }
    if (ranks.deadline() != std::chrono::seconds(trial.deadline_seconds))
      Must(Internal("the group gives its deadline as ", ranks.deadline().count(), " ms"));
    Play(trial.scenario, rank,
         {.announce_ready = [&] { WriteFile(folder / Cat(kReady, ranks.rank()), ""); },
          .await_ready = [&] { AwaitOthers(folder, kReady, ranks); },
          .await_verdicts = [&] { AwaitOthers(folder, kVerdict, ranks); }});
  } catch (const std::exception& error) {
    verdict = error.what();
    ranks.Abort(Internal(verdict));
  }
  std::ofstream(folder / Cat(kVerdict, ranks.rank())) << verdict;
}

}  // namespace moe::test
