#include "serve/stop_filter.h"

#include <algorithm>

namespace moe::serve {

std::string StopFilter::Push(std::string_view text) {
  held_ += text;
  size_t certain = std::string::npos;
  for (const std::string& stop : stops_) certain = std::min(certain, held_.find(stop));
  stopped_ = certain != std::string::npos;
  if (!stopped_) {
    const auto begins_a_stop = [&](std::string_view tail) {
      return std::ranges::any_of(stops_, [&](const auto& stop) { return stop.starts_with(tail); });
    };
    certain = 0;
    while (certain < held_.size() && !begins_a_stop(std::string_view(held_).substr(certain))) {
      ++certain;
    }
  }
  std::string released = held_.substr(0, certain);
  held_.erase(0, stopped_ ? held_.size() : certain);
  return released;
}

}  // namespace moe::serve
