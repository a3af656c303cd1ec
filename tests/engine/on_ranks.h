#pragma once

#include <functional>
#include <thread>

#include "ops/ranks/threads.h"
#include "tests/engine/fixture_model.h"

namespace moe::test {

// A test of several ranks, which are threads, on "cpu" and on "cuda".
class OnThreadRanks : public OnEachDevice {
 protected:
  // Calls body(rank, options) on a thread for each rank.
  void OnRanks(int ranks, TargetOptions options,
               const std::function<void(int, const TargetOptions&)>& body) const {
    const auto group = Must(CreateThreadRanks(ranks, std::chrono::seconds(30)));
    options.device = GetParam();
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
};

}  // namespace moe::test
