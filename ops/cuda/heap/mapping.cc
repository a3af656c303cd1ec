#include "ops/cuda/heap/mapping.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "ops/cuda/heap/agreeing.h"
#include "ops/cuda/runtime.h"

namespace moe::cuda {
namespace {

// IPC shares whole pages of this size, so a smaller allocation would expose its neighbours.
constexpr int64_t kPageBytes = int64_t{2} << 20;
constexpr int64_t kMaxBytes = int64_t{1} << 50;

struct Offer {
  int64_t bytes = 0;
  const std::byte* address = nullptr;
  cudaIpcMemHandle_t handle = {};
};

// This process's allocations by address, through which ranks come to share them.
class Directory {
 public:
  static Directory& Get() {
    static auto* const directory = new Directory;
    return *directory;
  }

  void Add(const std::shared_ptr<std::byte>& memory) {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
    entries_[memory.get()] = memory;
  }
  StatusOr<std::shared_ptr<std::byte>> Find(const std::byte* address) {
    const std::lock_guard lock(mutex_);
    const auto entry = entries_.find(address);
    std::shared_ptr<std::byte> memory = entry != entries_.end() ? entry->second.lock() : nullptr;
    if (memory == nullptr) return Unavailable("a peer has left");
    return memory;
  }

 private:
  std::mutex mutex_;
  std::map<const std::byte*, std::weak_ptr<std::byte>> entries_;
};

StatusOr<std::shared_ptr<std::byte>> AllocateZeros(const Neighbours& neighbours, int64_t bytes,
                                                   std::shared_ptr<void> rider) {
  MOE_REQUIRE(bytes >= 0 && bytes <= kMaxBytes, "bytes is ", bytes, ", expected 0 to ", kMaxBytes);
  const int64_t whole = std::max<int64_t>((bytes + kPageBytes - 1) / kPageBytes, 1) * kPageBytes;
  void* data = nullptr;
  MOE_RETURN_IF_ERROR(Check(cudaMalloc(&data, whole), "allocating " + ByteCount(whole)));
  // The directory keeps the deleter past its call, so it drops the rider itself.
  std::shared_ptr<std::byte> memory(
      static_cast<std::byte*>(data),
      [ordinal = neighbours.ordinal, rider = std::move(rider)](std::byte* held) mutable {
        const DeviceScope scope(ordinal);
        const BesideCaptures beside;
        cudaFree(held);
        rider.reset();
      });
  MOE_RETURN_IF_ERROR(neighbours.filler->Fill(data, nullptr, whole));
  Directory::Get().Add(memory);
  return memory;
}

StatusOr<Offer> OfferOf(const StatusOr<std::shared_ptr<std::byte>>& memory, int64_t bytes,
                        bool exported) {
  MOE_RETURN_IF_ERROR(memory.status());
  Offer offer = {.bytes = bytes, .address = memory->get()};
  if (!exported) return offer;
  const Status status = Check(cudaIpcGetMemHandle(&offer.handle, memory->get()), "sharing memory");
  if (!status.ok()) return Unsupported(status.message());
  return offer;
}

StatusOr<std::shared_ptr<std::byte>> Import(int ordinal, const Offer& offer) {
  void* data = nullptr;
  const Status status =
      Check(cudaIpcOpenMemHandle(&data, offer.handle, cudaIpcMemLazyEnablePeerAccess),
            "opening a peer's memory");
  if (!status.ok()) return Unsupported(status.message());
  return std::shared_ptr<std::byte>(static_cast<std::byte*>(data), [ordinal](std::byte* held) {
    const DeviceScope scope(ordinal);
    const BesideCaptures beside;
    cudaIpcCloseMemHandle(held);
  });
}

}  // namespace

StatusOr<std::shared_ptr<Mapping>> Mapping::Create(const HeapRanks& ranks,
                                                   const Neighbours& neighbours, int64_t bytes,
                                                   std::shared_ptr<void> rider) {
  const auto own = AllocateZeros(neighbours, bytes, std::move(rider));
  const bool exported = std::ranges::count(neighbours.in_process, false) > 0;
  MOE_ASSIGN_OR_RETURN(
      const std::vector<Offer> offers,
      GatherOrFail(ranks, "allocating symmetric memory", OfferOf(own, bytes, exported)));
  for (int rank = 1; rank < ranks.size; ++rank) {
    MOE_REQUIRE(offers[rank].bytes == offers[0].bytes, "rank ", rank, " asks for ",
                offers[rank].bytes, " bytes of symmetric memory, and rank 0 for ", offers[0].bytes);
  }

  auto mapping = std::make_shared<Mapping>();
  mapping->rank_ = ranks.rank;
  mapping->bytes_ = bytes;
  Status status;
  for (int rank = 0; rank < ranks.size && status.ok(); ++rank) {
    auto memory = neighbours.in_process[rank] ? Directory::Get().Find(offers[rank].address)
                                              : Import(neighbours.ordinal, offers[rank]);
    status = memory.status();
    if (status.ok()) mapping->all_.push_back(*std::move(memory));
  }
  MOE_RETURN_IF_ERROR(AllSucceed(ranks, "mapping symmetric memory", status));
  return mapping;
}

tiles::Region Mapping::RegionOf(const Team& team) const {
  tiles::Region region = {.own = data(), .bytes = bytes_};
  for (int index = 0; index < team.size; ++index) {
    region.bases[index] = On(team.Member(rank_, index));
  }
  return region;
}

void Mapping::ForgetPeers() {
  for (int rank = 0; rank < std::ssize(all_); ++rank) {
    if (rank != rank_) all_[rank].reset();
  }
}

}  // namespace moe::cuda
