#pragma once

#include <cstdint>
#include <string>

#include "cli/train/step.h"

namespace moe::cli {

// A line of JSON for each step, written at once.
class TrainLog {
 public:
  // Keeps the file's lines up to step `resumed`, and drops what a run wrote after its last save.
  // "-" is standard output.
  TrainLog(std::string path, int64_t resumed);
  ~TrainLog();
  TrainLog(const TrainLog&) = delete;
  TrainLog& operator=(const TrainLog&) = delete;

  void Write(const StepReport& report);
  // A line that the next Write replaces. Only a regular file gets it.
  void Draft(const StepReport& report);

 private:
  std::string path_;
  int descriptor_ = -1;
  int64_t draft_at_ = -1;  // The offset of a line that is to be replaced.
};

}  // namespace moe::cli
