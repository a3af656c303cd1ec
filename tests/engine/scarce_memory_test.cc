// One rank of a group runs out of device memory.

#include <array>

#include "engine/agreement.h"
#include "engine/context.h"
#include "tests/engine/on_ranks.h"

namespace moe {
namespace {

// Another device, of which only so many allocations succeed.
class ScarceDevice final : public Device {
 public:
  explicit ScarceDevice(std::shared_ptr<Device> whole) : whole_(std::move(whole)) {}

  StatusOr<Buffer> Allocate(int64_t bytes, Memory memory) override {
    if (allocations_left-- == 0) return OutOfMemory("a planted shortage");
    return whole_->Allocate(bytes, memory);
  }

  const DeviceInfo& info() const override { return whole_->info(); }
  const KernelTable& kernels() const override { return whole_->kernels(); }
  StatusOr<int64_t> FreeBytes() override { return whole_->FreeBytes(); }
  StatusOr<std::unique_ptr<Stream>> CreateStream(Priority priority) override {
    return whole_->CreateStream(priority);
  }
  StatusOr<std::unique_ptr<Event>> CreateEvent() override { return whole_->CreateEvent(); }
  Status WithNativeStream(void* native, const std::function<Status(Stream&)>& queue) override {
    return whole_->WithNativeStream(native, queue);
  }
  StatusOr<double> Time(Stream& stream, const std::function<Status()>& queue) override {
    return whole_->Time(stream, queue);
  }

  int allocations_left = -1;  // No limit.

 private:
  std::shared_ptr<Device> whole_;
};

using ScarceMemory = test::OnThreadRanks;

TEST_P(ScarceMemory, NoRankGetsAContextUnlessAllDo) {
  using test::Must;
  const test::FixtureModel fixture(test::Fixture("models/qwen3_moe"));
  OnRanks(2, {}, [&](int rank, const TargetOptions& options) {
    Target target = Must(Target::Open(options));
    const auto device = std::make_shared<ScarceDevice>(target.device);
    target.device = device;
    const auto model = Must(Model::Load(fixture.checkpoint, target));
    for (int granted = 0;; ++granted) {
      if (rank == 1) device->allocations_left = granted;
      const auto context = Context::Create(model, {.max_length = 16});
      std::array<int, 2> made{};
      Must(GatherFromRanks<int>(options.ranks.get(), "comparing", context.ok() ? 1 : 0, made));
      ASSERT_EQ(made[0], made[1]) << "after " << granted << " allocations";
      if (context.ok()) {
        EXPECT_GT(granted, 0);
        return;
      }
      EXPECT_ERROR(context, "a planted shortage");
    }
  });
}

// A GPU's transports need the device itself.
INSTANTIATE_TEST_SUITE_P(, ScarceMemory, testing::Values("cpu"),
                         [](const auto& named) { return named.param; });

}  // namespace
}  // namespace moe
