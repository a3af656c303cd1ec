#include "ops/cuda/heap/symmetric_heap.h"

#include <algorithm>
#include <atomic>

#include "ops/cuda/heap/agreeing.h"
#include "ops/cuda/heap/mapping.h"
#include "ops/cuda/runtime.h"

namespace moe::cuda {
namespace {

using tiles::Cause;
using tiles::DeviceContext;

constexpr int kInboxBytes = 128 << 10;
constexpr int kMaxSlotBytes = 1 << 24;
constexpr int kMaxBlocks = 1 << 16;

Status ToStatus(const tiles::Failure& failure, std::chrono::milliseconds deadline) {
  const std::string kernel = Cat("a kernel of rank ", failure.rank);
  switch (failure.cause) {
    case Cause::kNone:
      return OkStatus();
    case Cause::kDeadline:
      return Unavailable(kernel, " waited ", std::chrono::duration<double>(deadline).count(),
                         " s for rank ", failure.peer);
    case Cause::kAborted:
      return Unavailable("rank ", failure.rank, " aborted the heap");
    case Cause::kMismatch:
      return Unavailable(kernel, " made another call than rank ", failure.peer,
                         ", or gave another tile");
    case Cause::kTooManyBlocks:
      return InvalidArgument(kernel, " has more blocks than its context");
    case Cause::kBadShape:
      return InvalidArgument(kernel, " gave a tile or shards that do not fit their matrix");
    case Cause::kBadPeer:
      return InvalidArgument(kernel, " named a peer outside its team");
    case Cause::kNotSymmetric:
      return InvalidArgument(kernel, " gave a view outside the symmetric memory");
    case Cause::kBadCounts:
      return InvalidArgument(kernel, " gave a negative count, or counts of more rows than it has");
    case Cause::kOverflow:
      return InvalidArgument(kernel, " was sent more rows than it has room for");
    case Cause::kNoAtomics:
      return Unsupported(kernel,
                         " needs atomics between GPUs, and these have none; choose "
                         "one-shot, two-shot or ring");
  }
  return Internal(kernel, " left the unknown error ", static_cast<int>(failure.cause));
}

StatusOr<std::shared_ptr<tiles::HostWords>> AllocateHostWords() {
  void* data = nullptr;
  MOE_RETURN_IF_ERROR(Check(
      cudaHostAlloc(&data, sizeof(tiles::HostWords), cudaHostAllocPortable | cudaHostAllocMapped),
      "allocating the error word"));
  return std::shared_ptr<tiles::HostWords>(new (data) tiles::HostWords, [](void* held) {
    const BesideCaptures beside;
    cudaFreeHost(held);
  });
}

class MappedBuffer final : public SymmetricBuffer {
 public:
  explicit MappedBuffer(std::shared_ptr<const Mapping> mapping) : mapping_(std::move(mapping)) {}

  std::byte* data() const override { return mapping_->data(); }
  int64_t bytes() const override { return mapping_->bytes(); }
  tiles::Region RegionOf(const Team& team) const override { return mapping_->RegionOf(team); }

 private:
  std::shared_ptr<const Mapping> mapping_;
};

class Heap final : public SymmetricHeap {
 public:
  Heap(HeapRanks ranks, Neighbours neighbours, std::chrono::milliseconds deadline)
      : ranks_(std::move(ranks)), neighbours_(std::move(neighbours)), deadline_(deadline) {}

  // Collective.
  Status Start() {
    auto words = AllocateHostWords();
    MOE_RETURN_IF_ERROR(AllSucceed(ranks_, "making a symmetric heap", words.status()));
    words_ = *std::move(words);
    // Freeing pinned memory waits for the GPU, so the last rank of the process to leave does it.
    MOE_ASSIGN_OR_RETURN(watches_,
                         Mapping::Create(ranks_, neighbours_, sizeof(tiles::Watch), words_));
    tiles::Watch watch = {.deadline_nanoseconds =
                              static_cast<tiles::Word>(std::chrono::nanoseconds(deadline_).count()),
                          .host = words_.get(),
                          .rank = rank(),
                          .size = size()};
    for (int peer = 0; peer < size(); ++peer) watch.all[peer] = WatchOn(peer);
    MOE_RETURN_IF_ERROR(
        AllSucceed(ranks_, "starting a symmetric heap",
                   neighbours_.filler->Fill(WatchOn(rank()), &watch, sizeof watch)));
    MOE_ASSIGN_OR_RETURN(product_flags_, Allocate(kProductFlagBytes));
    return OkStatus();
  }

  int rank() const override { return ranks_.rank; }
  int size() const override { return ranks_.size; }
  int ranks_per_gpu() const override { return neighbours_.ranks_per_gpu; }
  int multiprocessors() const override { return neighbours_.multiprocessors; }
  bool one_process() const override {
    return std::ranges::count(neighbours_.in_process, false) == 0;
  }

  StatusOr<std::unique_ptr<SymmetricBuffer>> Allocate(int64_t bytes) override {
    MOE_RETURN_IF_ERROR(Trim());
    const DeviceScope scope(neighbours_.ordinal);
    const BesideCaptures beside;
    MOE_ASSIGN_OR_RETURN(auto mapping, Mapping::Create(ranks_, neighbours_, bytes));
    return std::make_unique<MappedBuffer>(mappings_.emplace_back(std::move(mapping)));
  }

  Status Trim() override {
    const size_t count = mappings_.size();
    if (count == 0) return OkStatus();
    std::vector<std::byte> mine(count);
    std::ranges::transform(mappings_, mine.begin(),
                           [](const auto& mapping) { return std::byte{mapping.use_count() > 1}; });
    std::vector<std::byte> held(count * size());
    MOE_RETURN_IF_ERROR(ranks_.all_gather("trimming the symmetric heap", mine, held));
    for (size_t index = count; index < held.size(); ++index) held[index % count] |= held[index];

    std::vector<std::shared_ptr<Mapping>> kept;
    std::vector<std::shared_ptr<Mapping>> unused;
    for (size_t index = 0; index < count; ++index) {
      (held[index] != std::byte{0} ? kept : unused).push_back(mappings_[index]);
    }
    if (unused.empty()) return OkStatus();
    mappings_ = std::move(kept);
    for (const auto& mapping : unused) mapping->ForgetPeers();
    MOE_RETURN_IF_ERROR(AllSucceed(ranks_, "unmapping symmetric memory", OkStatus()));
    unused.clear();
    // Freeing waits for the whole GPU, so no peer may start a kernel that waits for this rank yet.
    return AllSucceed(ranks_, "freeing symmetric memory", OkStatus());
  }

  std::optional<tiles::Region> Find(const void* local, const Team& team) const override {
    for (const auto& mapping : mappings_) {
      const tiles::Region own = {.own = mapping->data(), .bytes = mapping->bytes()};
      if (mapping.use_count() > 1 && own.Holds(local, 1)) return mapping->RegionOf(team);
    }
    return std::nullopt;
  }

  const SymmetricBuffer& product_flags() const override { return *product_flags_; }

  StatusOr<DeviceContext> BareContext(const Team& team) const override {
    MOE_REQUIRE(
        team.size >= 1 && team.stride >= 1 && size() % (int64_t{team.size} * team.stride) == 0,
        "teams of ", team.size, " ranks, ", team.stride, " apart, do not divide ", size(),
        " ranks");
    return DeviceContext{.rank = team.IndexOf(rank()),
                         .size = team.size,
                         .first_member = team.Member(rank(), 0),
                         .stride = team.stride,
                         .atomics = neighbours_.atomics,
                         .watch = WatchOn(rank())};
  }

  StatusOr<DeviceContext> NewContext(const Team& team, const LaneOptions& options) override {
    StatusOr<DeviceContext> context = Sized(team, options);
    using Sizes = std::array<int, 4>;
    StatusOr<Sizes> mine = Sizes{};
    if (context.ok()) {
      mine = Sizes{team.size, team.stride, context->blocks, context->slot_bytes};
    } else {
      mine = context.status();
    }
    MOE_ASSIGN_OR_RETURN(const auto all, GatherOrFail(ranks_, "making a device context", mine));
    MOE_REQUIRE(std::ranges::count(all, *mine) == size(),
                "the ranks ask for device contexts with different teams, blocks or slots");
    MOE_ASSIGN_OR_RETURN(auto lanes, Allocate(context->blocks * context->lane_bytes()));
    context->lanes = lanes_.emplace_back(std::move(lanes))->RegionOf(team);
    return context;
  }

  Status Check() const override {
    tiles::Failure failure = tiles::Failure::Of(std::atomic_ref(words_->error).load());
    if (failure.cause == Cause::kNone && std::atomic_ref(words_->abort).load() != 0) {
      failure = {.cause = Cause::kAborted, .rank = rank()};
    }
    return ToStatus(failure, deadline_);
  }

  void Abort() override { std::atomic_ref(words_->abort).store(1); }

 private:
  tiles::Watch* WatchOn(int peer) const {
    return reinterpret_cast<tiles::Watch*>(watches_->On(peer));
  }

  StatusOr<DeviceContext> Sized(const Team& team, const LaneOptions& options) const {
    constexpr int kUnit = DeviceContext::kSlotUnit;
    MOE_ASSIGN_OR_RETURN(DeviceContext context, BareContext(team));
    MOE_REQUIRE(options.blocks >= 0 && options.blocks <= kMaxBlocks, "blocks is ", options.blocks,
                ", expected 0 (the default) to ", kMaxBlocks);
    MOE_REQUIRE(options.slot_bytes >= 0 && options.slot_bytes <= kMaxSlotBytes &&
                    options.slot_bytes % kUnit == 0,
                "slot_bytes is ", options.slot_bytes, ", expected a multiple of ", kUnit,
                " from 0 (the default) to ", kMaxSlotBytes);
    context.blocks = options.blocks > 0 ? options.blocks : multiprocessors();
    context.slot_bytes =
        options.slot_bytes > 0 ? options.slot_bytes : kInboxBytes / team.size / kUnit * kUnit;
    return context;
  }

  HeapRanks ranks_;
  Neighbours neighbours_;
  std::chrono::milliseconds deadline_;
  std::shared_ptr<tiles::HostWords> words_;
  std::shared_ptr<Mapping> watches_;
  // The same on all ranks, in order. One that no buffer shares is waiting to be freed.
  std::vector<std::shared_ptr<Mapping>> mappings_;
  std::unique_ptr<SymmetricBuffer> product_flags_;
  std::vector<std::unique_ptr<SymmetricBuffer>> lanes_;
};

}  // namespace

HeapRanks HeapRanks::Of(Communicator& ranks) {
  return {ranks.rank(), ranks.size(), ranks.local_size(),
          std::bind_front(&Communicator::AllGather, &ranks)};
}

StatusOr<std::unique_ptr<SymmetricHeap>> SymmetricHeap::Create(HeapRanks ranks, int ordinal,
                                                               std::chrono::milliseconds deadline) {
  if (ranks.local_size != ranks.size) {
    return Unsupported("peer memory needs all ranks on one machine, and this one has ",
                       ranks.local_size, " of ", ranks.size);
  }
  if (ranks.size > tiles::kMaxRanks) {
    return Unsupported("peer memory joins at most ", tiles::kMaxRanks, " ranks, not ", ranks.size);
  }
  const DeviceScope scope(ordinal);
  const BesideCaptures beside;
  MOE_ASSIGN_OR_RETURN(Neighbours neighbours, Neighbours::Survey(ranks, ordinal));
  auto heap = std::make_unique<Heap>(std::move(ranks), std::move(neighbours), deadline);
  MOE_RETURN_IF_ERROR(heap->Start());
  return heap;
}

}  // namespace moe::cuda
