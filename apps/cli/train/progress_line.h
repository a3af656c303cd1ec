#pragma once

#include <cstdint>
#include <string_view>

#include "cli/stopwatch.h"
#include "cli/train/step.h"

namespace moe::cli {

// Shows training on standard error: one line that is redrawn on a terminal, and elsewhere a line
// for the first step, the last, and one every few seconds. Figures are means since the last.
class ProgressLine {
 public:
  explicit ProgressLine(int64_t steps);
  ~ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  void Add(const StepReport& report);
  // A line that stays.
  void Say(std::string_view line);

 private:
  struct Sums {
    double loss = 0;
    double seconds = 0;
    int64_t tokens = 0;
    int64_t steps = 0;
  };

  int64_t steps_;
  bool terminal_;
  bool drawn_ = false;
  Sums recent_;
  int64_t steps_seen_ = 0;
  Stopwatch since_first_;  // The first step is slower, and would spoil the estimate.
};

}  // namespace moe::cli
