#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>

#include "ops/device/communicator.h"

namespace moe {

// What a rank calls, in a form that can be sent to its peers and compared. It has no padding.
struct CallSignature {
  static constexpr size_t kParts = std::tuple_size_v<decltype(Transfer::parts)>;

  static CallSignature Of(const Transfer& transfer);
  // A call between hosts, to which each rank brings `bytes`.
  static CallSignature Of(std::string_view what, int64_t bytes);

  bool operator==(const CallSignature&) const = default;

  // Gives `cause` as the failure of this call: "step 3 (ep_dispatch): ...".
  Status Failed(const Status& cause) const;

  std::array<char, 56> name = {};  // Cut when long; the hash is of all of it.
  uint64_t name_hash = 0;
  int32_t step = -1;  // -1 between hosts.
  // A bit for each part that is broadcast, one for counted rows, and then the team.
  uint32_t options = 0;
  std::array<int64_t, kParts> rows = {};
  std::array<int64_t, kParts> row_bytes = {};
};

// "step 3 (ep_dispatch)", or the name of a call between hosts.
std::ostream& operator<<(std::ostream& out, const CallSignature& signature);

// The error for two ranks whose signatures differ.
Status Disagreement(int rank, const CallSignature& called, int peer,
                    const CallSignature& peer_called);

// Refuses sizes and counts that no transport could follow.
Status CheckTransfer(const Transfer& transfer);
// Refuses teams that do not tile a group of `ranks`.
Status CheckTeam(const Transfer& transfer, int ranks);
Status CheckAllGather(int ranks, std::span<const std::byte> mine, std::span<const std::byte> all);
// Refuses a rank that is attached to `first` another device.
Status CheckSameDevice(const Device& first, const Device& later);

inline Team TeamOf(const Transfer& transfer, int ranks) {
  return transfer.team.value_or(Team{ranks, 1});
}
inline bool AreTeammates(const Team& team, int rank, int peer) {
  return team.Member(rank, team.IndexOf(peer)) == peer;
}

// `usual`, with each speed that `given` sets.
Link Overridden(Link usual, const Link& given);

// "1.5 s"
std::string Seconds(std::chrono::milliseconds duration);

}  // namespace moe
