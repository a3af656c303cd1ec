#include "ranks/launch.h"

#include <cstdlib>

#include "ranks/links.h"
#include "ranks/shared_gpus.h"

namespace moe::launch {
namespace {

moe_host_link OpenLink(const Place& place, Duration deadline) {
  if (place.launcher == Launcher::kMpirun) return OpenMpiLink(place, deadline);
  return OpenTcpLink(place, FindRendezvous(std::getenv, place), deadline);
}

Group Join(const Place& place, const GroupOptions& options) {
  // Checks the options before any peer is waited for.
  GroupOptions unlent = options;
  unlent.nccl_communicator = unlent.collective_stream = nullptr;
  Group::CreateThreads(1, unlent).value();

  const Duration deadline(options.deadline_seconds > 0 ? options.deadline_seconds
                                                       : GroupOptions().deadline_seconds);
  const moe_host_link link = OpenLink(place, deadline);
  Result<Group> group = Group::Create(link, options);
  if (!group.ok()) link.release(link.user);
  AllowSharedGpus(group.value(), place);
  return *std::move(group);
}

}  // namespace

Result<std::optional<Group>> JoinLaunchedGroup(const GroupOptions& options) {
  try {
    const std::optional<Place> place = FindPlace(std::getenv);
    if (!place || place->size == 1) return std::optional<Group>();
    return std::optional(Join(*place, options));
  } catch (const Error& error) {
    return Error(error.code(), std::string("joining the launched ranks: ") + error.what());
  }
}

}  // namespace moe::launch
