#include "cli/progress_bar.h"

#include <unistd.h>

#include <utility>

#include "cli/console.h"
#include "cli/interrupt.h"

namespace moe::cli {
namespace {

constexpr double kRedrawSeconds = 0.1;
constexpr double kFirstLineSeconds = 0.5;
constexpr size_t kBarColumns = 24;

}  // namespace

ProgressBar::ProgressBar(std::string label, Unit unit)
    : label_(std::move(label)), unit_(unit), terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (drawn_at_ > 0) RedrawLine("");
}

bool ProgressBar::Update(int64_t done, int64_t total) {
  const double share = total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 1;
  if (!stopwatch_) {
    stopwatch_.emplace();
    first_share_ = share;
  }
  const double now = stopwatch_->seconds();
  const auto figures = [&] {
    const bool paced = share > first_share_ && share < 1;
    return Cat(
        static_cast<int>(100 * share), "% of ",
        unit_ == Unit::kBytes ? Bytes(total) : Count(total, "token"),
        paced ? Cat(", ", Fixed(now * (1 - share) / (share - first_share_), 0), " s left") : "");
  };
  const auto quarters = static_cast<int>(4 * share);
  if (terminal_ && now - drawn_at_ >= kRedrawSeconds) {
    std::string bar(static_cast<size_t>(share * kBarColumns), '#');
    bar.resize(kBarColumns, '.');
    RedrawLine(Cat(label_, " [", bar, "] ", figures()));
    drawn_at_ = now;
  } else if (!terminal_ && now >= kFirstLineSeconds && quarters > quarters_shown_) {
    Note(label_, ": ", figures());
    quarters_shown_ = quarters;
  }
  return !Interrupted();
}

Progress ProgressBar::AsCallback() {
  return [this](int64_t done, int64_t total) { return Update(done, total); };
}

}  // namespace moe::cli
