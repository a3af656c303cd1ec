#pragma once

#include <functional>
#include <memory>

#include "ops/device/device.h"

namespace moe::cpu {

// A queue with a thread of its own. Destroying it waits for the work in it.
StatusOr<std::unique_ptr<Stream>> CreateQueuedStream();
// Does each piece of work on the calling thread, before the call returns.
std::unique_ptr<Stream> CreateInlineStream();
// Lends `queue` such a stream without allocating, and returns the first error of either.
Status WithInlineStream(const std::function<Status(Stream&)>& queue);

// Works with both kinds of stream, and may be destroyed while a stream still waits for it.
std::unique_ptr<Event> CreateEvent();
std::unique_ptr<Timestamp> CreateTimestamp();

}  // namespace moe::cpu
