#pragma once

// Runs a command on several ranks: threads of this process, or the processes of a launcher. Each
// runs the same code, and only rank 0 reads standard input, prints results and writes files.

#include <cstdint>
#include <functional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "engine/engine.h"

namespace moe::cli {

class Rank {
 public:
  // `group` is null for a rank that is alone.
  Rank(const RankedOptions& options, const Group* group);

  int index() const { return target_.group != nullptr ? target_.group->rank() : 0; }
  int size() const { return target_.group != nullptr ? target_.group->size() : 1; }
  // The ranks of a team take the same tokens. Without --tensor-parallel each is a team.
  int team_size() const { return target_.tensor_parallel; }
  int team() const { return index() / team_size(); }
  int teams() const { return size() / team_size(); }
  bool leads() const { return index() == 0; }
  // Otherwise it shares its process, and so its signals, with rank 0.
  bool owns_process() const { return leads() || transport() != "threads"; }
  std::string_view transport() const;
  const Target& target() const { return target_; }

  // Collective, with a progress bar on rank 0.
  Model Load(const Checkpoint& checkpoint) const;
  // "NVIDIA H100, 4 ranks (nccl)"
  std::string Place(std::string_view device_name) const;

  // Collective. Rank 0 alone calls `decide`, and all get its answer. However long that takes, as
  // when it waits for a user, the others do not run into the deadline.
  int64_t Decide(const std::function<int64_t()>& decide) const;
  // Decide, for a wait that can be given up. The token is stopped once the group has failed, and
  // that failure is thrown when `decide` returns.
  int64_t Await(const std::function<int64_t(const std::stop_token&)>& decide) const;
  // Collective. Throws if only some ranks were `given` an option that changes their collective
  // calls.
  void RequireOnAllOrNone(std::string_view option, bool given) const;
  // Collective. The sum of each element over the ranks.
  std::vector<int64_t> Sum(const std::string& what, std::span<const int64_t> mine) const;
  // Collective. Rank 0 alone calls `make`, as in Decide, and all get its tokens.
  Tokens Broadcast(const std::function<Tokens()>& make) const;

 private:
  Target target_;
  double heartbeat_seconds_;
};

// Opens the model once in each process, and runs `body` on every rank. A rank that throws aborts
// the group, and the first cause is thrown from here.
void OnEachRank(const RankedOptions& options,
                const std::function<Checkpoint(const std::string&)>& open,
                const std::function<void(const Rank&, const Checkpoint&)>& body);
// The same without a model.
void OnEachRank(const RankedOptions& options, const std::function<void(const Rank&)>& body);

}  // namespace moe::cli
