#pragma once

#include <functional>
#include <string_view>

#include "tests/ops/ranks/rounds.h"

namespace moe::test {

// What every rank of a trial does. An error is thrown.
//
//   conform   every kind of transfer, and their replay where the transport can be captured
//   huge      a block past 2 GiB, from rank 0 to rank 1, in host memory
//
// In the others all ranks make step 6, and all but the last then make step 7 (ep_dispatch), from a
// recording if they can. The last rank instead:
//
//   stall     calls `stall`          leave      returns
//   die       is killed              abort      aborts the group
//   other_op  calls ep_combine       other_size gives more rows
//   bad_kernel  launches a kernel that fails
void Play(std::string_view scenario, Rank& rank, const std::function<void()>& stall);

}  // namespace moe::test
