#include "ranks/environment.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstdio>
#include <sstream>
#include <string_view>
#include <vector>

#include "engine/cpp/result.h"

namespace moe::launch {
namespace {

constexpr int kMaxRanks = 1024;
constexpr int kMaxPort = 65535;

struct Variables {
  Launcher launcher;
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
};

// Slurm is last, since the others often run inside it. Its size is that of the step: a batch script
// has a rank and a count of tasks too, but no step.
constexpr std::array<Variables, 4> kLaunchers = {{
    {Launcher::kTorchrun, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {Launcher::kMpirun, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {Launcher::kMpirun, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {Launcher::kSrun, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", nullptr},
}};

std::string Text(const Environment& environment, const char* name) {
  const char* value = name != nullptr ? environment(name) : nullptr;
  return value != nullptr ? value : "";
}

[[noreturn]] void Refuse(const char* name, const std::string& value, const std::string& expected) {
  throw Error(MOE_INVALID_ARGUMENT,
              std::string(name) + " is \"" + value + "\", expected " + expected);
}

std::optional<int> Number(const Environment& environment, const char* name, int least, int most) {
  const std::string text = Text(environment, name);
  if (text.empty()) return std::nullopt;
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0' || value < least || value > most) {
    Refuse(name, text, "a number from " + std::to_string(least) + " to " + std::to_string(most));
  }
  return value;
}

// Older versions of srun give only SLURM_NTASKS. Slurm's own steps, the batch script and salloc's
// shell, have no id or one past INT_MAX.
bool InNumberedStep(const Environment& environment) {
  const std::string text = Text(environment, "SLURM_STEP_ID");
  int id = -1;
  std::from_chars(text.data(), text.data() + text.size(), id);
  return id >= 0;
}

// From a list such as "4(x2),3", which has an entry for each machine.
std::optional<int> SlurmLocalSize(const Environment& environment) {
  constexpr const char* kName = "SLURM_STEP_TASKS_PER_NODE";
  const std::string list = Text(environment, kName);
  if (list.empty()) return std::nullopt;
  int machine = Number(environment, "SLURM_NODEID", 0, INT_MAX).value_or(0);
  std::istringstream entries(list);
  for (std::string entry; std::getline(entries, entry, ',');) {
    int tasks = 0;
    int repeats = 1;
    if (std::sscanf(entry.c_str(), "%4d(x%4d)", &tasks, &repeats) < 1 || tasks < 1) break;
    if (machine < repeats) return tasks;
    machine -= repeats;
  }
  Refuse(kName, list, "a count of tasks for each machine, as in \"4(x2),3\"");
}

// The first of a list such as "gpu[03-05,09],login1".
std::string FirstHost(std::string_view list) {
  std::string host;
  while (!list.empty() && list.front() != ',') {
    const size_t plain = std::min(list.find_first_of("[,"), list.size());
    host += list.substr(0, plain);
    list.remove_prefix(plain);
    if (!list.starts_with('[')) break;
    host += list.substr(1, list.find_first_of("-,]") - 1);
    list.remove_prefix(std::min(list.find(']'), list.size() - 1) + 1);
  }
  return host;
}

std::string FindHost(const Environment& environment, const Place& place) {
  if (std::string host = Text(environment, "MASTER_ADDR"); !host.empty()) return host;
  if (place.local_size == place.size) return "127.0.0.1";
  std::string host = FirstHost(Text(environment, "SLURM_STEP_NODELIST"));
  if (host.empty()) Refuse("MASTER_ADDR", "", "the address of rank 0's machine");
  return host;
}

int FindPort(const Environment& environment) {
  if (const auto port = Number(environment, "ENGINE_PORT", 1, kMaxPort)) return *port;
  // MASTER_PORT itself is taken by torchrun's agent.
  if (const auto port = Number(environment, "MASTER_PORT", 1, kMaxPort - 1)) return *port + 1;
  // Below the ports that Linux hands out itself, and apart for steps that share a machine.
  const auto job = Number(environment, "SLURM_JOB_ID", 0, INT_MAX);
  if (!job) Refuse("MASTER_PORT", "", "a port, or else ENGINE_PORT");
  const int64_t step = Number(environment, "SLURM_STEP_ID", 0, INT_MAX).value_or(0);
  return static_cast<int>(20000 + (int64_t{*job} * 37 + step) % 10000);
}

}  // namespace

std::optional<Place> FindPlace(const Environment& environment) {
  for (Variables names : kLaunchers) {
    const bool slurm = names.launcher == Launcher::kSrun;
    if (slurm && Text(environment, names.size).empty() && InNumberedStep(environment)) {
      names.size = "SLURM_NTASKS";
    }
    if (Text(environment, names.rank).empty() || Text(environment, names.size).empty()) continue;

    Place place = {.launcher = names.launcher};
    place.size = *Number(environment, names.size, 1, kMaxRanks);
    place.rank = *Number(environment, names.rank, 0, place.size - 1);
    const std::optional<int> local_size =
        slurm ? SlurmLocalSize(environment) : Number(environment, names.local_size, 1, place.size);
    place.local_size = std::min(local_size.value_or(place.size), place.size);
    place.local_rank = Number(environment, names.local_rank, 0, place.local_size - 1)
                           .value_or(place.rank % place.local_size);
    return place;
  }
  return std::nullopt;
}

Rendezvous FindRendezvous(const Environment& environment, const Place& place) {
  Rendezvous rendezvous = {FindHost(environment, place), FindPort(environment)};
  // Each machine's torchrun may be a Slurm step of its own, so only one launcher's ids count.
  const auto ids = place.launcher == Launcher::kSrun
                       ? std::vector{"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}
                       : std::vector{"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"};
  for (const char* name : ids) rendezvous.job += Text(environment, name) + "/";
  return rendezvous;
}

}  // namespace moe::launch
