#include "cli/train/progress_line.h"

#include <unistd.h>

#include <cmath>
#include <string>

#include "cli/console.h"

namespace moe::cli {
namespace {

constexpr double kTerminalSeconds = 0.25;
constexpr double kPlainSeconds = 5;

// "42 s", "3 min 5 s", "2 h 10 min"
std::string Duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return Cat(whole, " s");
  if (whole < 3600) return Cat(whole / 60, " min ", whole % 60, " s");
  return Cat(whole / 3600, " h ", whole / 60 % 60, " min");
}

}  // namespace

ProgressLine::ProgressLine(int64_t steps) : steps_(steps), terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressLine::~ProgressLine() {
  if (drawn_) RedrawLine("");
}

void ProgressLine::Add(const StepReport& report) {
  recent_ = {recent_.loss + report.loss, recent_.seconds + report.seconds,
             recent_.tokens + report.tokens, recent_.steps + 1};
  const bool first = ++steps_seen_ == 1;
  if (first) since_first_ = {};
  const int64_t step = report.update.step;
  const bool due = recent_.seconds >= (terminal_ ? kTerminalSeconds : kPlainSeconds);
  if (!first && !due && step < steps_) return;

  const double pace = first ? report.seconds : since_first_.seconds() / (steps_seen_ - 1);
  const double imbalance = report.update.imbalance;
  const std::string line =
      Cat("step ", step, "/", steps_, ": loss ", Fixed(recent_.loss / recent_.steps, 4), ", ",
          Fixed(recent_.tokens / recent_.seconds, 0), " tokens/s, ",
          imbalance > 0 ? Cat("expert balance ", Fixed(imbalance, 2), ", ") : "",
          Duration(pace * (steps_ - step)), " left");
  recent_ = {};
  if (!terminal_ || step == steps_) return Say(line);
  RedrawLine(line);
  drawn_ = true;
}

void ProgressLine::Say(std::string_view line) {
  if (drawn_) RedrawLine("");
  drawn_ = false;
  Note(line);
}

}  // namespace moe::cli
