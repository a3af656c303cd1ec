#pragma once

// The host links of launched processes. Each call waits for the other ranks, throws an Error when
// it fails, and gives a link that its caller must release.

#include "ranks/environment.h"
#include "ranks/wire.h"

namespace moe::launch {

moe_host_link OpenTcpLink(const Place& place, const Rendezvous& rendezvous, Duration deadline);

// Over MPI_COMM_WORLD, through libengine_mpi.so.
moe_host_link OpenMpiLink(const Place& place, Duration deadline);

}  // namespace moe::launch
