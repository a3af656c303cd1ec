#include "engine/agreement.h"

#include <xxhash.h>

#include <array>

namespace moe {

Status Agree(Communicator* ranks, std::string_view what, const Status& status,
             std::string_view fingerprint) {
  if (ranks == nullptr) return status;
  struct Verdict {
    uint64_t hash;
    int64_t code;
    std::array<char, 496> message;
  };
  Verdict mine{
      XXH3_64bits(fingerprint.data(), fingerprint.size()), static_cast<int64_t>(status.code()), {}};
  status.message().copy(mine.message.data(), mine.message.size() - 1);
  std::vector<Verdict> all(ranks->size());
  const Status gathered = GatherFromRanks<Verdict>(ranks, what, mine, all);
  MOE_RETURN_IF_ERROR(status);
  MOE_RETURN_IF_ERROR(gathered);
  for (size_t rank = 0; rank < all.size(); ++rank) {
    Verdict& verdict = all[rank];
    verdict.message.back() = '\0';
    if (verdict.code != 0)
      return {static_cast<absl::StatusCode>(verdict.code),
              Cat("rank ", rank, ": ", verdict.message.data())};
  }
  for (size_t rank = 1; rank < all.size(); ++rank) {
    MOE_REQUIRE(all[rank].hash == all[0].hash, "ranks 0 and ", rank, " disagree in ", what,
                ": give all ranks the same model, options and version");
  }
  return OkStatus();
}

}  // namespace moe
