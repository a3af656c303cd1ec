#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/stopwatch.h"
#include "engine/engine.h"

namespace moe::cli {

// Shows long work on standard error: a bar on a terminal, erased at the end, and elsewhere a line
// for each quarter. Work that is over in a moment shows nothing. Time counts from the first
// update, since what comes before it, such as starting a device, says nothing about the pace.
class ProgressBar {
 public:
  enum class Unit { kBytes, kTokens };

  explicit ProgressBar(std::string label, Unit unit = Unit::kBytes);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // Returns false once the user has interrupted.
  bool Update(int64_t done, int64_t total);
  Progress AsCallback();

 private:
  std::string label_;
  Unit unit_;
  bool terminal_;
  std::optional<Stopwatch> stopwatch_;
  double first_share_ = 0;
  double drawn_at_ = 0;  // 0 until a bar is on the screen.
  int quarters_shown_ = 0;
};

}  // namespace moe::cli
