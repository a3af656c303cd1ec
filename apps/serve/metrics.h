#pragma once

#include <array>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "serve/dispatcher.h"

namespace moe::serve {

// What the clients' threads count, and the page for Prometheus. Thread-safe.
class Metrics {
 public:
  void CountResponse(int status);
  void CountDeparture();
  void TimeFirstToken(double seconds);
  void TimeAnswer(double seconds, double seconds_per_token);

  std::string Page(const Census& census, int64_t experts) const;

 private:
  class Histogram {
   public:
    void Add(double seconds);
    void Write(std::ostream& page, std::string_view name, std::string_view help) const;

   private:
    static constexpr std::array kBounds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,  0.25,
                                           0.5,   1.0,    2.5,   5.0,  10.0,  30.0, 60.0, 300.0};
    std::array<int64_t, kBounds.size() + 1> counts_ = {};
    double sum_ = 0;
  };

  mutable std::mutex mutex_;
  std::map<int, int64_t> responses_;
  int64_t departures_ = 0;
  Histogram first_token_;
  Histogram answer_;
  Histogram token_;
};

}  // namespace moe::serve
