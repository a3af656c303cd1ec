#include "engine/ranks.h"

#include <array>
#include <cmath>

#include "engine/api/boundary.h"
#include "engine/api/handles.h"
#include "ops/ranks/processes.h"
#include "ops/ranks/threads.h"

#ifdef MOE_PEER_MEMORY
#include "ops/cuda/peer/peer_rank.h"
#endif
#ifdef MOE_NCCL
#include "ops/cuda/nccl/carrier.h"
#endif

namespace moe::api {
namespace {

constexpr double kMaxDeadlineSeconds = 1e7;

class CallbackLink final : public HostLink {
 public:
  explicit CallbackLink(const moe_host_link& link)
      : link_(link), name_(link.name != nullptr ? link.name : "host"), messages_(link.size) {}
  ~CallbackLink() override {
    if (owned_ && link_.release != nullptr) link_.release(link_.user);
  }

  // Until then, the link is the caller's to release.
  void TakeOwnership() { owned_ = true; }

  const std::string& name() const override { return name_; }

  Status Exchange(std::span<const Messages> messages, std::chrono::milliseconds deadline) override {
    std::ranges::transform(messages, messages_.begin(), [](const Messages& with) {
      return moe_messages{with.send.data(), with.send.size(), with.receive.data(),
                          with.receive.size()};
    });
    std::array<char, 512> error = {};
    const double seconds = std::chrono::duration<double>(deadline).count();
    if (link_.exchange(link_.user, messages_.data(), seconds, error.data(), error.size()) == 0) {
      return OkStatus();
    }
    error.back() = '\0';
    return Unavailable(error.front() != '\0' ? error.data() : "the host link failed");
  }

  void Abort(const std::string& cause) override {
    if (link_.abort != nullptr) link_.abort(link_.user, cause.c_str());
  }

 private:
  moe_host_link link_;
  std::string name_;
  std::vector<moe_messages> messages_;
  bool owned_ = false;
};

CarrierFactory GpuCarrierOf([[maybe_unused]] const moe_group_options& given) {
#ifdef MOE_NCCL
  const cuda::NcclOptions options = {
      .library = given.nccl_library != nullptr ? given.nccl_library : "",
      .lent_communicator = given.nccl_communicator,
      .lent_stream = given.collective_stream,
      .exact = given.exact_exchange != 0};
  return [options](Peers& peers, Device& device) {
    return cuda::OpenNcclCarrier(peers, device, options);
  };
#else
  return nullptr;
#endif
}

bool LendsAnything(const moe_group_options& given) {
  return given.nccl_communicator != nullptr || given.collective_stream != nullptr;
}

Status CheckPeerMemory(const moe_group_options& given) {
  MOE_REQUIRE(given.peer_memory >= MOE_PEER_MEMORY_AUTO && given.peer_memory <= MOE_PEER_MEMORY_OFF,
              "peer_memory is ", given.peer_memory, ", expected a moe_peer_memory");
  if (given.peer_memory != MOE_PEER_MEMORY_ON) return OkStatus();
  MOE_REQUIRE(!LendsAnything(given),
              "peer memory was asked for, but a lent communicator or stream is for NCCL");
#ifdef MOE_PEER_MEMORY
  return OkStatus();
#else
  return Unsupported("peer memory was asked for, but this build has no CUDA back end");
#endif
}

std::shared_ptr<Communicator> WithPeerMemory(std::shared_ptr<Communicator> rank,
                                             [[maybe_unused]] const moe_group_options& given,
                                             [[maybe_unused]] const ProcessOptions& checked) {
#ifdef MOE_PEER_MEMORY
  const bool required = given.peer_memory == MOE_PEER_MEMORY_ON;
  const bool wants_nccl =
      LendsAnything(given) || given.nccl_library != nullptr || given.exact_exchange != 0;
  if (required || (given.peer_memory == MOE_PEER_MEMORY_AUTO && !wants_nccl))
    return cuda::WithPeerMemory(std::move(rank), {required, checked.deadline, checked.link});
#endif
  return rank;
}

StatusOr<ProcessOptions> ToOptions(const moe_group_options& given) {
  MOE_RETURN_IF_ERROR(CheckPeerMemory(given));
  MOE_REQUIRE(given.deadline_seconds >= 0 && given.deadline_seconds <= kMaxDeadlineSeconds,
              "deadline_seconds is ", given.deadline_seconds, ", expected 0 (the default) to ",
              kMaxDeadlineSeconds);
  for (const double speed : {given.link_bytes_per_second, given.link_latency_seconds}) {
    MOE_REQUIRE(std::isfinite(speed) && speed >= 0, "a speed of the link is ", speed,
                ", expected 0 (the default) or more");
  }
  ProcessOptions options = {.link = {given.link_bytes_per_second, given.link_latency_seconds},
                            .open_gpu_carrier = GpuCarrierOf(given)};
  if (given.deadline_seconds > 0) {
    options.deadline = std::chrono::ceil<std::chrono::milliseconds>(
        std::chrono::duration<double>(given.deadline_seconds));
  }
  return options;
}

}  // namespace

extern "C" {

MOE_API moe_error* moe_group_create_threads(int32_t size, const moe_group_options* options,
                                            moe_group** groups) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(groups);
    if (size <= kMaxRanks) std::fill_n(groups, size, nullptr);
    MOE_ASSIGN_OR_RETURN(const auto given, OrDefaults("moe_group_options", options));
    MOE_REQUIRE(!LendsAnything(given),
                "ranks that are threads cannot be lent a communicator or a stream");
    MOE_ASSIGN_OR_RETURN(const ProcessOptions checked, ToOptions(given));
    MOE_ASSIGN_OR_RETURN(const auto ranks, CreateThreadRanks(size, checked.deadline, checked.link));
    std::vector<std::unique_ptr<moe_group>> handles(size);
    for (int rank = 0; rank < size; ++rank)
      handles[rank].reset(new moe_group{WithPeerMemory(ranks[rank], given, checked)});
    for (int rank = 0; rank < size; ++rank) groups[rank] = handles[rank].release();
    return OkStatus();
  });
}

MOE_API moe_error* moe_group_create(const moe_host_link* link, const moe_group_options* options,
                                    moe_group** group) {
  return Produce(group, [&]() -> StatusOr<moe_group*> {
    MOE_READ_STRUCT("moe_host_link", link);
    MOE_REQUIRE_POINTER(link->exchange);
    MOE_ASSIGN_OR_RETURN(const auto given, OrDefaults("moe_group_options", options));
    MOE_ASSIGN_OR_RETURN(const ProcessOptions checked, ToOptions(given));
    const bool one_machine = link->local_size == 0;
    const Membership self = {.rank = link->rank,
                             .size = link->size,
                             .local_rank = one_machine ? link->rank : link->local_rank,
                             .local_size = one_machine ? link->size : link->local_size};
    MOE_RETURN_IF_ERROR(CheckMembership(self));

    auto handle = std::make_unique<moe_group>();
    auto callbacks = std::make_unique<CallbackLink>(*link);
    CallbackLink& borrowed = *callbacks;
    MOE_ASSIGN_OR_RETURN(auto rank, CreateProcessRank(std::move(callbacks), self, checked));
    handle->communicator = WithPeerMemory(std::move(rank), given, checked);
    borrowed.TakeOwnership();
    return handle.release();
  });
}

MOE_API int32_t moe_group_rank(const moe_group* group) {
  return group != nullptr ? group->communicator->rank() : 0;
}

MOE_API int32_t moe_group_size(const moe_group* group) {
  return group != nullptr ? group->communicator->size() : 1;
}

// Every transport's name is a literal or a whole string, and so ends in NUL.
MOE_API const char* moe_group_transport(const moe_group* group) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage)
  return group != nullptr ? group->communicator->transport().data() : "";
}

MOE_API moe_error* moe_group_all_gather(moe_group* group, const char* what, const void* mine,
                                        size_t bytes, void* all) {
  moe_error* error = Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(group);
    MOE_REQUIRE_POINTER(what);
    MOE_REQUIRE_ARRAY(mine, bytes);
    MOE_REQUIRE_ARRAY(all, bytes);
    Communicator& ranks = *group->communicator;
    MOE_REQUIRE(bytes <= PTRDIFF_MAX / ranks.size(), "bytes is ", bytes, ", past any buffer");
    return ranks.AllGather(what, {static_cast<const std::byte*>(mine), bytes},
                           {static_cast<std::byte*>(all), bytes * ranks.size()});
  });
  return AbortOn(error, group != nullptr ? group->communicator.get() : nullptr);
}

MOE_API void moe_group_abort(moe_group* group, const char* cause) {
  if (group == nullptr) return;
  moe_error_free(Guard([&] {
    group->communicator->Abort(Unavailable(cause != nullptr ? cause : "no cause was given"));
    return OkStatus();
  }));
}

MOE_API void moe_group_free(moe_group* group) { delete group; }

}  // extern "C"
}  // namespace moe::api
