#pragma once

// What the tests of the tiles' calls and of the fused products both put their kernels through.

#include "tests/ops/tiles/rig.h"

namespace moe::test {

// Collective. Captures what `queue` does to some memory, and replays that a thousand times. Before
// each the memory becomes the next of `starts`, and afterwards `difference` must find no fault in
// it. The ranks wait for the host only now and then, and so drift apart.
void ExpectReplays(Rig& rig, const std::vector<std::vector<std::byte>>& starts,
                   const std::function<void(std::byte* memory)>& queue,
                   const std::function<std::string(int start, const std::byte* got)>& difference);

// Runs `body` here as rank 0, and as rank 1 in a copy of this program that runs the same test.
void OnTwoProcesses(const std::function<void(Rig&)>& body);

}  // namespace moe::test
