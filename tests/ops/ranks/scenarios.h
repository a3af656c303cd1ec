#pragma once

#include <functional>
#include <string_view>

#include "tests/ops/ranks/rounds.h"

namespace moe::test {

// How a rank signals to all others, and waits for them, without their group.
struct Cues {
  std::function<void()> announce_ready;
  std::function<void()> await_ready;
  std::function<void()> await_verdicts;
};

// What every rank of a trial does. An error is thrown.
//
//   conform   every kind of transfer, and their replay where the transport can be captured
//   replays   a thousand replays on changing data and counts, with a rank late now and then
//   long      counted blocks that pass through an inbox in several rounds, on sixteen ranks
//   products  the four products that a team shares, against exact results
//   huge      a block past 2 GiB, from rank 0 to rank 1, in host memory
//
// In the others all ranks make step 6, and all but the last then make step 7 (ep_dispatch), from a
// recording if they can. The last rank instead:
//
//   stall     awaits their verdicts  leave      returns
//   die       is killed              abort      aborts the group
//   other_op  calls ep_combine       other_size gives more rows
//   other_count expects other rows than it is sent
//   bad_kernel  launches a kernel that fails
void Play(std::string_view scenario, Rank& rank, const Cues& cues);

}  // namespace moe::test
