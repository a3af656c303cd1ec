#pragma once

// Runs a scenario on a group of ranks: threads, or copies of this program.

#include <filesystem>
#include <memory>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "ops/device/communicator.h"

namespace moe::test {

struct GroupKind {
  std::string link;  // threads, tcp or mpi
  std::string device = "cpu";
  int ranks = 2;
  std::string mode = "plain";  // Or, between processes on GPUs, exact or lent.

  // On a GPU the mode may be peer, or heap, where the buffers lie in peer memory too.
  bool over_peer_memory() const { return mode == "peer" || mode == "heap"; }
};

// As a part of a test's name.
std::ostream& operator<<(std::ostream& out, const GroupKind& kind);

struct Trial {
  GroupKind kind;
  std::string scenario;
  int deadline_seconds = 60;
  bool meant_to_fail = false;
};

struct Verdicts {
  std::vector<std::string> of_rank;  // "ok", an error, or empty for a rank that gave none.
  std::string log;                   // What the processes printed.
  double seconds = 0;
};

// Processes that outlast two minutes are ended.
Verdicts Conduct(const Trial& trial);

// Empty when there is none, or no adapter for it was built.
std::string FindMpirun();

// Plays one rank, and leaves its verdict in `folder`.
void PlayRank(const Trial& trial, Communicator& ranks, const std::filesystem::path& folder);

// A copy of this program that Conduct has started has this flag, then the words of its trial.
inline constexpr std::string_view kRankFlag = "--rank-of";
int RankMain(std::span<char*> words);

}  // namespace moe::test
