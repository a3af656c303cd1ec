#pragma once

// A moe_host_link as a C++ class.

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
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

// What passes between this rank and one peer.
struct Traffic {
  void Begin(const moe_messages& with) {
    unsent = {static_cast<const std::byte*>(with.send), with.send_bytes};
    awaited = {static_cast<std::byte*>(with.receive), with.receive_bytes};
    current = busy() ? finished + 1 : 0;
  }
  void End() { finished += current > 0 ? 1 : 0; }
  bool busy() const { return !unsent.empty() || !awaited.empty(); }

  std::span<const std::byte> unsent;
  std::span<std::byte> awaited;
  // The exchanges in which the two have a message count from 1. `current` is 0 during any other.
  int64_t current = 0;
  std::atomic<int64_t> finished = 0;  // An abort reads it, on any thread.
};

// The last thing that a rank says to a peer.
struct Note {
  // `cause` is null for a rank that leaves in good order. A long one is cut.
  static Note Of(int64_t exchanges, const char* cause) {
    Note note = {exchanges};
    if (cause == nullptr) return note;
    std::snprintf(note.cause.data(), note.cause.size(), "%s",
                  *cause != '\0' ? cause : "no cause was given");
    return note;
  }

  bool gave_up() const { return cause.front() != '\0'; }

  // Throws if its `writer` has given up, or has left before the reader's `current` exchange. One
  // that the writer has finished goes on, so that ranks which all find the same mistake after it
  // each report their own.
  void Check(int writer, int64_t current) const {
    if (current > 0 && exchanges >= current) return;
    if (gave_up()) Fail("rank ", writer, " gave up: ", cause.data());
    if (current > 0) Fail("rank ", writer, " has left the group");
  }

  int64_t exchanges = 0;  // That it finished with that peer.
  std::array<char, 400> cause = {};
};

}  // namespace moe::launch
