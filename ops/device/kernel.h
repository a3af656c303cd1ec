#pragma once

#include <cstdint>
#include <functional>

#include "ops/base/status.h"
#include "ops/device/call.h"

namespace moe {

class Stream;

// A variant of an op, prepared for one problem. Any number of streams may launch it at once.
struct Kernel {
  // On the CPU this computes, on the stream's own thread; on a GPU it queues work on the stream.
  // It allocates nothing and waits for no device.
  std::function<Status(Stream&, const Call&)> launch;
  int64_t workspace_bytes = 0;
};

}  // namespace moe
