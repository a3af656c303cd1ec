#pragma once

// What launchers tell a process through its environment.

#include <functional>
#include <optional>
#include <string>

namespace moe::launch {

// Gives a variable's value, or null.
using Environment = std::function<const char*(const char* name)>;

enum class Launcher { kTorchrun, kMpirun, kSrun };

struct Place {
  Launcher launcher = Launcher::kTorchrun;
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
};

// Where processes that have no MPI find each other.
struct Rendezvous {
  std::string host;  // Of rank 0.
  int port = 0;
  std::string job;  // Differs between jobs, and between the restarts of one.
};

// Both throw an Error that names a variable which is missing or malformed.
std::optional<Place> FindPlace(const Environment& environment);
Rendezvous FindRendezvous(const Environment& environment, const Place& place);

}  // namespace moe::launch
