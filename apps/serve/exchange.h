#pragma once

// How orders and reports travel between the ranks. Both calls are collective, and throw if the
// group fails. `group` is null for a rank that is alone.

#include <vector>

#include "engine/cpp/ranks.h"
#include "serve/job.h"

namespace moe::serve {

enum class Turn : int32_t { kRest, kStep, kStop };

// Every rank gets those of rank 0.
void ShareOrders(const Group* group, Turn& turn, Orders& orders);
// Rank 0 gets each rank's, and the others none.
std::vector<Report> GatherReports(const Group* group, Report mine);

}  // namespace moe::serve
