#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "engine/target.h"
#include "engine/tools/race.h"

namespace moe::tools {

// The ways to compute one problem, and how they fared.
struct Contest {
  Problem problem;
  std::string key;
  std::vector<Choice> rivals;   // The default first.
  std::vector<Kernel> kernels;  // One for each.
  std::optional<RaceResult> result;
};

// While it lives, the target's new plans have the default kernels, whatever was chosen before. The
// first launch of each problem at its full size also races the rivals, on that launch's operands.
// It must outlive those plans, which only the thread that made it may run.
class Tuner {
 public:
  // `weight_bytes` are what a step reads between two uses of one weight.
  static StatusOr<std::unique_ptr<Tuner>> Create(const Target& target, int64_t weight_bytes);
  ~Tuner();
  Tuner(const Tuner&) = delete;
  Tuner& operator=(const Tuner&) = delete;

  // Whether a plan so far has had a choice for `op`.
  bool HasContest(std::string_view op) const;
  // In the order in which they were run. No plan may be running.
  const std::vector<const Contest*>& finished() const { return finished_; }

 private:
  explicit Tuner(Target target);

  StatusOr<Kernel> Prepare(const Problem& problem, const Choice& planned);
  StatusOr<Contest> Assemble(const Problem& problem, const Choice& planned) const;
  Status Launch(Contest& contest, Stream& stream, const Call& call);

  Target target_;
  std::thread::id host_ = std::this_thread::get_id();
  Buffer ballast_;
  int64_t ballast_bytes_ = 0;
  std::map<std::string, Contest> contests_;
  std::vector<const Contest*> finished_;
};

}  // namespace moe::tools
