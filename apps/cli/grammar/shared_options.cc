#include "cli/grammar/shared_options.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>

#include "cli/console.h"

namespace moe::cli {
namespace {

constexpr int kMaxChunks = 8;
constexpr int kMaxThreads = 1024;

// Which names there are depends on the device, so the library judges those.
std::string CheckKernels(const std::string& list) {
  const auto fits = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::strchr("_+-:, ", c) != nullptr;
  };
  if (std::ranges::all_of(list, fits)) return "";
  return Cat("got '", list,
             "', expected auto, portable, invariant, or variants: NAME,-NAME,+OP:NAME");
}

// Empty leaves it to the library, which reads ENGINE_CACHE.
std::string DefaultCacheFolder() {
  const auto variable = [](const char* name) -> std::string {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no thread runs yet.
    return value != nullptr ? value : "";
  };
  if (!variable("ENGINE_CACHE").empty()) return "";
  if (const std::string base = variable("XDG_CACHE_HOME"); base.starts_with('/'))
    return base + "/engine";
  const std::string home = variable("HOME");
  return home.empty() ? "" : home + "/.cache/engine";
}

CLI::Option* ForDevice(CLI::Option* option, const char* type) {
  return option->group("Device")->type_name(type);
}

// An output is written whole and then given its name, which a stream cannot be.
std::string CheckOutputName(const std::string& path) {
  return path == "-" ? "'-' is not supported, since this cannot go to standard output; name a file"
                     : "";
}

// CLI11's own lists pass over an empty entry, which would shift every later expert.
std::vector<int32_t> ParseExpertRanks(std::string_view list) {
  std::vector<int32_t> ranks;
  for (size_t start = 0; start <= list.size();) {
    const std::string_view entry = list.substr(start, list.find(',', start) - start);
    const int32_t rank = ParseNumber<int32_t>(entry).value_or(-1);
    if (rank < 0 || rank >= kMaxRanks) {
      throw CLI::ValidationError("--expert-ranks",
                                 Cat("got '", entry, "' for expert ", ranks.size(),
                                     ", expected a whole number from 0 to ", kMaxRanks - 1));
    }
    ranks.push_back(rank);
    start += entry.size() + 1;
  }
  return ranks;
}

}  // namespace

void AddModel(CLI::App& command, std::string& model, const char* help) {
  command.add_option("MODEL", model, help)->required()->type_name("");
}

CLI::Option* AddOutput(CLI::App& command, std::string& path, const char* help) {
  return command.add_option("-o,--output", path, help)
      ->required()
      ->check(CheckOutputName)
      ->type_name("FILE");
}

void AddTrace(CLI::App& command, std::optional<std::string>& path, const char* help) {
  AddOptional(command, "--trace", path, help)->type_name("FILE")->check(CheckOutputName);
}

CLI::Option* AddQuantize(CLI::App& command, std::optional<std::string>& scheme, const char* help) {
  return AddOptional(command, "--quantize", scheme, help)
      ->type_name("SCHEME")
      ->check(CLI::IsMember({"fp8", "int8", "int4", "mxfp4"}));
}

void AddSeed(CLI::App& command, uint64_t& seed, const char* help) {
  command.add_option("--seed", seed, help)
      ->type_name("N")
      ->transform(Within<uint64_t>(0, std::numeric_limits<uint64_t>::max(), "a whole number"));
}

void AddTrainedStep(CLI::App& command, bool& recompute, Fp8Recipe& fp8) {
  command.add_flag("--recompute", recompute, "As `train --recompute` runs it")->needs("--train");
  const auto set_fp8 = [&fp8](const std::string& name) { fp8 = Fp8Recipes().at(name); };
  command.add_option_function<std::string>("--fp8", set_fp8, "As `train --fp8` runs it")
      ->type_name("RECIPE")
      ->check(CLI::IsMember(Fp8Recipes()))
      ->needs("--train");
}

void AddDevice(CLI::App& command, Target& target) {
  const auto check_device = [](const std::string& name) -> std::string {
    const bool numbered = name.starts_with("cuda:") && ParseNumber<uint16_t>(name.substr(5));
    if (numbered || name == "auto" || name == "cpu" || name == "cuda") return "";
    return Cat("got '", name, "', expected auto, cpu, cuda or cuda:N");
  };
  ForDevice(command.add_option("--device", target.device, "auto (default), cpu, cuda or cuda:N"),
            "NAME")
      ->check(check_device);
  ForDevice(AddCount(command, "--threads", target.threads, "On the CPU. Default: one a core", 1,
                     kMaxThreads),
            "N");
  ForDevice(command.add_option(
                "--kernels", target.kernels,
                "auto (default), portable, invariant (a token's bits do not depend on its\nbatch), "
                "or variants: NAME asks for one, -NAME turns it off, +NAME forces it"),
            "LIST")
      ->check(CheckKernels);
  ForDevice(command.add_option("--probes", target.probes,
                               Cat("Where kernels prove themselves. Default ",
                                   target.probes.empty() ? "here" : target.probes)),
            "MODE")
      ->check(CLI::IsMember({"here", "child", "skip"}));
  target.cache = DefaultCacheFolder();
  ForDevice(command.add_option("--cache", target.cache,
                               "Of verdicts and timed choices, or off. Default ~/.cache/engine"),
            "FOLDER");
  command.add_flag_callback("-v,--verbose", BeVerbose, "Show the library's notes")->group("Device");
}

void AddTarget(CLI::App& command, Target& target) {
  AddDevice(command, target);
  const auto set_dtype = [&target](const std::string& name) {
    target.dtype = name == "f32" ? Precision::kF32 : Precision::kBf16;
  };
  ForDevice(command.add_option_function<std::string>("--dtype", set_dtype, "Default bf16"), "TYPE")
      ->check(CLI::IsMember({"bf16", "f32"}));
}

void AddLoneTarget(CLI::App& command, Target& target) {
  AddTarget(command, target);
  const auto refuse = [&command](int64_t ranks) {
    if (ranks > 1)
      throw Failure("--ranks ", ranks, ": `", command.get_name(),
                    "` is for one rank; see `plan` and `bench overlap`");
  };
  command.add_option_function<int64_t>("--ranks", refuse)
      ->group("")
      ->transform(Within<int64_t>(1, kMaxCount, "a whole number from 1"));
}

CLI::Option* ForRanks(CLI::Option* option, const char* type) {
  return option->group("Ranks")->type_name(type);
}

CLI::Option* AddChunks(CLI::App& command, Target& target) {
  return ForRanks(AddCount(command, "--chunks", target.chunks,
                           "Split a step's tokens into N. Default: the cost model chooses", 1,
                           kMaxChunks));
}

void AddSchedule(CLI::App& command, Target& target, double& link_bytes_per_second) {
  const auto set_overlap = [&command, &target](const std::string& name) {
    if (name == "off" && command.count("--chunks") > 0) {
      throw CLI::ValidationError("--overlap off excludes --chunks, since the serial plan has one");
    }
    target.overlap = name == "off" ? Overlap::kOff : Overlap::kAuto;
  };
  ForRanks(command.add_option_function<std::string>(
               "--overlap", set_overlap,
               "Hide transfers behind computation. Default auto, which on means too"),
           "MODE")
      ->check(CLI::IsMember({"auto", "on", "off"}));
  AddChunks(command, target);
  ForRanks(AddAmount(command, "--link-speed", link_bytes_per_second, 1e9,
                     "Out of one rank, for the cost model"),
           "GB/s");
  const auto set_expert_ranks = [&target](const std::string& list) {
    target.expert_ranks = ParseExpertRanks(list);
  };
  ForRanks(command.add_option_function<std::string>(
               "--expert-ranks", set_expert_ranks,
               "The rank of each expert, as 0,1,1,0. Default: even runs"),
           "LIST");
  ForRanks(AddCount(command, "--tensor-parallel", target.tensor_parallel,
                    "Shard attention, dense MLPs and the vocabulary over teams of N ranks.\n"
                    "Without --ranks or a launcher there is one team",
                    1, kMaxRanks));
}

void AddRanks(CLI::App& command, RankedOptions& options) {
  AddTarget(command, options.target);
  ForRanks(AddCount(command, "--ranks", options.ranks,
                    "Threads to spread the experts over. Under mpirun, torchrun or srun,\nthe "
                    "ranks are the launcher's processes",
                    1, kMaxRanks));
  AddSchedule(command, options.target, options.group.link_bytes_per_second);
  ForRanks(AddAmount(command, "--timeout", options.group.deadline_seconds, 1,
                     "Of each wait for another rank. Default 60"),
           "SECONDS");
  const auto set_peer_memory = [&options](const std::string& name) {
    options.group.peer_memory = name == "on"    ? MOE_PEER_MEMORY_ON
                                : name == "off" ? MOE_PEER_MEMORY_OFF
                                                : MOE_PEER_MEMORY_AUTO;
  };
  ForRanks(command.add_option_function<std::string>(
               "--peer-memory", set_peer_memory,
               "Exchange by writing into the other GPUs' memory. Default auto: where\neach rank "
               "has a GPU that reaches the others'"),
           "MODE")
      ->check(CLI::IsMember({"auto", "on", "off"}));
  command
      .add_flag("--exact-exchange", options.group.exact_exchange,
                "With NCCL, send only the rows in use; nothing is then captured")
      ->group("Ranks");
}

}  // namespace moe::cli
