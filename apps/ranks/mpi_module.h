#pragma once

// The one function of libengine_mpi.so, which alone links MPI.

#include <cstddef>

#include "engine/ranks.h"
#include "ranks/environment.h"

// Starts MPI unless the host has, and fills `link`. Returns 0, or else writes the cause to `error`.
extern "C" MOE_API int engine_mpi_open(const moe::launch::Place* place, double seconds,
                                       moe_host_link* link, char* error, size_t error_bytes);
