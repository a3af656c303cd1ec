#include "ops/cpu/cpu_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "ops/cpu/chunked_head.h"
#include "ops/cpu/cpu_stream.h"
#include "ops/cpu/einsum/variants.h"
#include "ops/cpu/highway/variants.h"
#include "ops/cpu/machine.h"
#include "ops/cpu/matmul/variants.h"
#include "ops/cpu/reference/variants.h"
#include "ops/cpu/thread_pool.h"
#include "ops/select/kernel_table.h"

namespace moe::cpu {
namespace {

constexpr int kMaxThreads = 1024;
// From this size on a block is mapped, so it takes memory only as it is touched, and gives all of
// it back when freed.
constexpr int64_t kMappedBytes = 1 << 20;

Buffer AllocateSmall(int64_t bytes) {
  void* data =
      std::aligned_alloc(kBufferAlignment, RoundUp(std::max<int64_t>(bytes, 1), kBufferAlignment));
  return {static_cast<std::byte*>(data), [](std::byte* block) { std::free(block); }};
}

Buffer AllocateMapped(int64_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  madvise(data, bytes, MADV_HUGEPAGE);  // Only a hint, so a refusal does not matter.
  return {static_cast<std::byte*>(data), [bytes](std::byte* block) { munmap(block, bytes); }};
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(std::unique_ptr<ThreadPool> pool) : pool_(std::move(pool)) {
    AddHighwayVariants(kernels_, *pool_);
    AddChunkedHeadVariants(kernels_, *pool_);
    AddMatmulVariants(kernels_, *pool_);
    AddEinsumVariants(kernels_, *pool_);
    AddReferenceVariants(kernels_, *pool_);
    const int threads = pool_->threads();
    info_ = {.kind = "cpu",
             .name = Cat(machine_.ProcessorName(), " (", threads,
                         threads == 1 ? " thread, " : " threads, ", HighwayTargetName(), ")"),
             .shares_host_memory = true,
             .widens_weights = true,
             .platform = {machine_.ProcessorName(), std::string(HighwayTargetName())}};
  }

  const DeviceInfo& info() const override { return info_; }
  const KernelTable& kernels() const override { return kernels_; }

  StatusOr<int64_t> FreeBytes() override { return machine_.FreeBytes(); }

  StatusOr<Buffer> Allocate(int64_t bytes, Memory /*memory*/) override {
    MOE_REQUIRE(bytes >= 0, "cannot allocate ", bytes, " bytes");
    Buffer buffer = bytes < kMappedBytes ? AllocateSmall(bytes) : AllocateMapped(bytes);
    if (buffer == nullptr) {
      return OutOfMemory("cannot allocate ", ByteCount(bytes), " of memory; ",
                         ByteCount(machine_.FreeBytes()), " is free");
    }
    return buffer;
  }

  // Each stream has a thread to itself, so none queues behind another.
  StatusOr<std::unique_ptr<Stream>> CreateStream(Priority /*priority*/) override {
    return CreateQueuedStream();
  }
  StatusOr<std::unique_ptr<Event>> CreateEvent() override { return cpu::CreateEvent(); }
  StatusOr<std::unique_ptr<Timestamp>> CreateTimestamp() override { return cpu::CreateTimestamp(); }

  Status WithNativeStream(void* /*native*/, const std::function<Status(Stream&)>& queue) override {
    return WithInlineStream(queue);
  }

  StatusOr<double> Time(Stream& stream, const std::function<Status()>& queue) override {
    MOE_RETURN_IF_ERROR(stream.Synchronize());
    const auto start = std::chrono::steady_clock::now();
    Status status = queue();
    status.Update(stream.Synchronize());
    MOE_RETURN_IF_ERROR(status);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  Machine machine_;
  std::unique_ptr<ThreadPool> pool_;
  KernelTable kernels_;
  DeviceInfo info_;
};

}  // namespace

StatusOr<std::unique_ptr<Device>> OpenDevice(int threads) {
  MOE_REQUIRE(threads >= 0 && threads <= kMaxThreads, "threads is ", threads, ", expected 1 to ",
              kMaxThreads, ", or 0 for one a core");
  MOE_ASSIGN_OR_RETURN(std::unique_ptr<ThreadPool> pool,
                       ThreadPool::Create(threads > 0 ? threads : Machine().UsableCores()));
  return std::make_unique<CpuDevice>(std::move(pool));
}

}  // namespace moe::cpu
