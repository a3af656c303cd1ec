#pragma once

#include <vector>

#include "ranks/environment.h"
#include "ranks/socket.h"

namespace moe::launch {

// The two connections between a pair of ranks. A note has its own, so that it can overtake a
// message that is half sent.
struct Lines {
  Socket messages;
  Socket notes;
};

// Connects this process to every other of its job, and gives the lines by rank. Rank 0 listens at
// the rendezvous and tells each rank where the others listen; each then calls those below it.
// Throws when that is not done within `deadline`.
std::vector<Lines> ConnectMesh(const Place& place, const Rendezvous& rendezvous, Duration deadline);

}  // namespace moe::launch
