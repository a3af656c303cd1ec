#pragma once

// Over peer memory, ranks write straight into an arena that lies in their symmetric heap. They
// reach any other through an inbox, which costs a copy.

#include "engine/target.h"

namespace moe {

// If so, take the arena from Communicator::AllocateShared, once all ranks have agreed on the plans.
inline bool SharesArenas(const Target& target) {
  return target.ranks && target.planning.link.peer_memory;
}

// For plans that run in the caller's memory, which no peer can write.
inline Target ForLentArenas(Target target) {
  target.planning.link.peer_memory = false;
  return target;
}

}  // namespace moe
