#include "cli/train/log.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

#include "cli/json.h"

namespace moe::cli {
namespace {

// A last line without its end is one that a crash cut short.
int64_t LogBytesUpTo(const std::string& path, int64_t step) {
  int64_t bytes = 0;
  std::ifstream file(path);
  for (std::string line; step > 0 && std::getline(file, line) && !file.eof();) {
    // Not ordered_json, which copies its values, recursively, as an object grows.
    const auto entry = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (entry.contains("step") && entry["step"] > step) break;
    bytes += std::ssize(line) + 1;
  }
  return bytes;
}

Failure LogFailure(const std::string& path, int error) {
  return Failure("cannot write --log ", path, ": ", std::strerror(error));
}

}  // namespace

TrainLog::TrainLog(std::string path, int64_t resumed) : path_(std::move(path)) {
  if (path_ == "-") return;
  std::error_code ignored;
  if (std::filesystem::is_regular_file(path_, ignored) &&
      truncate(path_.c_str(), LogBytesUpTo(path_, resumed)) != 0) {
    throw LogFailure(path_, errno);
  }
  descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw LogFailure(path_, errno);
}

TrainLog::~TrainLog() {
  if (descriptor_ >= 0) close(descriptor_);
}

void TrainLog::Draft(const StepReport& report) {
  struct stat status = {};
  if (descriptor_ < 0 || fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) return;
  Write(report);
  draft_at_ = status.st_size;
}

// A number that is not finite is written as null.
void TrainLog::Write(const StepReport& report) {
  if (draft_at_ >= 0 && ftruncate(descriptor_, std::exchange(draft_at_, -1)) != 0) {
    throw LogFailure(path_, errno);
  }
  Json entry = {{"step", report.update.step},
                {"loss", report.loss},
                {"balance_loss", report.balance_loss},
                {"z_loss", report.z_loss},
                {"imbalance", report.update.imbalance},
                {"lr", report.update.learning_rate},
                {"gradient_norm", report.update.gradient_norm},
                {"skipped", report.update.skipped != 0},
                {"epoch", report.epoch + 1},
                {"tokens", report.tokens},
                {"targets", report.targets},
                {"tokens_per_second", static_cast<double>(report.tokens) / report.seconds}};
  if (report.eval_loss) entry["eval_loss"] = *report.eval_loss;
  const int error = WriteAll(descriptor_ >= 0 ? descriptor_ : STDOUT_FILENO, entry.dump() + "\n");
  if (error != 0) throw LogFailure(path_, error);
}

}  // namespace moe::cli
