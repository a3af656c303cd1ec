#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace moe::serve {

// Lets a stream of text through up to its first stop string, holding back what could become one.
class StopFilter {
 public:
  // None is empty, and they outlive the filter.
  explicit StopFilter(std::span<const std::string> stops) : stops_(stops) {}

  // The text that is now certain. Not to be called once stopped().
  std::string Push(std::string_view text);
  // What was held back, for when the text has ended.
  std::string Finish() { return std::exchange(held_, {}); }
  bool stopped() const { return stopped_; }

 private:
  std::span<const std::string> stops_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace moe::serve
