#include "ops/cpu/cpu_device.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <thread>

#include "ops/select/kernel_table.h"
#include "tests/support/status.h"

namespace moe::cpu {
namespace {

using test::Must;

TEST(CpuDevice, DescribesItself) {
  const auto device = Must(OpenDevice(3));
  EXPECT_EQ(device->info().kind, "cpu");
  EXPECT_THAT(device->info().name, testing::HasSubstr("(3 threads, "));
  EXPECT_GT(Must(device->FreeBytes()), 0);
  EXPECT_ERROR(OpenDevice(-1), "threads is -1");
}

TEST(CpuDevice, EndsEveryOpWithTheReference) {
  const auto device = Must(OpenDevice(1));
  for (const OpDef& op : AllOps()) {
    const std::span<const Variant> variants = device->kernels().VariantsOf(op.name);
    ASSERT_FALSE(variants.empty()) << op.name;
    EXPECT_EQ(variants.back().name, "reference");
    EXPECT_TRUE(variants.back().portable);
  }
}

TEST(CpuDevice, AlignsBuffersAndRefusesWhatItCannotGive) {
  const auto device = Must(OpenDevice(1));
  EXPECT_TRUE(absl::IsResourceExhausted(device->Allocate(INT64_MAX, Memory::kDevice).status()));
  EXPECT_ERROR(device->Allocate(-1, Memory::kDevice), "-1 bytes");
  for (const int64_t bytes : {0, 1, 1000, 3 << 20}) {
    const Buffer buffer = Must(device->Allocate(bytes, Memory::kStaging));
    ASSERT_NE(buffer, nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.get()) % kBufferAlignment, 0);
  }
}

TEST(CpuDevice, LeavesALargeBufferUntouched) {
  constexpr int64_t kBytes = 256 << 20;
  const auto device = Must(OpenDevice(1));
  const Buffer buffer = Must(device->Allocate(kBytes, Memory::kDevice));
  std::vector<unsigned char> resident(kBytes / sysconf(_SC_PAGESIZE));
  ASSERT_EQ(mincore(buffer.get(), kBytes, resident.data()), 0);
  EXPECT_EQ(std::ranges::count_if(resident, [](int page) { return (page & 1) != 0; }), 0);
}

TEST(CpuDevice, NativeStreamReportsFailedWorkAndTheNextCallSucceeds) {
  const auto device = Must(OpenDevice(1));
  const Kernel failing{[](Stream&, const Call&) { return Unavailable("broken"); }};
  EXPECT_ERROR(device->WithNativeStream(nullptr, [&](Stream& s) { return s.Launch(failing, {}); }),
               "broken");
  char letter = 0;
  EXPECT_OK(device->WithNativeStream(nullptr, [&](Stream& s) { return s.Fill(&letter, 'a', 1); }));
  EXPECT_EQ(letter, 'a');
}

TEST(CpuDevice, TimeCoversTheQueuedWork) {
  const auto device = Must(OpenDevice(1));
  const auto stream = Must(device->CreateStream(Priority::kHigh));
  const Kernel nap{[](Stream&, const Call&) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return OkStatus();
  }};
  EXPECT_GE(Must(device->Time(*stream, [&] { return stream->Launch(nap, {}); })), 0.02);
  EXPECT_ERROR(device->Time(*stream, [] { return Internal("not queued"); }), "not queued");
}

}  // namespace
}  // namespace moe::cpu
