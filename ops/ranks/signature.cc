#include "ops/ranks/signature.h"

#include <algorithm>
#include <type_traits>

namespace moe {
namespace {

static_assert(std::has_unique_object_representations_v<CallSignature>);

constexpr uint32_t kCounted = 1U << CallSignature::kParts;
constexpr uint32_t kTeamUnit = 2 * kCounted;
constexpr uint32_t kTeamBase = 2 * kMaxRanks;

CallSignature Named(std::string_view name) {
  CallSignature signature;
  name.copy(signature.name.data(), signature.name.size());
  signature.name_hash = std::hash<std::string_view>()(name);
  return signature;
}

std::string DescribeSizes(const CallSignature& signature) {
  if (signature.step < 0) return Cat(signature.row_bytes[0], " bytes");
  std::string text = (signature.options & kCounted) != 0 ? "counted blocks" : "blocks";
  for (size_t part = 0; part < signature.rows.size(); ++part) {
    if (part > 0 && signature.row_bytes[part] == 0) continue;
    text += Cat(part == 0 ? " of " : " and ", signature.rows[part], " x ",
                signature.row_bytes[part], " bytes");
    if (((signature.options >> part) & 1) != 0) text += " (broadcast)";
  }
  if (const uint32_t team = signature.options / kTeamUnit; team / kTeamBase > 1)
    text += Cat(" for ", team % kTeamBase, " ranks that lie ", team / kTeamBase, " apart");
  else if (team != 0)
    text += Cat(" for ", team % kTeamBase, " ranks");
  return text;
}

}  // namespace

CallSignature CallSignature::Of(const Transfer& transfer) {
  CallSignature signature = Named(transfer.op);
  signature.step = transfer.step;
  signature.options = transfer.send_counts != nullptr ? kCounted : 0;
  if (const auto& team = transfer.team)
    signature.options |= kTeamUnit * (team->size + kTeamBase * team->stride);
  for (int part = 0; part < transfer.part_count; ++part) {
    signature.rows[part] = transfer.parts[part].rows;
    signature.row_bytes[part] = transfer.parts[part].row_bytes;
    if (transfer.parts[part].broadcast) signature.options |= 1U << part;
  }
  return signature;
}

CallSignature CallSignature::Of(std::string_view what, int64_t bytes) {
  CallSignature signature = Named(what);
  signature.row_bytes[0] = bytes;
  return signature;
}

Status CallSignature::Failed(const Status& cause) const {
  return cause.ok() ? cause : Unavailable(*this, ": ", cause.message());
}

std::ostream& operator<<(std::ostream& out, const CallSignature& signature) {
  const std::string_view name(signature.name.begin(), std::ranges::find(signature.name, '\0'));
  if (signature.step < 0) return out << name;
  return out << "step " << signature.step << " (" << name << ")";
}

Status Disagreement(int rank, const CallSignature& called, int peer,
                    const CallSignature& peer_called) {
  if (called.name_hash == peer_called.name_hash && called.step == peer_called.step) {
    return Unavailable("rank ", peer, " gave ", DescribeSizes(peer_called), " where rank ", rank,
                       " gave ", DescribeSizes(called));
  }
  return Unavailable("rank ", peer, " called ", peer_called, " where rank ", rank, " called ",
                     called);
}

Status CheckTransfer(const Transfer& transfer) {
  MOE_REQUIRE(transfer.part_count >= 0 && transfer.part_count <= std::ssize(transfer.parts),
              transfer.op, " has ", transfer.part_count, " parts, expected at most ",
              transfer.parts.size());
  MOE_REQUIRE((transfer.send_counts == nullptr) == (transfer.receive_counts == nullptr),
              transfer.op, " has counts for one direction, expected both or neither");
  for (const Blocks& part : std::span(transfer.parts).first(transfer.part_count)) {
    MOE_REQUIRE(part.rows >= 0 && part.row_bytes >= 0, transfer.op, " has blocks of ", part.rows,
                " x ", part.row_bytes, " bytes");
  }
  return OkStatus();
}

Status CheckTeam(const Transfer& transfer, int ranks) {
  const Team team = TeamOf(transfer, ranks);
  MOE_REQUIRE(team.size >= 1 && team.stride >= 1 && ranks % (int64_t{team.size} * team.stride) == 0,
              transfer.op, " is for teams of ", team.size, " ranks that lie ", team.stride,
              " apart, which a group of ", ranks, " does not divide into");
  return OkStatus();
}

Status CheckAllGather(int ranks, std::span<const std::byte> mine, std::span<const std::byte> all) {
  MOE_REQUIRE(all.size() == mine.size() * ranks, "there is room for ", all.size(),
              " bytes, expected ", mine.size(), " from each of ", ranks, " ranks");
  return OkStatus();
}

Status CheckSameDevice(const Device& first, const Device& later) {
  const DeviceInfo& was = first.info();
  const DeviceInfo& is = later.info();
  MOE_REQUIRE(was.kind == is.kind && was.ordinal == is.ordinal, "this rank works on ", was.kind,
              ":", was.ordinal, "; ", is.kind, ":", is.ordinal, " needs a group of its own");
  return OkStatus();
}

Link Overridden(Link usual, const Link& given) {
  if (given.bytes_per_second > 0) usual.bytes_per_second = given.bytes_per_second;
  if (given.latency_seconds > 0) usual.latency_seconds = given.latency_seconds;
  return usual;
}

std::string Seconds(std::chrono::milliseconds duration) {
  return Cat(std::chrono::duration<double>(duration).count(), " s");
}

}  // namespace moe
