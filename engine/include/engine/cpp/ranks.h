#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "engine/cpp/handle.h"
#include "engine/ranks.h"

namespace moe::inline v1 {

// See moe_group_options.
struct GroupOptions {
  double deadline_seconds = 60;
  double link_bytes_per_second = 0;
  double link_latency_seconds = 0;
  std::string nccl_library;
  void* nccl_communicator = nullptr;
  void* collective_stream = nullptr;
  bool exact_exchange = false;
  moe_peer_memory peer_memory = MOE_PEER_MEMORY_AUTO;
};

namespace internal {

inline moe_group_options ToC(const GroupOptions& options) {
  return {sizeof(moe_group_options),
          options.deadline_seconds,
          options.link_bytes_per_second,
          options.link_latency_seconds,
          options.nccl_library.empty() ? nullptr : options.nccl_library.c_str(),
          options.nccl_communicator,
          options.collective_stream,
          options.exact_exchange ? 1 : 0,
          options.peer_memory};
}

}  // namespace internal

// One rank's end of a group. One thread uses it at a time, though any may call Abort.
class Group {
 public:
  // `size` ranks, each for a thread of this process.
  static Result<std::vector<Group>> CreateThreads(int size, const GroupOptions& options = {}) {
    const moe_group_options given = internal::ToC(options);
    std::vector<moe_group*> handles(size > 0 ? size : 1);
    if (moe_error* error = moe_group_create_threads(size, &given, handles.data())) {
      return internal::Take(error);
    }
    return std::vector<Group>(handles.begin(), handles.end());
  }
  // This process's rank. On success it owns `link.user`.
  static Result<Group> Create(const moe_host_link& link, const GroupOptions& options = {}) {
    const moe_group_options given = internal::ToC(options);
    return internal::Receive<Group, moe_group*>(moe_group_create, &link, &given);
  }

  explicit Group(moe_group* handle) : handle_(handle) {}
  moe_group* get() const { return handle_.get(); }

  int rank() const { return moe_group_rank(get()); }
  int size() const { return moe_group_size(get()); }
  std::string_view transport() const { return moe_group_transport(get()); }

  // Collective: every rank's `mine`, of one length, in order. `what` names the call in errors.
  template <typename T>
    requires std::is_trivially_copyable_v<T>
  Result<std::vector<T>> AllGather(const std::string& what, std::span<const T> mine) const {
    std::vector<T> all(mine.size() * size());
    if (moe_error* error =
            moe_group_all_gather(get(), what.c_str(), mine.data(), mine.size_bytes(), all.data())) {
      return internal::Take(error);
    }
    return all;
  }

  void Abort(const std::string& cause) const { moe_group_abort(get(), cause.c_str()); }

 private:
  internal::Handle<moe_group, moe_group_free> handle_;
};

}  // namespace moe::inline v1
