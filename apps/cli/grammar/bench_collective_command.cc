#include "cli/bench_collective.h"
#include "cli/grammar/grammar.h"
#include "cli/grammar/shared_options.h"

namespace moe::cli {

void AddBenchCollective(CLI::App& bench) {
  constexpr int kMostPeers = 16;
  auto [command, options] =
      AddCommand(bench, "collective", "Time collectives over peer memory", BenchCollective);
  options.default_ranks = 4;
  options.group.peer_memory = MOE_PEER_MEMORY_ON;
  command.add_option("--parts", options.parts, "Default: all")
      ->type_name("NAME")
      ->delimiter(',')
      ->check(CLI::IsMember(CollectivePartNames()));
  AddCount(command, "--bytes", options.bytes, "Of the whole matrix. Default 16384,1048576,33554432")
      ->delimiter(',');
  AddCount(command, "--hidden", options.hidden, "Of the fused products' MLP. Default 4096");
  AddCount(command, "--width", options.width, "Of that MLP, over all ranks. Default 14336");
  AddCount(command, "--rows", options.rows, "Of the fused products. Default 16,512,4096")
      ->delimiter(',');
  command.add_flag("--nccl", options.nccl,
                   "Insist on NCCL's rows, even where processes share a GPU");
  command.add_flag("--json", options.json, "Print JSON");
  AddDevice(command, options.target);
  ForRanks(AddCount(command, "--ranks", options.ranks,
                    "Threads, unless a launcher has started processes. Default 4", 2, kMostPeers));
  ForRanks(AddAmount(command, "--timeout", options.group.deadline_seconds, 1,
                     "Of each wait for another rank. Default 60"),
           "SECONDS");
}

}  // namespace moe::cli
