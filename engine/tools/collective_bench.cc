#include "engine/tools/collective_bench.h"

#include <array>
#include <mutex>

#include "engine/kernels/devices.h"
#include "engine/tools/json.h"
#include "engine/tools/lockstep.h"
#include "ops/cuda/bench/contender.h"

namespace moe::tools {
namespace {

constexpr int64_t kMaxTrialBytes = int64_t{1} << 32;

#ifdef MOE_CUDA

using Trial = cuda::CollectiveTrial;

struct Entry {
  const char* op;
  std::string_view algorithm;
  Trial::Kind kind;
};

constexpr std::string_view kNccl = "nccl";
constexpr auto kEntries = std::to_array<Entry>({
    {"all_reduce", "auto", Trial::kAuto},
    {"all_reduce", "one_shot", Trial::kOneShot},
    {"all_reduce", "two_shot", Trial::kTwoShot},
    {"all_reduce", "ring", Trial::kRing},
    {"all_reduce", "atomic", Trial::kAtomic},
    {"all_reduce", "spinlock", Trial::kSpinlock},
    {"all_reduce", kNccl, Trial::kAuto},
    {"all_gather", "push", Trial::kAllGather},
    {"all_gather", kNccl, Trial::kAllGather},
    {"reduce_scatter", "push", Trial::kReduceScatter},
    {"reduce_scatter", kNccl, Trial::kReduceScatter},
    {"all_to_all", "push", Trial::kAllToAll},
    {"all_to_all", kNccl, Trial::kAllToAll},
    {"exchange_rows", "push", Trial::kRows},
});

// One rank's part. All its calls are collective.
class CollectiveBench {
 public:
  CollectiveBench(Device& device, Communicator& ranks) : device_(device), ranks_(ranks) {}

  StatusOr<Json> Run(std::span<const int64_t> sizes, bool always_nccl) {
    MOE_ASSIGN_OR_RETURN(stream_, device_.CreateStream(Priority::kNormal));
    MOE_ASSIGN_OR_RETURN(heap_, cuda::SymmetricHeap::Create(cuda::HeapRanks::Of(ranks_), ordinal(),
                                                            ranks_.deadline()));
    MOE_ASSIGN_OR_RETURN(tiles_, cuda::OpenTileContender(*heap_, device_));
    Json report = {{"device_name", device_.info().name},
                   {"ranks_per_gpu", heap_->ranks_per_gpu()},
                   {"one_process", heap_->one_process()},
                   {"multiprocessors", heap_->multiprocessors()}};
    const StatusOr<std::string> version = OpenNccl(always_nccl);
    if (always_nccl) MOE_RETURN_IF_ERROR(version.status());
    report[version.ok() ? "nccl" : "no_nccl"] = version.value_or(Cat(version.status().message()));
    report["results"] = Json::array();
    for (const int64_t bytes : sizes) MOE_RETURN_IF_ERROR(TimeSize(bytes, report["results"]));
    return report;
  }

 private:
  int ordinal() const { return device_.info().ordinal; }

  // Returns its version.
  StatusOr<std::string> OpenNccl(bool always) {
    if (heap_->ranks_per_gpu() > 1) {
      if (!always) return Unsupported("the ranks share a GPU");
      MOE_REQUIRE(!heap_->one_process(),
                  "NCCL takes ranks on one GPU only if they are processes; use a launcher");
    }
    std::string version;
    MOE_ASSIGN_OR_RETURN(nccl_,
                         cuda::OpenNcclContender(cuda::HeapRanks::Of(ranks_), ordinal(), version));
    return version;
  }

  // Threads whose streams start at the same moment can be given one hardware queue.
  Status FillInTurn(const cuda::SymmetricBuffer& buffer) {
    static std::mutex turn;
    const std::lock_guard lock(turn);
    return stream_->Fill(buffer.data(), 0x3c, buffer.bytes());
  }

  Status TimeSize(int64_t asked, Json& results) {
    const int size = ranks_.size();
    const int64_t row_of_each = int64_t{Trial::kRowBytes} * size;
    const std::vector<int32_t> counts(size, (asked + row_of_each - 1) / row_of_each);
    const int64_t bytes = counts[0] * row_of_each;
    const int64_t count_bytes = std::ssize(std::as_bytes(std::span(counts)));
    // From the heap, whose ranks allocate and free in step.
    MOE_ASSIGN_OR_RETURN(const auto in, heap_->Allocate(bytes));
    MOE_ASSIGN_OR_RETURN(const auto out, heap_->Allocate(bytes + 2 * count_bytes));
    Trial trial = {.bytes = bytes,
                   .in = in->data(),
                   .out = out->data(),
                   .counts = reinterpret_cast<int32_t*>(out->data() + bytes)};
    MOE_RETURN_IF_ERROR(FillInTurn(*in));
    MOE_RETURN_IF_ERROR(stream_->Copy(trial.counts, counts.data(), count_bytes));
    MOE_RETURN_IF_ERROR(stream_->Synchronize());
    MOE_RETURN_IF_ERROR(ranks_.AllGather("starting a benchmark", {}, {}));

    MOE_ASSIGN_OR_RETURN(const tiles::DeviceContext context, heap_->BareContext({size}));
    for (const Entry& entry : kEntries) {
      cuda::Contender* contender = (entry.algorithm == kNccl ? nccl_ : tiles_).get();
      const bool atomic = entry.kind == Trial::kAtomic || entry.kind == Trial::kSpinlock;
      if (contender == nullptr || (atomic && !context.atomics)) continue;
      trial.kind = entry.kind;
      MOE_ASSIGN_OR_RETURN(const double seconds, TimeInLockstep(device_, ranks_, *stream_, [&] {
                             MOE_RETURN_IF_ERROR(heap_->Check());
                             return contender->Queue(*stream_, trial);
                           }));
      MOE_RETURN_IF_ERROR(heap_->Check());
      // The least that each rank must send.
      const int64_t sent = bytes / size * (size - 1) * (entry.kind < Trial::kAllGather ? 2 : 1);
      results.push_back({{"op", entry.op},
                         {"algorithm", entry.algorithm},
                         {"bytes", bytes},
                         {"us", seconds * 1e6},
                         {"bus_bytes_per_second", static_cast<double>(sent) / seconds}});
    }
    return OkStatus();
  }

  Device& device_;
  Communicator& ranks_;
  std::unique_ptr<cuda::SymmetricHeap> heap_;
  std::unique_ptr<cuda::Contender> tiles_;
  std::unique_ptr<cuda::Contender> nccl_;  // Or null.
  std::unique_ptr<Stream> stream_;         // Last, so that it drains first.
};

#endif

}  // namespace

StatusOr<std::string> TimeCollectivesAsJson(const TargetOptions& options,
                                            std::span<const int64_t> sizes,
                                            [[maybe_unused]] bool always_nccl) {
  MOE_REQUIRE(options.ranks != nullptr && options.ranks->size() > 1,
              "a collective needs at least 2 ranks");
  for (const int64_t bytes : sizes) {
    MOE_REQUIRE(bytes >= 1 && bytes <= kMaxTrialBytes, "a size is ", bytes,
                " bytes, expected 1 to ", kMaxTrialBytes);
  }
  MOE_ASSIGN_OR_RETURN(const auto device,
                       OpenDevice(options.device, 1, options.ranks->local_rank()));
#ifdef MOE_CUDA
  if (device->info().kind == "cuda") {
    MOE_ASSIGN_OR_RETURN(const Json report,
                         CollectiveBench(*device, *options.ranks).Run(sizes, always_nccl));
    return Dump(report);
  }
#endif
  return Unsupported("the collectives on tiles need a GPU, and the device is ",
                     device->info().kind);
}

}  // namespace moe::tools
