#pragma once

// A moe_host_link as a C++ class.

#include <chrono>
#include <cstdio>
#include <memory>
#include <sstream>
#include <string>

#include "engine/cpp/result.h"
#include "engine/ranks.h"
#include "ranks/environment.h"

namespace moe::launch {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::duration<double>;

inline Clock::time_point After(Duration wait) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(wait);
}

// The longest cause of an abort that reaches the peers, with its NUL.
inline constexpr size_t kCauseBytes = 400;

// The methods are the callbacks of moe_host_link. A failure is thrown.
class Wire {
 public:
  virtual ~Wire() = default;

  virtual void Exchange(const moe_messages* messages, Duration deadline) = 0;
  virtual void Abort(const char* cause) noexcept = 0;
};

// The result owns `wire`. `name` has static storage.
inline moe_host_link ToHostLink(std::unique_ptr<Wire> wire, const char* name, const Place& place) {
  const auto exchange = [](void* user, const moe_messages* messages, double seconds, char* error,
                           size_t error_bytes) {
    try {
      static_cast<Wire*>(user)->Exchange(messages, Duration(seconds));
      return 0;
    } catch (const std::exception& failure) {
      std::snprintf(error, error_bytes, "%s", failure.what());
      return 1;
    }
  };
  return {.struct_size = sizeof(moe_host_link),
          .name = name,
          .rank = place.rank,
          .size = place.size,
          .local_rank = place.local_rank,
          .local_size = place.local_size,
          .user = wire.release(),
          .exchange = exchange,
          .abort = [](void* user, const char* cause) { static_cast<Wire*>(user)->Abort(cause); },
          .release = [](void* user) { delete static_cast<Wire*>(user); }};
}

template <typename... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  throw Error(MOE_UNAVAILABLE, text.str());
}

// Names the ranks below `size` for which `late` holds.
template <typename Predicate>
[[noreturn]] void FailLate(int size, const Predicate& late, Duration deadline) {
  std::string ranks;
  for (int rank = 0; rank < size; ++rank) {
    if (late(rank)) ranks += (ranks.empty() ? "rank " : ", rank ") + std::to_string(rank);
  }
  Fail(ranks, " did not answer within ", deadline.count(), " s");
}

}  // namespace moe::launch
