#pragma once

#include <functional>
#include <thread>

#include "ops/ranks/threads.h"
#include "tests/engine/fixture_model.h"

namespace moe::test {

using RankBody = std::function<void(int rank, const TargetOptions& options)>;

// Calls `body` on a thread for each rank, with `options` that hold that rank's place in the group.
// An exception fails the test, and ends the other ranks' waits.
inline void OnEachThreadRank(int ranks, TargetOptions options, const RankBody& body) {
  const auto group = Must(CreateThreadRanks(ranks, std::chrono::seconds(60)));
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < ranks; ++rank) {
    options.ranks = group[rank];
    threads.emplace_back([=, &body] {
      try {
        body(rank, options);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "rank " << rank << " of " << ranks << ": " << error.what();
        options.ranks->Abort(Internal("a test failed"));
      }
    });
  }
}

// A test of several ranks, which are threads, on "cpu" and on "cuda".
class OnThreadRanks : public OnEachDevice {
 protected:
  static void OnRanks(int ranks, TargetOptions options, const RankBody& body) {
    options.device = GetParam();
    OnEachThreadRank(ranks, std::move(options), body);
  }
};

}  // namespace moe::test
