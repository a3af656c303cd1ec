#pragma once

#include <list>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "tests/apps/command.h"
#include "tests/support/port.h"

namespace moe::test {

enum class Launcher { kThreads, kMpirun, kTorchrun };

// A way to run one command on several ranks.
struct Launch {
  Launcher launcher;
  int ranks;
  std::string device = "cpu";
};
// "cpu_threads_4"
std::ostream& operator<<(std::ostream& out, const Launch& launch);

Words operator+(Words first, const Words& second);

class LaunchTest : public CommandTest {
 protected:
  // Skips the test if this machine lacks the launcher or the device. CI must have mpirun.
  static void Require(const Launch& launch);

  // Rank 0's outcome, with what the other processes printed appended, and the worst status.
  Outcome Launched(const Launch& launch, const Words& arguments, const Setting& setting = {}) const;
  // The output of a command that must succeed.
  std::string LaunchedOutput(const Launch& launch, const Words& arguments,
                             const Setting& setting = {}) const;

  // A process for each command, in the environment that torchrun would give it. Only rank 0 gets
  // `setting`. There may be more ranks than commands.
  std::vector<std::unique_ptr<Process>> StartAsTorchrun(const std::vector<Words>& commands,
                                                        int ranks,
                                                        const Setting& setting = {}) const;

  // Writes the file `in`, of input_ids that any fixture takes.
  void WriteInput(int64_t batch, int64_t length) const;

 private:
  mutable std::list<ReservedPort> ports_;  // One for each job, since an earlier one may still run.
};

}  // namespace moe::test
